"""What all commands have in common."""

import os

import pytest
from click.testing import CliRunner

from odsbus._cli import _odsbus
from tests.commands.helpers import ODSBUS, closed_pipe, imported_by, run


def test_help_lists_the_commands_and_loads_nothing_heavy():
    shown, modules = imported_by("--help")
    listed = {line.split()[0] for line in shown.partition("Commands:\n")[2].splitlines()}
    assert listed >= {"daemon", "demo", "feed", "pub", "saved", "status", "sub", "watch"}
    assert listed >= {"doctor", "metrics", "top", "trace", "why"}
    assert "odsbus.daemons.demo.command" in modules
    assert not modules & {"rich", "trio", "anyio", "construct", "odsbus.daemons.demo.terminal_demo"}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["publish"], "No such command"),
        (["pub", "A"], "VALUE"),
        (["daemon", "--check", "--group=none", "--group", "none"], "--group is given more"),
        (["pub", "A", "-3", "--socket", "a", "--socket", "b"], "--socket is given more"),
        (["saved", "list", "--socket", "a", "--socket", "b"], "--socket is given more"),
        (["pub", "A", "--jsno"], "--jsno"),
        (["pub", "A.*", "1"], "A.*"),
        (["pub", "A B", "1"], "A B"),
        (["pub", "A", "\udcff"], "bad VALUE"),
        (["pub", "A", "Kilo", "--json"], "double quotes"),
        (["pub", "A", str(2**63), "--json"], "64"),
        (["pub", "A", "[" * 100_000, "--json"], "bad VALUE"),
        (["pub", "A", '{"$time": "2024-03-05T12:00"}', "--json"], "zone"),
        (["pub", "A", '{"$bytes": "*"}', "--json"], "base64"),
        (["pub", "A", '{"$ref": ["IOR:"]}', "--json"], "$ref takes a string"),
        (["pub", "A", '{"$ref": "IOR:01"}', "--json"], "not an object reference"),
        (["pub", "A", '{"$dict": 1}', "--json"], "$dict takes an object"),
        (["sub", "A.>.B"], "A.>.B"),
        (["sub", "A", "--count", "0"], "--count"),
        (["sub", "A", "--timeout", "nan"], "number of seconds"),
        (["watch", "F.RA"], "F.RA"),
        (["watch", "FRA", "A..B"], "A..B"),
        (["watch", "FRA", "--attribute", "special"], "special"),
        (["saved", "remove"], "NAME"),
        (["top", "--interval", "0"], "--interval must be"),
        (["why", "WX.>"], "without wildcards"),
        (["why", "A", "--domain", "F.RA"], "F.RA"),
        (["why", "A", "--seconds", "61"], "at most 60"),
        (["trace", "--subject", "A..B"], "A..B"),
        (["trace", "bus.pcap", "--timeout", "1"], "not for a FILE"),
        (["trace", "--interface", "nowhere", "--group", "239.1.1.1:1"], "choose from"),
        (["trace", "--interface", "lo", "--group", "10.0.0.1:1"], "bad group"),
        (["metrics", "--listen", "everywhere"], "bad address"),
        (["demo", "--seconds", "-1"], "number of seconds"),
        (["demo", "--seconds", "soon"], "--seconds"),
    ],
    ids=lambda value: ascii(value)[:50],
)
def test_wrong_usage_exits_2_without_needing_a_daemon(words, cause):
    result = CliRunner().invoke(_odsbus, words)
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.parametrize(
    "words", ["pub A 1", "sub A", "watch FRA", "status", "saved list", "top", "why A", "trace"]
)
def test_no_daemon_exits_1_and_says_how_to_start_one(words):
    result = CliRunner().invoke(_odsbus, words.split())
    assert (result.exit_code, result.stdout) == (1, "")
    assert f"odsbus daemon --socket {os.environ['ODSBUS_SOCKET']}" in result.stderr


def test_the_doctor_names_a_missing_daemon_as_the_fault():
    result = CliRunner().invoke(_odsbus, ["doctor"])
    fault, cure = result.stdout.splitlines()
    assert (result.exit_code, fault.split()[:2]) == (1, ["FAULT", "daemon"])
    assert f"odsbus daemon --socket {os.environ['ODSBUS_SOCKET']}" in cure


def test_the_socket_option_beats_the_environment(host, site):
    assert site.spawn([*ODSBUS, "status", "--socket", host.socket]).wait() == 0


def test_a_closed_pipe_ends_a_command_quietly(host):
    with closed_pipe() as pipe:
        status = host.command("status", stdout=pipe)
        watch = host.command("watch", "FRA", stdout=pipe)
    assert (status.wait(), status.stderr) == (0, "")
    assert (watch.wait(), watch.stderr) == (0, "")


def test_a_full_disk_is_an_error(host):
    with open("/dev/full", "w") as full:
        status = host.command("status", stdout=full)
    assert status.wait() == 1
    assert "No space left" in status.stderr


def test_output_is_utf_8_in_any_locale(host, monkeypatch):
    host.connect().domain("ZRH").create("WX", {"place": "Zürich ✈"})
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert run(host, "watch", "ZRH", "--snapshot").lines[0].endswith('"Zürich ✈"')
