"""A program that finds too old a kernel or SQLite says so, and starts nothing."""

import os
import sqlite3
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import odsbus
from odsbus import _requirements
from tests import needs
from tests.commands.helpers import finish
from tests.corba.rig import reserve_port

OLD_SQLITE = """
import sqlite3, odsbus._cli
sqlite3.sqlite_version, sqlite3.sqlite_version_info = "3.34.1", (3, 34, 1)
odsbus._cli.main()
"""


@pytest.mark.parametrize(
    ("release", "is_enough"),
    [
        ("4.18.0-553.el8", False),
        ("5.6.19", False),
        ("5.7-rc1", True),
        ("5.14.0", True),
        ("6", True),
    ],
)
def test_kernels_are_compared_by_number(monkeypatch, release, is_enough):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "", release, "", "")))
    if is_enough:
        _requirements.check_kernel()
    else:
        with pytest.raises(odsbus.Error, match=rf"needs Linux 5\.7 or later.* is {release}"):
            _requirements.check_kernel()


def test_an_sqlite_without_json_is_refused(monkeypatch):
    class WithoutJson(sqlite3.Connection):
        def execute(self, sql):
            return super().execute(sql.replace("json_each", "no_such_table"))

    monkeypatch.setattr(sqlite3, "connect", WithoutJson)
    with pytest.raises(odsbus.Error, match=r"JSON functions, and Python here has .* without them"):
        _requirements.check_sqlite.__wrapped__()


@pytest.mark.parametrize("command", ["daemon", "daemon --check", "trace --interface lo"])
def test_an_old_kernel_is_named(site, command):
    needs.programs("setarch")
    old = ["setarch", "--uname-2.6", sys.executable, "-m", "odsbus"]
    state = ["--state-dir", site.folder] if "daemon" in command else []
    done = finish(site.daemon("old").spawn([*old, *command.split(), *state, "--group", site.group]))
    assert done.status == 1
    assert done.stderr.startswith("Error: this needs Linux 5.7 or later, and the kernel is 2.6.")


@pytest.mark.parametrize(
    "command",
    ["daemon --check", "record > --store {}", "backup {}", "iiop --state-dir {} --port {}"],
)
def test_an_old_sqlite_is_named_and_no_file_is_blamed(site, host, command):
    if "iiop" in command:
        needs.module("omniORB")
    path = Path(site.folder) / "new"
    with ExitStack() as stack:
        words = command.format(path, reserve_port(stack)).split()
        done = finish(host.python(OLD_SQLITE, *words))
    assert done.status == 1 and not path.is_file()
    assert (
        done.stderr.startswith("Error: this needs SQLite 3.35 or later") and "3.34.1" in done.stderr
    )
