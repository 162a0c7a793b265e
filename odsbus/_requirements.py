"""The oldest Linux and SQLite that odsbus works with. A program checks what it uses."""

import os
import re
import sqlite3
from contextlib import closing
from functools import cache

from odsbus._errors import Error

# From this release on, a program without privileges may bind a socket to an interface.
_LINUX = (5, 7)
# For RETURNING.
_SQLITE = (3, 35)


def check_kernel() -> None:
    """For a program that opens the bus's UDP sockets."""
    release = os.uname().release
    if tuple(map(int, re.findall(r"\d+", release)[:2])) < _LINUX:
        raise Error(
            f"this needs Linux {_LINUX[0]}.{_LINUX[1]} or later, and the kernel is {release}"
        )


@cache
def check_sqlite() -> None:
    needs = f"this needs SQLite {_SQLITE[0]}.{_SQLITE[1]} or later with its JSON functions"
    has = f"Python here has {sqlite3.sqlite_version}"
    cure = "upgrade the system's libsqlite3, or use a Python that brings its own"
    if sqlite3.sqlite_version_info < _SQLITE:
        raise Error(f"{needs}, and {has}: {cure}")
    with closing(sqlite3.connect(":memory:")) as database:
        try:
            database.execute("SELECT * FROM json_each('[]')")  # Optional before 3.38.
        except sqlite3.OperationalError:
            raise Error(f"{needs}, and {has} without them: {cure}") from None
