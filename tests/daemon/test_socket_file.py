"""The daemon's socket file, its lock file and their folder are removed while it runs."""

import fcntl
import os
import shutil
import signal
import socket
import stat
from pathlib import Path

import pytest

from tests import needs
from tests.processes import PATIENCE_S, Daemon, wait_until


def daemon_at(site, name, **limits):
    """Its socket is in a folder apart from its state, and the same for each name."""
    daemon = Daemon(site, name, ["--group", "none"], limits=limits)
    daemon.socket = f"{site.folder}/run/odsbus/bus.sock"
    return daemon


def permissions(path):
    found = os.stat(path)
    return stat.S_IMODE(found.st_mode), found.st_gid


def is_locked(path):
    """Looks without taking the lock, which would keep the daemon from it."""
    return path.exists() and f":{path.stat().st_ino} " in Path("/proc/locks").read_text()


def next_subject(advisories):
    return advisories.get(PATIENCE_S).subject.removeprefix("_ODS.")


def replace_with_dead_socket(path):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(f"{path}.new")
    os.rename(f"{path}.new", path)


def remove_with_lock(path):
    os.unlink(f"{path}.lock")
    os.unlink(path)


def remove_folders(path):
    """In one step, so that the daemon cannot put a file back in the middle."""
    folder = Path(path).parents[1]
    shutil.rmtree(folder.rename(folder.with_name("removed")))


@pytest.mark.parametrize(
    "fault", [os.unlink, replace_with_dead_socket, remove_with_lock, remove_folders]
)
def test_the_socket_is_bound_again_and_connected_clients_go_on(site, fault):
    host = daemon_at(site, "a").start()
    bus = host.connect()
    advisories, messages = bus.subscribe("_ODS.socket.*"), bus.subscribe("a")
    fault(host.socket)
    advisory = advisories.get(5)
    assert (advisory.subject, advisory.value["path"]) == ("_ODS.socket.rebound", host.socket)
    host.connect().publish("a", 1)
    assert messages.get(PATIENCE_S).value == 1  # A reconnection would have put a Gap first.
    assert host.status()["troubles"] == []
    assert is_locked(Path(f"{host.socket}.lock"))
    host.stop()
    assert "has been bound again" in host.process.stderr
    assert not os.path.lexists(host.socket)


def test_the_socket_and_its_folders_keep_their_modes_and_groups(site):
    needs.root()
    host = daemon_at(site, "a").configure('[daemon]\nsocket_mode = "0662"\nsocket_group = "60001"')
    paths = [Path(host.socket), *Path(host.socket).parents[:2]]
    for folder, mode in ((paths[2], 0o711), (paths[1], 0o750)):
        folder.mkdir()
        folder.chmod(mode)
        os.chown(folder, -1, 60002)
    advisories = host.start().connect().subscribe("_ODS.socket.*")
    remove_folders(host.socket)
    assert advisories.get(5).subject == "_ODS.socket.rebound"
    assert list(map(permissions, paths)) == [(0o662, 60001), (0o750, 60002), (0o711, 60002)]


def test_a_lock_file_that_is_removed_alone_is_made_again(site):
    host = daemon_at(site, "a").start()
    lock = Path(f"{host.socket}.lock")
    lock.unlink()
    wait_until(lambda: is_locked(lock), within_s=5)
    with lock.open() as file, pytest.raises(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_a_file_that_is_no_socket_is_left_alone_and_reported_until_it_is_gone(site):
    host = daemon_at(site, "a").start()
    bus = host.connect()
    advisories = bus.subscribe("_ODS.socket.*")
    Path(f"{host.socket}.new").write_text("notes")
    os.rename(f"{host.socket}.new", host.socket)
    assert advisories.get(5).subject == "_ODS.socket.lost"
    assert "is not a socket" in bus.status()["troubles"][0]
    assert Path(host.socket).read_text() == "notes"
    os.unlink(host.socket)
    assert next_subject(advisories) == "socket.rebound"
    assert host.status()["troubles"] == []


def test_the_trouble_ends_when_the_original_file_is_put_back(site):
    host = daemon_at(site, "a").start()
    advisories = host.connect().subscribe("_ODS.socket.*")
    os.link(host.socket, f"{host.socket}.saved")
    Path(f"{host.socket}.new").touch()
    os.rename(f"{host.socket}.new", host.socket)
    assert advisories.get(5).subject == "_ODS.socket.lost"
    os.rename(f"{host.socket}.saved", host.socket)
    assert next_subject(advisories) == "socket.rebound"
    assert host.status()["troubles"] == []


def test_a_folder_that_another_user_has_put_in_its_place_is_not_used(site):
    needs.root()
    host = daemon_at(site, "a").start()
    advisories = host.connect().subscribe("_ODS.socket.*")
    host.process.signal(signal.SIGSTOP)
    remove_folders(host.socket)
    folder = Path(host.socket).parent
    folder.mkdir(parents=True)
    os.chown(folder, 60001, -1)
    host.process.signal(signal.SIGCONT)
    assert "belongs to another user" in advisories.get(5).value["text"]
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("first_to_stop", ["old", "new"])
def test_the_path_is_left_to_a_daemon_that_has_bound_it_meanwhile(site, first_to_stop):
    old = daemon_at(site, "old", lease_s=60).start()
    advisories = old.connect().subscribe("_ODS.socket.*")
    old.process.signal(signal.SIGSTOP)
    remove_with_lock(old.socket)
    new = daemon_at(site, "new").start()
    old.process.signal(signal.SIGCONT)
    assert "a daemon already serves" in advisories.get(5).value["text"]
    assert new.status()["host"] == "new"
    if first_to_stop == "old":
        old.stop()
        assert new.status()["host"] == "new"
        assert "bound again" not in new.process.stderr
    else:
        new.stop()
        assert next_subject(advisories) == "socket.rebound"
        assert old.status()["host"] == "old"
