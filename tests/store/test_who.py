"""A recording says who made each change, and who asked for each edit and call."""

import json
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest

import odsbus
from odsbus._client.core.calls.caller import method_context
from odsbus._protocol import edits, kinds, record_contexts
from odsbus.daemons._recording.backends import open_database
from odsbus.daemons._recording.database import DisplacedError
from odsbus.daemons.store.call_log import QUEUED_KIND
from odsbus.daemons.store.writer import RecordingWriter
from tests.commands.helpers import run
from tests.daemon.rules import ALL, allow, reload
from tests.daemon.test_access_raw import Raw
from tests.processes import PATIENCE_S, wait_until
from tests.store.helpers import await_rows, column, recorder, rows, stop, written

ROOMY = {"lease_s": 60}


def await_calls(store, where, count=1):
    wait_until(lambda: column(store, f"SELECT count(*) FROM calls WHERE {where}")[0] >= count)


def exported(host, store, columns, source):
    sql = f"SELECT {columns} FROM {source} ORDER BY id"
    done = run(host, "query", "--store", store, "--json", sql)
    assert done.status == 0, done.stderr
    return [tuple(json.loads(line).values()) for line in done.lines]


def test_each_change_names_the_client_that_made_it(host, store):
    recorder(host, store, "ODS.FRA.>")
    first, second = (host.connect(name).domain("FRA") for name in ("first", "second"))
    flight = first.create("A", {"n": 0, "old": 0})
    flight.set("n", 1)
    flight.update({"n": 2}, remove=["old"])
    await_rows(store, "kind = 'changed'", 2)
    flight = second.create("A", {"n": 3})
    flight.set("n", 4)
    flight.delete()
    await_rows(store, "kind = 'deleted'")
    with host.connect("gone") as gone:
        gone.domain("FRA").create("B")
    await_rows(store, "kind = 'stale'")
    operator = host.connect("operator")
    operator.domain("MUC").purge(">")
    operator.domain("FRA").purge("B")
    await_rows(store, "kind = 'deleted'", 2)
    await_calls(store, "kind = 'purge'")
    assert exported(host, store, "kind, publisher", "events WHERE tag = 'A'") == [
        *((kind, "first") for kind in ("created", "changed", "changed")),
        *((kind, "second") for kind in ("live", "changed", "deleted")),
    ]
    assert rows(store, "SELECT domain, tag, client FROM calls") == [("FRA", "B", "operator")]
    # Its owner has not deleted it.
    assert column(store, "SELECT publisher FROM events WHERE kind = 'deleted'") == ["second", None]


def test_calls_and_edits_between_other_hosts_are_kept_with_their_outcomes(site, store):
    archive, tower = site.hosts("archive", "tower", **ROOMY)
    recording = recorder(archive, store, "ILS.>", "ODS.FRA.create.FDS.>")
    owner, desk = tower.connect("fdps"), tower.connect("desk")

    def on_edit(edit):
        if edit.changes.get("n") == "bad":
            raise ValueError("no\0")

    for tag in "FDS.A", "WX.unrecorded":
        owner.domain("FRA").create(tag, {"n": 0, "old": 0}, on_edit=on_edit)
    owner.serve(["ILS.25C", "RWY.25C"], SimpleNamespace(divide=lambda a, b: a / b))
    fra = desk.domain("FRA")
    fra.edit("WX.unrecorded", {"n": 1}, timeout=PATIENCE_S)
    desk.invoke("RWY.25C", "divide", 1, 1, timeout=PATIENCE_S)
    revision = fra.edit("FDS.A", {"n": 1}, remove=["old"], timeout=PATIENCE_S)
    with pytest.raises(odsbus.Conflict):
        fra.edit("FDS.A", {"n": 2}, if_revision=revision - 1, timeout=PATIENCE_S)
    with pytest.raises(odsbus.Refused):
        fra.edit("FDS.A", {"n": "bad"}, timeout=PATIENCE_S)
    for subject, divisor in ("ILS.25C", 2), ("ILS.25C", 0), ("ILS.07L", 1):
        with suppress(odsbus.RemoteError, odsbus.NoServant):
            desk.invoke(subject, "divide", 1, divisor, timeout=PATIENCE_S)
    desk.invoke_oneway("ILS.25C", "divide", 3, 1)
    desk.certify("ILS.25C", ["ils"])
    desk.invoke_oneway("ILS.25C", "divide", 4, 1, certified=True, id="order-4")
    await_calls(store, "kind = 'call'", 5)
    await_rows(store, "kind = 'changed' AND tag = 'FDS.A'")

    columns = "kind, coalesce(tag, subject), client, coalesce(method, reason), value, details"
    found = exported(archive, store, columns, "calls")
    found = [(*row[:4], *(json.loads(text or "null") for text in row[4:])) for row in found]
    conflict = found[3][4]
    by_zero = {"type": "ZeroDivisionError", "message": "division by zero"}
    assert "revision" in conflict
    assert found == [
        ("edit", "FDS.A", "desk", None, {"n": 1}, {"removed": ["old"]}),
        ("outcome", "FDS.A", "fdps", "applied", None, {"revision": revision}),
        ("edit", "FDS.A", "desk", None, {"n": 2}, {"if_revision": revision - 1}),
        ("outcome", "FDS.A", "fdps", "conflict", conflict, {"revision": revision}),
        ("edit", "FDS.A", "desk", None, {"n": "bad"}, None),
        ("outcome", "FDS.A", "fdps", "raised", {"type": "ValueError", "message": "no\0"}, None),
        ("call", "ILS.25C", "desk", "divide", [1, 2], None),
        ("outcome", "ILS.25C", "fdps", "returned", 0.5, None),
        ("call", "ILS.25C", "desk", "divide", [1, 0], None),
        ("outcome", "ILS.25C", "fdps", "raised", by_zero, None),
        ("call", "ILS.07L", "desk", "divide", [1, 1], None),
        ("outcome", "ILS.07L", None, "no_servant", None, None),
        ("call", "ILS.25C", "desk", "divide", [3, 1], {"oneway": True}),
        ("call", "ILS.25C", "desk", "divide", [4, 1], {"oneway": True, "id": "order-4"}),
    ]
    joined = """SELECT outcome.reason FROM calls asked JOIN calls outcome USING (call_id)
        WHERE asked.kind = 'edit' AND outcome.kind = 'outcome' ORDER BY asked.id"""
    assert column(store, joined) == ["applied", "conflict", "raised"]
    [details] = column(store, "SELECT headers FROM events WHERE kind = 'changed'")
    assert json.loads(details)["revision"] == revision
    fra.history("FDS.A", seconds=600)
    stop(recording)
    assert column(store, "SELECT count(*) FROM calls") == [len(found)]


