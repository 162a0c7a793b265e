"""The release's state of `odsbus derive`, in SQLite and in PostgreSQL."""

import json
from pathlib import Path

from odsbus import ObjectState
from tests.processes import PATIENCE_S, follow_until
from tests.release.samples import FOREVER_DAYS, json_output
from tests.store.helpers import started, stop

# The ids of its messages start with the store's own.
STORE_IDS = {"sqlite": "5f43553a38b5", "postgres": "ca98036f0b24"}
MORE = [
    {"flight": "DL12", "seq": 2, "type": "boarded", "seat": "2B"},  # Number 3 is waiting for it.
    {"flight": "DL34", "seq": 1, "type": "boarded", "seat": "a repeat"},
    {"flight": "DL56", "seq": 3, "type": "closed"},  # It is rolled out.
]


def test_the_engine_goes_on_from_where_it_stopped(site, host, copy_store):
    store, folder = copy_store("derive"), Path(site.folder)
    with (folder / "control.jsonl").open("a") as log:
        log.writelines(json.dumps(one) + "\n" for one in MORE)
    bus = host.connect()
    gates = bus.subscribe("GATE.>", durable="gates")
    watch = bus.domain("ATL").watch("FLIGHT.>", max_age=None)
    options = ("--store", store, "--keep-days", FOREVER_DAYS)
    engine = started(host, "derive", folder / "rules.py", *options)

    unsent, new = gates.get(PATIENCE_S), gates.get(PATIENCE_S)
    assert (unsent.subject, unsent.value) == ("GATE.closed.DL34", ["7F"])
    assert unsent.id == STORE_IDS["sqlite" if isinstance(store, Path) else "postgres"] + "-8"
    assert (new.subject, new.value) == ("GATE.closed.DL56", ["9D"])
    expected = {
        "FLIGHT.DL12": ObjectState({"seats": ["1A", "2B", "3C"]}, False),
        "FLIGHT.DL34": ObjectState({"seats": ["7F"]}, False),
    }
    follow_until(watch, lambda: dict(watch.objects) == expected)
    stop(engine)

    # Had the tap lost its place, this line would be here twice.
    assert json_output(host, "query", "--store", store, "SELECT origin, value FROM rejected") == [
        {"origin": "control.jsonl", "value": '{"seq": 1}'}
    ]
