"""The command as users run it, with `--dry-run` in the place of a daemon."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest
from click.testing import CliRunner

from odsbus.daemons.feed.command import feed
from tests.feed.helpers import OPENSKY, sbs_line


@pytest.fixture
def states(tmp_path):
    path = tmp_path / "states.csv"
    path.write_text(OPENSKY + "[bold]\x1b[31m,3c6444,1,2,,,,,,\n")
    return str(path)


@contextmanager
def running(*arguments, stderr=subprocess.PIPE):
    with subprocess.Popen(
        [sys.executable, "-m", "odsbus", "feed", "--dry-run", *arguments],
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
        env=os.environ | {"TERM": "xterm"},
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_a_dry_run_prints_events_and_a_summary(states):
    result = CliRunner().invoke(feed, [states, "--dry-run"])
    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.exit_code == 0
    assert [event["kind"] for event in events] == ["created"] * 3 + ["deleted"] * 3
    assert (events[1]["tag"], events[1]["attributes"]["altitude_ft"]) == ("TRACK.3c6444", 5000)
    assert r"line 5: time '[bold]\x1b[31m'" in result.stderr
    assert result.stderr.endswith("printed 3 reports in 3 tracks; 1 unusable row\n")
    assert "\x1b" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["file"], "--domain"),
        (["file", "--dry-run", "--speed", "0"], "above 0"),
        (["file", "--dry-run", "--speed", "nan"], "above 0"),
        (["file", "--dry-run", "--speed", "fast"], "'max'"),
        (["tcp://127.0.0.1", "--dry-run"], "tcp://HOST:PORT"),
        (["tcp://127.0.0.1:99999", "--dry-run"], "tcp://HOST:PORT"),
    ],
)
def test_wrong_usage_exits_2(arguments, cause):
    result = CliRunner().invoke(feed, arguments)
    assert result.exit_code == 2
    assert cause in result.stderr


def test_a_live_source_has_no_speed(decoder):
    url = f"tcp://127.0.0.1:{decoder.getsockname()[1]}"
    result = CliRunner().invoke(feed, [url, "--dry-run", "--speed", "2"])
    assert result.exit_code == 2
    assert "not to a live source" in result.stderr


def test_a_source_that_is_not_there_exits_1(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        for source, cause in (url, "Check that the decoder runs"), (tmp_path / "x", "No such file"):
            result = CliRunner().invoke(feed, [str(source), "--dry-run"])
            assert result.exit_code == 1
            assert cause in result.stderr


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 0)])
def test_a_signal_deletes_the_tracks(states, number, status):
    with running(states, "--speed", "0.01") as process:
        assert json.loads(process.stdout.readline())["kind"] == "created"
        process.send_signal(number)
        assert json.loads(process.stdout.read())["kind"] == "deleted"
        assert "stopped: printed 1 report in 1 track" in process.stderr.read()
        assert process.wait() == status


def test_a_live_source_is_followed_until_a_signal(decoder):
    url = f"tcp://127.0.0.1:{decoder.getsockname()[1]}"
    with running(url) as process, decoder.accept()[0] as connection:
        connection.sendall(b"junk\n" + sbs_line().encode())
        assert json.loads(process.stdout.readline())["tag"] == "TRACK.4b1900"
        process.terminate()
        assert json.loads(process.stdout.read())["kind"] == "deleted"
        assert "line 1: 'junk'" in process.stderr.read()
        assert process.wait() == 0


def test_a_terminal_gets_a_progress_bar_and_no_markup_from_the_file(states):
    screen, terminal = pty.openpty()
    shown = b""
    with open(screen, "rb", buffering=0) as reader, running(states, stderr=terminal) as process:
        os.close(terminal)
        # Linux ends a terminal's output with an error.
        with suppress(OSError):
            while chunk := reader.read(4096):
                shown += chunk
        assert len(process.stdout.readlines()) == 6
    assert b"3/3" in shown
    assert rb"'[bold]\x1b[31m'" in shown


def test_help_loads_no_reader():
    code = "import sys, odsbus.daemons.feed.command; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"rich", "pyarrow", "odsbus.daemons._tracks.files"} & set(modules)
