import signal
import socket
from pathlib import Path

import pytest

import odsbus
from tests.commands.helpers import finish, run
from tests.feed.helpers import OPENSKY, OPENSKY_REPORTS, sbs_line
from tests.processes import PATIENCE_S, read_until


@pytest.fixture
def states(site):
    path = Path(site.folder) / "states.csv"
    path.write_text(OPENSKY)
    return path


def tracks_on(host):
    watch = host.connect().domain("ZRH").watch("TRACK.*", max_age=None)
    read_until(watch, odsbus.Synced)
    return watch


def test_a_file_reaches_another_host(site, states):
    alpha, beta = site.hosts("alpha", "beta")
    watch = tracks_on(beta)
    status, lines, stderr = run(alpha, "feed", states, "--domain", "ZRH", "--speed", "max")
    assert (status, lines) == (0, [])
    assert stderr.endswith("published 3 reports in 3 tracks; 0 unusable rows\n")
    for report in OPENSKY_REPORTS:
        attributes = report._asdict()
        assert watch.get(PATIENCE_S) == odsbus.Created(
            f"TRACK.{attributes.pop('icao24')}", attributes
        )
    assert [watch.get(PATIENCE_S).kind for _ in OPENSKY_REPORTS] == ["deleted"] * 3


def test_a_bad_domain_exits_2_and_no_daemon_1(host, states):
    status, _, stderr = run(host, "feed", states, "--domain", "Z.RH")
    assert status == 2
    assert "--domain" in stderr and "Z.RH" in stderr
    host.kill()
    status, _, stderr = run(host, "feed", states, "--domain", "ZRH")
    assert status == 1
    assert "odsbus daemon" in stderr


@pytest.mark.parametrize(
    ("number", "status", "fate"),
    [
        (signal.SIGINT, 130, "deleted"),
        (signal.SIGTERM, 0, "deleted"),
        (signal.SIGKILL, -9, "stale"),
    ],
)
def test_a_signal_deletes_the_tracks_and_a_crash_leaves_them_stale(
    host, states, number, status, fate
):
    watch = tracks_on(host)
    feed = host.command("feed", states, "--domain", "ZRH", "--speed", "0.01")
    tag = watch.get(PATIENCE_S).tag
    feed.signal(number)
    event = watch.get(PATIENCE_S)
    assert (event.kind, event.tag, feed.wait()) == (fate, tag, status)


def test_a_receiver_is_followed_over_tcp(host):
    watch = tracks_on(host)
    with socket.create_server(("127.0.0.1", 0)) as decoder:
        decoder.settimeout(PATIENCE_S)
        url = f"tcp://127.0.0.1:{decoder.getsockname()[1]}"
        feed = host.command("feed", url, "--domain", "ZRH")
        with decoder.accept()[0] as connection:
            connection.sendall((sbs_line(callsign="SWR1") + sbs_line(altitude=3500)).encode())
            assert watch.get(PATIENCE_S).tag == "TRACK.4b1900"
            attributes = watch.get(PATIENCE_S).attributes
            assert (attributes["callsign"], attributes["altitude_ft"]) == ("SWR1", 3500)
            feed.signal(signal.SIGTERM)
            assert watch.get(PATIENCE_S) == odsbus.Deleted("TRACK.4b1900")
            assert finish(feed).status == 0
