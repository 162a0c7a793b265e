"""Runs a command under a unit's seccomp restrictions: restricted.py UNIT COMMAND...

systemd's own manager would need a control group, and changes the kernel's settings. This installs
the filters that systemd.exec(5) describes, with the same library and systemd's sets of calls.
"""

import ctypes
import errno
import mmap
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

ALLOW, ERRNO = 0x7FFF0000, 0x00050000
EQUAL, MASKED_EQUAL = 4, 7
seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p


class Comparison(ctypes.Structure):
    _fields_ = (
        ("argument", ctypes.c_uint),
        ("operator", ctypes.c_int),
        ("first", ctypes.c_uint64),
        ("second", ctypes.c_uint64),
    )


def install(default, rules):
    """A rule is an action, the name of a call, and any comparisons. Also sets NoNewPrivileges."""
    context = ctypes.c_void_p(seccomp.seccomp_init(default))
    for action, name, *tests in rules:
        number = seccomp.seccomp_syscall_resolve_name(name.encode())
        if number >= 0:  # Otherwise this architecture lacks the call.
            array = (Comparison * len(tests))(*tests)
            assert seccomp.seccomp_rule_add_array(context, action, number, len(tests), array) == 0
    assert seccomp.seccomp_load(context) == 0


def allowed_calls(filters):
    listing = subprocess.check_output(
        ["systemd-analyze", "syscall-filter"], text=True, stderr=subprocess.DEVNULL
    )
    blocks = [re.sub("#.*", "", block).split() for block in listing.split("\n\n")]
    sets = {words[0]: words[1:] for words in blocks if words}

    def expand(names):
        return {call for one in names for call in (expand(sets[one]) if one in sets else [one])}

    allowed = expand(["@default"])
    for line in filters:
        calls = expand(line.removeprefix("~").split())
        allowed = allowed - calls if line.startswith("~") else allowed | calls
    return allowed


def denials(settings):
    denied = ERRNO | errno.EPERM
    if settings("MemoryDenyWriteExecute") == ["yes"]:
        both = mmap.PROT_WRITE | mmap.PROT_EXEC
        yield denied, "mmap", (2, MASKED_EQUAL, both, both)
        yield denied, "mprotect", (2, MASKED_EQUAL, mmap.PROT_EXEC, mmap.PROT_EXEC)
    if settings("RestrictRealtime") == ["yes"]:
        for policy in os.SCHED_FIFO, os.SCHED_RR:
            yield denied, "sched_setscheduler", (1, EQUAL, policy, 0)
    families = " ".join(settings("RestrictAddressFamilies")).split()
    for family in set(range(1, 46)) - {getattr(socket, name) for name in families}:
        yield ERRNO | errno.EAFNOSUPPORT, "socket", (0, EQUAL, family, 0)


def main(unit, *command):
    def settings(name):
        return re.findall(rf"(?m)^{name}=(.*)", Path(unit).read_text())

    allowed, denied = allowed_calls(settings("SystemCallFilter")), list(denials(settings))
    install(ALLOW, denied)
    install(ERRNO | errno.EPERM, [(ALLOW, name) for name in allowed])
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