def call_at(writer, time):
    row = "call", None, "ILS.25C", "desk", None, "reset", "[]", None, None
    writer.prepare([(time, QUEUED_KIND, row, None)], time)


def test_a_recording_without_calls_gets_them_and_they_expire_without_any_event(store):
    written(store, (1000.0,), keep_days=1)
    with closing(open_database(store, "create")) as database:  # As the first release made it.
        database.run("DROP VIEW calls")
        database.run("DROP TABLE call_log")
    events = rows(store, "SELECT * FROM events ORDER BY id")
    RecordingWriter(store, None).close()
    assert rows(store, "SELECT * FROM events ORDER BY id") == events
    for times in (2000.0, 3000.0), (2500.0 + 86400,):
        with closing(RecordingWriter(store, None)) as writer:
            for time in times:
                call_at(writer, time)
                writer.commit()
    assert rows(store, "SELECT id, time FROM calls ORDER BY id") == [(2, 3000.0), (3, 88900.0)]


def test_a_repeated_commit_stores_a_call_once_and_a_lost_one_is_noticed(store):
    with closing(RecordingWriter(written(store, (1000.0,)), None)) as writer:
        call_at(writer, 1001.0)
        with writer._connected() as database, database.transaction():
            writer._write(database)  # Its reply is lost.
        writer.commit()
        assert column(store, "SELECT time FROM calls") == [1001.0]
        database.run("DELETE FROM call_log")
        database.run("UPDATE recording SET until = 1000")
        call_at(writer, 1002.0)
        with pytest.raises(DisplacedError, match="has lost events"):
            writer.commit()


def test_odd_calls_are_kept_and_an_outcome_needs_its_call(host, file_store):
    recording = recorder(host, file_store)
    host.connect("ils").serve("ILS.25C", SimpleNamespace(), reply="never")
    with Raw(host) as raw:
        raw.until("welcome")
        first, second = (record_contexts.RequestHeader(raw.session, n, 60.0, 2) for n in (1, 2))
        edit = method_context(edits.METHOD) + second.context()
        raw.send(kinds.CALL, b"ILS.25C", "no list", first.context())
        raw.send(kinds.REPLY, b"ILS.07L", "forged", record_contexts.reply_context(first, False))
        raw.send(kinds.CANCEL, b"ILS.25C", None, first.context())
        raw.send(kinds.CALL, edits.edit_subject("FRA", 7).encode(), ["a b", {}, [], None], edit)
        await_calls(file_store, "reason = 'no_servant'")
    stop(recording)
    sql = "SELECT kind, subject, client, reason FROM calls ORDER BY id"
    assert rows(file_store, sql) == [
        ("call", "ILS.25C", "fdps", None),
        ("outcome", "ILS.25C", "fdps", "cancelled"),
        ("call", edits.edit_subject("FRA", 7), "fdps", None),
        ("outcome", edits.edit_subject("FRA", 7), None, "no_servant"),
    ]


def test_the_recording_says_when_it_may_lack_calls(site, file_store):
    site.use_key()
    host = site.daemon("alpha", discovery_s=0, **ROOMY).configure(allow(**ALL, relay=True)).start()
    recording = recorder(host, file_store, "ILS.>")
    with Raw(host) as raw:
        raw.until("welcome")
        raw.send(kinds.LOSS, b"", "")
        await_calls(file_store, "kind = 'gap' AND reason LIKE 'fdps lost%'")
    reload(host, allow(**ALL))
    await_calls(file_store, "kind = 'gap' AND reason LIKE '%needs relay = true'")
    stop(recording)
    recording = recorder(host, file_store, "ILS.>")
    await_calls(file_store, "kind = 'gap' AND reason LIKE '%needs relay = true'", 2)
    host.connect().publish("ILS.25C", "on")
    await_rows(file_store, "kind = 'message'")


def test_why_counts_calls_and_takes_no_recorder_for_a_servant(host, file_store):
    recorder(host, file_store, "ODS.FRA.>", "ILS.>")
    bus = host.connect("desk")
    host.connect("ils").serve("ILS.25C", SimpleNamespace(state=lambda: "on"))
    why = host.command("why", "ILS.25C", "--json")
    wait_until(lambda: bus.invoke("ILS.25C", "state") and why.popen.poll() is not None)
    report = "".join(why.rest())
    assert "desk" in report and "observe" not in report
