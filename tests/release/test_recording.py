"""The release's recording, in SQLite and in PostgreSQL: two runs of the recorder, an hour apart."""

import json

import odsbus
from odsbus import Changed, Created, Deleted, Message
from tests.processes import PATIENCE_S, read_until
from tests.release.samples import json_output, output
from tests.release.values import EVERY_TYPE
from tests.store.helpers import await_rows, recorder, stop

PLAN = EVERY_TYPE | {
    "data": {"$bytes": "AP8="},
    "time": {"$time": "2025-01-15T13:30:00.000250+01:00"},
    "reference": {"$ref": str(EVERY_TYPE["reference"])},
}
SCOPE = {"objects": ["FRA.>"], "messages": ["WX.>"]}
EVENTS = [
    ("12:00", "start", None, SCOPE),
    ("12:00", "synced", ">", []),
    ("12:00", "created", "FDS.LH224", {"CTD": "12:30", "plan": PLAN}),
    ("12:00", "changed", "FDS.LH224", {"CTD": "12:44"}),
    ("12:00", "created", "FDS.BA901", {"CTD": "13:05"}),
    ("12:00", "stale", "FDS.BA901", None),
    ("12:00", "created", "FDS.AF100", {}),
    ("12:00", "deleted", "FDS.AF100", None),
    ("12:00", "message", "WX.EDDF.wind", {"knots": 12}),
    ("12:00", "message", "WX.EDDF.metar", "CAVOK"),
    ("12:00", "hole", None, None),
    ("12:00", "stale", "FDS.LH224", None),
    ("13:00", "start", None, SCOPE),
    ("13:00", "live", "FDS.LH224", {"CTD": "12:44", "plan": PLAN}),
    ("13:00", "synced", ">", []),
    ("13:00", "changed", "FDS.LH224", {"CTD": "13:10"}),
]


def check_query(host, store):
    rows = json_output(host, "query", "--store", store, "SELECT * FROM events ORDER BY id LIMIT 16")
    assert [
        (
            row["utc"].removeprefix("2025-01-15T")[:5],
            row["kind"],
            row["tag"] or row["subject"],
            None if row["kind"] == "hole" else json.loads(row["value"] or "null"),
        )
        for row in rows
    ] == EVENTS
    assert (rows[5]["domain"], rows[5]["reason"]) == ("FRA", "marked stale by its owner")
    assert json.loads(rows[8]["headers"]) == {"source": "mast"}
    assert (rows[9]["publisher"], rows[9]["message_id"]) == ("fdps", "metar-1")


def check_state(host, store):
    """It starts from the checkpoint of the second run."""
    lines = json_output(host, "state", "FRA", "--store", store, "--at", "2025-01-15T13:00:01.2Z")
    assert [(one["tag"], one["attributes"], one["stale"]) for one in lines[:-1]] == [
        ("FDS.BA901", {"CTD": "13:05"}, True),
        ("FDS.LH224", {"CTD": "13:10", "plan": PLAN}, False),
    ]
    assert (lines[-1]["kind"], lines[-1]["missing"]) == ("synced", [])


def check_replay(host, store):
    bus = host.connect()
    watch, messages = bus.domain("REVIEW").watch(max_age=None), bus.subscribe("REVIEW.>")
    read_until(watch, odsbus.Synced)
    period = ("--to", "2025-01-15T12:00:02Z", "--speed", "max")
    output(host, "replay", "--store", store, "--domain", "REVIEW", *period)
    assert [one for one in read_until(watch, Deleted) if one.kind != "stale"] == [
        Created("FDS.LH224", {"CTD": "12:30", "plan": EVERY_TYPE}),
        Changed("FDS.LH224", {"CTD": "12:44"}),
        Created("FDS.BA901", {"CTD": "13:05"}),
        Created("FDS.AF100", {}),
        Deleted("FDS.AF100"),
    ]
    wind = messages.get(PATIENCE_S)
    assert wind == Message("REVIEW.WX.EDDF.wind", {"knots": 12}, wind.publisher, {"source": "mast"})


def test_it_can_be_read_and_a_recorder_adds_to_it(host, copy_store):
    store = str(copy_store("recording"))
    check_state(host, store)
    check_replay(host, store)

    # The store remembers its --keep-days, so nothing is dropped.
    process = recorder(host, store, "ODS.FRA.>", "WX.>")
    host.connect().publish("WX.EDDF.wind", {"knots": 20})
    await_rows(store, "kind = 'message'", 3)
    stop(process)
    check_query(host, store)
