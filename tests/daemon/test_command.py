"""`odsbus daemon`: starting, refusing to start, and stopping."""

import os
import shutil
import signal
import socket
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

import odsbus
from tests.processes import PATIENCE_S, Daemon, wait_until


def refusal(process, status):
    assert process.rest() == []
    assert process.wait() == status
    return " ".join(process.stderr.split())


def test_the_ready_line_names_the_socket_and_says_local_only(site, host):
    assert host.ready_line == f"ready {host.socket} host alpha, local only, group {site.group}"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_it_stops_cleanly_on_a_signal(host, number):
    bus = host.connect()
    messages = bus.subscribe("a")
    bus.publish("a", 1)
    assert messages.get(PATIENCE_S).value == 1
    host.process.signal(number)
    assert host.process.wait() == 0
    assert not os.path.exists(host.socket)
    assert messages.get(PATIENCE_S) == odsbus.Gap("the daemon was lost")
    host.start()
    bus.flush(PATIENCE_S)  # Nothing was in doubt.


@pytest.mark.smoke
def test_it_restarts_after_a_kill_as_the_same_host(host):
    host_id = host.status()["host_id"]
    host.kill()
    assert os.path.exists(host.socket)
    assert host.start().status()["host_id"] == host_id


@pytest.mark.parametrize("lock_file_removed", [False, True])
def test_a_second_daemon_on_one_socket_refuses_and_leaves_the_first_reachable(
    site, host, lock_file_removed
):
    if lock_file_removed:
        os.unlink(f"{host.socket}.lock")
    second = host.command("daemon", "--group", site.group, "--state-dir", host.folder / "other")
    assert f"a daemon already serves {host.socket}" in refusal(second, 1)
    assert host.status()["host"] == "alpha"


def test_it_never_removes_a_file_that_is_no_socket(site):
    daemon = site.daemon("a")
    Path(daemon.socket).write_text("precious")
    assert "is not a socket" in refusal(daemon.launch().process, 1)
    assert Path(daemon.socket).read_text() == "precious"


def test_a_socket_may_lie_deep(site):
    daemon = site.daemon("a", discovery_s=0)
    daemon.socket = str(daemon.folder / ("deep" * 30) / "bus.sock")
    assert daemon.start().status()["host"] == "a"


def test_two_daemons_cannot_share_a_state_folder(site, host):
    options = ["--socket", host.folder / "other.sock", "--state-dir", host.folder]
    second = host.command("daemon", "--group", site.group, *options)
    assert "another daemon uses the state folder" in refusal(second, 1)


def test_a_daemon_with_a_copied_state_folder_stops_and_says_why(site):
    original, copy = site.daemon("original").start(), site.daemon("copy")
    original.stop()
    shutil.copy(original.folder / "host.db", copy.folder)
    original.start()
    unit = (Path(__file__).parents[2] / "daemons/systemd/odsbus.service").read_text()
    assert f"\nRestartPreventExitStatus={copy.launch().process.wait()}\n" in unit
    assert copy.process.wait() == 78
    assert "the daemon on original has the same host id" in copy.process.stderr
    assert "Move this one's state folder aside" in copy.process.stderr
    assert original.status()["hosts"] == []


def test_a_damaged_or_newer_state_file_is_reported_and_left_alone(host):
    host.stop()
    path = host.folder / "host.db"
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA user_version").fetchone() == (1,)
        database.execute("PRAGMA user_version = 2")
    assert "a later release wrote it" in refusal(host.launch().process, 1)
    path.write_bytes(b"not a database" * 100)
    assert f"cannot read {path}" in refusal(host.launch().process, 1)
    assert path.read_bytes() == b"not a database" * 100


def test_the_default_socket_and_state_are_in_the_users_folders(site, tmp_path):
    if os.path.exists("/run/odsbus"):
        pytest.skip("this machine runs a system daemon")
    env = {"XDG_RUNTIME_DIR": str(tmp_path), "XDG_STATE_HOME": str(tmp_path), "ODSBUS_SOCKET": ""}
    command = [sys.executable, "-m", "odsbus"]
    lost = site.spawn([*command, "status"], env)
    assert "start one with `odsbus daemon`," in refusal(lost, 1)
    daemon = site.spawn([*command, "daemon", "--group", "none"], env)
    assert daemon.line().startswith(
        f"ready {tmp_path}/odsbus/bus.sock host {socket.gethostname()},"
    )
    assert site.spawn([*command, "status"], env).wait() == 0
    assert (tmp_path / "odsbus/default/host.db").exists()
    assert (tmp_path / "odsbus").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--interface", "nosuch0"], "there is no interface 'nosuch0': choose from lo (127.0.0.1)"),
        (["--group", "127.0.0.1:7500"], "give a multicast address and port"),
        (["--group", "239.255.79.68"], "give a multicast address and port"),
        (["--name", "a\nb"], "bad name"),
        (["--name", "a@b"], "@ marks the hosts of other sites"),
        (["--socket-mode", "rw"], "--socket-mode: 'rw' is not a mode"),
    ],
)
def test_wrong_usage_names_the_cure(site, options, words):
    assert words in refusal(Daemon(site, "a", options).launch().process, 2)


def test_limits_give_a_quick_refusal(site):
    host = site.daemon("a", max_clients=1, max_registrations=2, max_objects=1).start()
    bus = host.connect()
    with pytest.raises(odsbus.NoDaemon, match="max_clients"):
        host.connect()
    first, _ = bus.subscribe("a"), bus.domain("FRA").watch()
    with pytest.raises(odsbus.Refused, match="max_registrations"):
        bus.subscribe("c")
    first.close()
    bus.subscribe("c")
    flight = bus.domain("FRA").create("F")
    with pytest.raises(odsbus.Refused, match="max_objects"):
        bus.domain("FRA").create("G")
    flight.delete()
    bus.domain("FRA").create("G")


def test_the_bus_goes_on_though_nobody_reads_the_log(site):
    reader, writer = os.pipe()
    os.write(writer, bytes(65536))
    daemon = site.daemon("a")
    source = (
        f"import os, sys; os.dup2(os.open('/proc/{os.getpid()}/fd/{writer}', os.O_WRONLY), 2); "
    )
    daemon._prefix = [sys.executable, "-c", source + "os.execv(sys.argv[1], sys.argv[1:])"]
    try:
        other = site.daemon("b").start()
        daemon.start()
        wait_until(lambda: daemon.sees(other))
        daemon.stop()
    finally:
        os.close(reader)
        os.close(writer)
