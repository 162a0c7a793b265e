"""The cure that `odsbus doctor` gives when it cannot reach the daemon."""

import os
import socket

import pytest

from odsbus.daemons.tools.doctor import diagnosis


@pytest.fixture
def system_socket(site, monkeypatch):
    path = f"{site.folder}/system.sock"
    monkeypatch.setattr(diagnosis, "SYSTEM_SOCKET", path)
    return path


def test_a_stopped_service_is_told_from_a_daemon_that_is_started_by_hand(system_socket):
    assert "journalctl" in diagnosis._cure_for_no_daemon(system_socket)
    assert "odsbus daemon --socket" in diagnosis._cure_for_no_daemon(f"{system_socket}.other")


def test_a_hung_service_is_to_be_restarted_and_a_forbidden_one_is_not(system_socket):
    with socket.socket(socket.AF_UNIX) as hung:
        hung.bind(system_socket)
        hung.listen()
        assert "restart its service" in diagnosis._cure_for_no_daemon(system_socket)
        os.chmod(system_socket, 0)
        user = os.geteuid()
        os.seteuid(user or 65534)  # Permissions do not apply to root.
        try:
            cure = diagnosis._cure_for_no_daemon(system_socket)
        finally:
            os.seteuid(user)
        assert "as a user who may use the bus" in cure
