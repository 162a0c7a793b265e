"""Keeps a gateway on loopback from handing the bus to users who could not open its socket."""

import os
import pwd
import socket
import stat
import struct
import time
from ipaddress import ip_address
from pathlib import Path

from odsbus._bounded import BoundedDict
from odsbus._socket_path import SocketPath, socket_path

Endpoint = tuple[str, int]

# From sock_diag(7): nlmsghdr, inet_diag_req_v2, inet_diag_sockid and inet_diag_msg.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_REQUEST = struct.Struct("=IHH8x BB2xI 36s4x8s")
_SOCKET_ID = struct.Struct("!HH16s16s")
_REPLY = struct.Struct("=4xH10x 4x 4s44x 12xII")
_ANY_STATE, _NO_COOKIE = 0xFFFFFFFF, b"\xff" * 8
_REMEMBER_S = 5.0  # A user database can be slow.
_MAX_USERS = 1000


class LocalUsers:
    """Judges the callers of one gateway. Any thread may use it."""

    def __init__(self, bus_socket: SocketPath) -> None:
        self._bus_socket = bus_socket
        self._verdicts = BoundedDict[int, tuple[bool, float]](_MAX_USERS)

    def refusal(self, caller: Endpoint, gateway: Endpoint) -> str | None:
        """Why the caller on this TCP connection may not use the bus, if it may not."""
        try:
            user = owner_of(caller, gateway)
            if user is None:
                return "its user is not known, since it has closed its connection or is not local"
            if user in (0, os.geteuid()) or self._may_open(user):
                return None
        except OSError as error:
            return f"its user cannot be checked: {error}"
        return f"user {user} may not open the daemon's socket"

    def _may_open(self, user: int) -> bool:
        verdict, until = self._verdicts.get(user, (False, 0.0))
        if time.monotonic() >= until:
            verdict = may_open(user, Path(socket_path(self._bus_socket)))
            self._verdicts[user] = verdict, time.monotonic() + _REMEMBER_S
        return verdict


def owner_of(local: Endpoint, remote: Endpoint) -> int | None:
    """The user of the open TCP socket on this machine that has these two ends."""
    source, target = ip_address(local[0]), ip_address(remote[0])
    family = socket.AF_INET if source.version == 4 else socket.AF_INET6
    ends = _SOCKET_ID.pack(local[1], remote[1], source.packed, target.packed)
    header = _REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(
            _REQUEST.pack(*header, family, socket.IPPROTO_TCP, _ANY_STATE, ends, _NO_COOKIE)
        )
        kind, ports, user, inode = _REPLY.unpack_from(kernel.recv(4096).ljust(_REPLY.size, b"\0"))
    # If no connection matches, the kernel reports the listening socket. For a closed socket it
    # reports user 0, and no inode.
    return user if kind == _SOCK_DIAG_BY_FAMILY and ports == ends[:4] and inode else None


def user_of(caller: Endpoint, gateway: Endpoint) -> int | None:
    """For an audit line. None unless the caller is on this machine."""
    try:
        return owner_of(caller, gateway)
    except (OSError, ValueError):
        return None


def may_open(user: int, path: Path) -> bool:
    """By the permission bits of the socket and its folders, and the user's groups."""
    try:
        account = pwd.getpwuid(user)
        groups = os.getgrouplist(account.pw_name, account.pw_gid)
    except KeyError:
        groups = []

    def allows(one: Path, bit: int) -> bool:
        status = one.stat()
        shift = 6 if status.st_uid == user else 3 if status.st_gid in groups else 0
        return bool(status.st_mode >> shift & bit)

    real = path.resolve()
    return allows(real, stat.S_IWOTH) and all(allows(one, stat.S_IXOTH) for one in real.parents)
