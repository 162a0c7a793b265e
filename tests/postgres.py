"""A real PostgreSQL server of a test's own, on a Unix socket."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests import needs
from tests.processes import wait_until


def _programs():
    needs.processes()
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    return Path(next(filter(None, found), None) or needs.unavailable("needs PostgreSQL")).parent


class Server:
    def __init__(self, folder, *settings):
        self._psycopg, self._folder, self._bin = needs.module("psycopg"), folder, _programs()
        self._settings = [f"--{one}" for one in ("listen_addresses=", *settings)]
        self._numbers = itertools.count(1)
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        if self._user:
            shutil.chown(folder, self._user)
        initdb = [
            self._bin / "initdb",
            "-D",
            "data",
            "-U",
            "odsbus",
            "-E",
            "UTF8",
            "--locale=C",
            "-N",
        ]
        subprocess.run(initdb, cwd=folder, user=self._user, check=True, capture_output=True)
        self.start()

    def start(self):
        command = [self._bin / "postgres", "-D", "data", "-k", self._folder, *self._settings]
        self._process = subprocess.Popen(
            command, cwd=self._folder, user=self._user, stderr=subprocess.DEVNULL
        )
        wait_until(self._answers)

    def _answers(self):
        try:
            self._psycopg.connect(self._url("postgres")).close()
        except self._psycopg.OperationalError:
            return False
        return True

    def crash(self):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def _url(self, database):
        return f"postgresql://odsbus@/{database}?host={self._folder}"

    def new_store(self):
        name = f"store{next(self._numbers)}"
        with self._psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self._url(name)


@contextmanager
def running_server(*settings):
    with tempfile.TemporaryDirectory(prefix="odsbus-pg-") as folder:
        server = Server(folder, *settings)
        try:
            yield server
        finally:
            server.crash()
