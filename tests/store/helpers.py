"""Running the store's commands, and looking into a store."""

import json
import signal
import time
from contextlib import closing
from datetime import UTC, datetime

from odsbus.daemons._recording.backends import open_database
from odsbus.daemons.store.log_rows import log_row
from odsbus.daemons.store.writer import RecordingWriter
from tests.commands.helpers import run
from tests.processes import wait_until


def started(host, *words):
    process = host.command(*words)
    process.ready = process.line()
    assert process.ready.startswith("ready ")
    return process


def recorder(host, store, *words):
    return started(host, "record", *(words or [">"]), "--store", store)


def stop(process):
    process.signal(signal.SIGTERM)
    assert process.wait() == 0, process.stderr


def rows(store, sql, *parameters):
    with closing(open_database(store, "read")) as database:
        return database.run(sql, *parameters)


def column(store, sql, *parameters):
    return [row[0] for row in rows(store, sql, *parameters)]


def await_rows(store, where, count=1):
    wait_until(lambda: column(store, f"SELECT count(*) FROM events WHERE {where}")[0] >= count)


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def state_at(host, store, at=None, domain="FRA"):
    done = run(host, "state", domain, "--store", store, "--at", iso(at or time.time()), "--json")
    return done.status, [json.loads(line) for line in done.lines]


def written(store, *batches, keep_days=None):
    """A recording of the domain FRA. Each batch is a time, and then the arguments of `log_row`s."""
    start = [
        ("start", None, None, {"objects": ["FRA.>"], "messages": []}),
        ("synced", "FRA", ">", []),
    ]
    with closing(RecordingWriter(store, keep_days)) as writer:
        for at, *events in [(batches[0][0], *start), *batches]:
            writer.prepare([(at, *log_row(*event)) for event in events], at)
            writer.commit()
    return store
