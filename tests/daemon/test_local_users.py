"""Which local users a gateway on loopback serves."""

import os
import pwd
import socket
from pathlib import Path

import pytest

from odsbus.daemons._service.local_users import LocalUsers, may_open, owner_of
from tests import needs


@pytest.mark.parametrize(
    ("family", "target"), [(socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::ffff:127.0.0.1")]
)
def test_only_an_open_connection_has_a_user(family, target):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket(family) as client:
        gateway = server.getsockname()
        client.connect((target, gateway[1]))
        accepted, caller = server.accept()
        with accepted:
            assert owner_of(caller, gateway) == os.geteuid()
            assert owner_of(gateway, ("127.0.0.1", 1)) is None  # Only the listener matches.
            client.close()
            assert "not known" in LocalUsers(None).refusal(caller, gateway)


@pytest.mark.parametrize(
    ("folder_mode", "mode", "given_to", "expected"),
    [
        (0o755, 0o600, "user", True),
        (0o755, 0o660, "group", True),
        (0o755, 0o666, None, True),
        (0o755, 0o660, None, False),
        (0o755, 0o606, "group", False),
        (0o700, 0o666, "user", False),
    ],
)
def test_the_socket_and_its_folders_decide(site, folder_mode, mode, given_to, expected):
    needs.root()
    user, path = pwd.getpwnam("nobody"), Path(site.folder, "bus.sock")
    path.touch()
    os.chown(path, user.pw_uid * (given_to == "user"), user.pw_gid * (given_to == "group"))
    path.chmod(mode)
    path.parent.chmod(folder_mode)
    assert may_open(user.pw_uid, path) is expected
