"""The state of format1/derive/rules.py, in SQLite and in PostgreSQL."""

import json

from tests.postgres import running_server
from tests.processes import wait_until
from tests.release.make.tools import keep, keep_dump
from tests.release.samples import copy
from tests.store.helpers import column, started, stop

INPUTS = [
    {"flight": "DL12", "seq": 1, "type": "boarded", "seat": "1A"},
    {"flight": "DL12", "seq": 3, "type": "boarded", "seat": "3C"},  # It waits for number 2.
    {"flight": "DL34", "seq": 1, "type": "boarded", "seat": "7F"},
    {"flight": "DL56", "seq": 1, "type": "boarded", "seat": "9D"},
    {"flight": "DL56", "seq": 2, "type": "left"},
    {"seq": 1},  # It is rejected.
]
UNSENT = {"flight": "DL34", "seq": 2, "type": "closed"}


def make(site, clock):
    with running_server() as server:
        url = server.new_store()
        clock.set()
        for name in "sqlite", "postgres":
            # Its ledger is full, so a message stays in the outbox.
            host = site.daemon(name, ledger_bytes=1).start()
            _derive(host, url if name == "postgres" else str(host.folder / "store.db"))
            host.stop()
            if name == "sqlite":
                keep("derive", host.folder, "control.jsonl", "store.db")
        clock.restore()
        keep_dump("derive", url)


def _derive(host, store):
    log = copy("derive", host.folder) / "control.jsonl"
    log.write_text("".join(json.dumps(one) + "\n" for one in INPUTS))
    host.connect().subscribe("GATE.>", durable="gates")
    engine = started(host, "derive", host.folder / "rules.py", "--store", store)
    wait_until(lambda: column(store, "SELECT count(*) FROM instances") == [3])
    with log.open("a") as stream:
        stream.write(json.dumps(UNSENT) + "\n")
    wait_until(lambda: column(store, "SELECT 1 FROM outbox WHERE subject IS NOT NULL"))
    stop(engine)
