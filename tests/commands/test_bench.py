import json
import signal
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

import odsbus
from odsbus._cli import _odsbus
from odsbus.daemons.tools.bench import measurement
from odsbus.daemons.tools.bench.protocol import (
    EVERYONE,
    StreamReport,
    responder_subject,
    stream_subject,
)
from odsbus.daemons.tools.bench.responder import MAX_RUNS
from tests.commands.helpers import HOSTILE, HOSTILE_AS_JSON, finish
from tests.daemon.rules import allow
from tests.processes import PATIENCE_S, wait_until


def responders(*hosts):
    processes = [host.command("bench", "--respond") for host in hosts]
    for host, process in zip(hosts, processes, strict=True):
        assert process.line().startswith(f"ready on {host.name}")
    return processes


def bench(host, *words):
    return CliRunner().invoke(_odsbus, ["bench", "--socket", host.socket, *words])


def test_two_runs_at_once_each_count_their_own_stream_at_every_responder(site):
    alpha, beta = site.hosts("alpha", "beta", discovery_s=0)
    first, second = responders(alpha, beta)
    seen = beta.connect().subscribe(">")
    slow = beta.command("bench", "--json", "--seconds", "1", "--size", "50000")
    assert seen.get(PATIENCE_S).subject.startswith("odsbus.bench.")
    seen.close()
    flat_out = bench(alpha, "--json", "--seconds", "0.1", "--rate", "max")
    assert (flat_out.exit_code, slow.wait()) == (0, 0)
    results = [json.loads(flat_out.stdout), slow.json()]
    assert 0 < results[1]["sent"] * 50_000 <= 550_000  # Half a second, at 1 MB a second.
    for result in results:
        assert [one["host"] for one in result["responders"]] == ["alpha", "beta"]
        for one in result["responders"]:
            assert (one["lost"], one["gaps"], one["error"]) == (0, 0, None)
            assert 0 < one["p50_ms"] <= one["p99_ms"] <= one["max_ms"]
    first.signal(signal.SIGINT)
    second.signal(signal.SIGTERM)
    assert finish(first) == finish(second) == (0, [], "")


def test_ctrl_c_ends_a_run_and_a_responder_that_dies_is_named(host):
    _, doomed = responders(host, host)
    bus = host.connect()
    stream = bus.subscribe(stream_subject("*"))
    called = threading.Event()
    bus.serve(responder_subject("*"), SimpleNamespace(echo=lambda _: called.set()), reply="never")
    interrupted = host.command("bench", "--seconds", "60")
    assert called.wait(PATIENCE_S)
    interrupted.signal(signal.SIGINT)
    assert finish(interrupted) == (130, [], "")

    process = host.command("bench", "--seconds", "1.5")
    stream.get(PATIENCE_S)
    doomed.kill()
    status, (_, *rows, _, summary), errors = finish(process)
    assert sorted(row.split()[7] for row in rows) == ["-", "0"]
    assert summary.startswith("alpha sent ")
    assert status == 1
    assert "alpha: it stopped answering" in errors


def test_lost_messages_and_strangers_fail_a_run(host):
    class Forgetful:
        def begin(self, run):
            return ["a", HOSTILE]

        def echo(self, payload):
            return payload

        def report(self, run):
            return [True, 0, 0.0, 2, 3, 4]

    class OtherServant:
        def begin(self, run):
            return None

    result = bench(host)
    assert result.exit_code == 1
    assert "no responder: start `odsbus bench --respond`" in result.stderr
    host.connect().serve([EVERYONE, responder_subject("a")], Forgetful())
    host.connect("stranger").serve(EVERYONE, OtherServant())
    result = bench(host, "--seconds", "0.1", "--rate", "1")
    assert result.exit_code == 1
    assert f"{HOSTILE_AS_JSON}: 1 message lost, 2 gaps" in result.stderr
    assert "stranger: it is not a responder" in result.stderr
    assert result.stdout.splitlines()[2].split()[-6:] == ["-", "-", "1", "2", "3", "4"]


def test_a_responder_tells_of_a_gap_and_keeps_only_the_latest_runs(host):
    responders(host)
    bus = host.connect()
    for run in range(MAX_RUNS + 1):
        responder, _ = bus.invoke(EVERYONE, "begin", str(run))
    subject = responder_subject(responder)
    with pytest.raises(odsbus.RemoteError, match="forget"):
        bus.invoke(subject, "report", "0")
    host.kill()
    host.start()
    bus = host.connect()

    def report():
        bus.publish(stream_subject("1"), None)
        with suppress(odsbus.NoServant):
            said = StreamReport(*bus.invoke(subject, "report", "1"))
            return said.ended and said

    said = wait_until(report)
    assert (said.gaps, said.received, said.naks_sent) == (1, 0, None)


def test_a_refusal_names_the_rule_that_is_needed(site):
    site.use_key()
    host = site.daemon("alpha", discovery_s=0).configure(allow(publish=["WX.>"])).start()
    refused, responder = bench(host), finish(host.command("bench", "--respond"))
    assert (refused.exit_code, responder.status, responder.lines) == (1, 1, [])
    assert "needs `publish` for odsbus.bench.>" in refused.stderr
    assert "needs `subscribe` and `serve` for odsbus.bench.>" in responder.stderr


def test_the_rate_makes_up_for_no_stall(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(measurement, "monotonic", lambda: now[0])
    monkeypatch.setattr(measurement, "sleep", lambda seconds: now.append(now.pop() + seconds))
    times = []
    for _ in measurement.at_rate(2, 4):
        times.append(now[0])
        now[0] += len(times) == 2
    assert times == [0, 0.25, 1.25, 1.5, 1.75]


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("--seconds 61", 2, "at most 60"),
        ("--seconds 0", 2, "above 0"),
        ("--rate 0", 2, "from 1 up"),
        ("--rate inf", 2, "nor 'max'"),
        ("--rate nan", 2, "nor 'max'"),
        ("--size 65537", 2, "--size"),
        ("--respond --rate 5", 2, "only --socket"),
        ("", 1, "odsbus daemon --socket"),
        ("--respond", 1, "odsbus daemon --socket"),
    ],
)
def test_bad_options_and_a_missing_daemon_are_explained(words, status, cause):
    result = CliRunner().invoke(_odsbus, ["bench", *words.split()])
    assert (result.exit_code, result.stdout) == (status, "")
    assert cause in result.stderr
