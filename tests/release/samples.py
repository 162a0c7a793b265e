"""Copies of the samples, for programs to run on."""

import json
import shutil
from pathlib import Path

from tests import needs
from tests.commands.helpers import run

FORMAT1 = Path(__file__).with_name("format1")
FOREVER_S = 10**10
FOREVER_DAYS = 100_000


def copy(sample, folder):
    """Git does not keep a file's mode, and a key must be for its owner alone."""
    for source in (FORMAT1 / sample).rglob("*"):
        if source.is_file():
            target = Path(folder) / source.relative_to(FORMAT1 / sample)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
            target.chmod(0o600)
    return Path(folder)


def load_dump(dump, server):
    """Returns the URL of a new PostgreSQL database."""
    url = server.new_store()
    with needs.module("psycopg").connect(url) as connection:
        connection.execute(dump.read_text(encoding="utf-8"))
    return url


def output(host, *words):
    """The lines of a command that must succeed."""
    done = run(host, *words)
    assert done.status == 0, done.stderr
    return done.lines


def json_output(host, *words):
    return [json.loads(line) for line in output(host, *words, "--json")]
