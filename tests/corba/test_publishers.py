"""CORBA publishers, as a Python display sees them."""

import signal
import sqlite3
from contextlib import closing

from odsbus import Changed, Created, Deleted, Live, ObjectRef, Stale
from tests.corba.rig import SHORT_LEASE_MS
from tests.processes import PATIENCE_S, follow_until, read_until, wait_until

TAG = "FDS.LH224"
CTD = f"ODS.FRA.modify.{TAG}.CTD"


def test_each_operation_is_one_event(program, gateway, watch):
    owner, flight = program.own(gateway, TAG, {"CTD": "12:30"})
    assert watch.get(PATIENCE_S) == Created(TAG, {"CTD": "12:30"})
    assert flight.subjects == (f"ODS.FRA.modify.{TAG}.>",)
    changes = [
        ("set_long", -(2**31)),
        ("set_float", 0.375),
        ("set_double", 0.1),
        ("set_boolean", True),
        ("set_string", "Zürich ✈"),
        ("set_object", flight),
        ("set_object", ObjectRef("", ())),
        ("set_any", {"a": [None, 2**40]}),
    ]
    for operation, value in changes:
        program.call(flight, operation, "größe", value)
        assert repr(watch.get(PATIENCE_S)) == repr(Changed(TAG, {"größe": value}))
    program.call(flight, "set_attributes", {"CTD": "12:50", "runway": "18"})
    assert watch.get(PATIENCE_S) == Changed(TAG, {"CTD": "12:50", "runway": "18"})
    program.call(flight, "obj_deleted")
    assert watch.get(PATIENCE_S) == Deleted(TAG)
    assert program.attempt(flight, "set_long", "a", 1)[0] == "NotOwner"

    program.call(flight, "obj_created", {})
    assert watch.get(PATIENCE_S) == Created(TAG, {})
    program.call(owner, "close")
    assert isinstance(watch.get(PATIENCE_S), Stale)
    assert program.attempt(flight, "set_long", "a", 1)[0] == "OBJECT_NOT_EXIST"


def test_bad_arguments_name_the_cause_and_change_nothing(program, gateway, watch):
    owner, flight = program.own(gateway, TAG, {"CTD": "12:30"})
    registration = gateway.address
    for cause, *call in [
        ("special", flight, "set_long", "special", 1),
        ("dot", flight, "set_attributes", {"CTD": "lost", "a.b": 1}),
        ("whitespace", flight, "obj_created", {"a b": 1}),
        ("wildcards", owner, "publisher", "FRA", "FDS.*"),
        ("dot", owner, "publisher", "F.RA", TAG),
        ("500 to 60000", registration, "register_owner", "fdps", 0),
        ("printable", registration, "register_owner", "", 3000),
        ("belong to the gateway", registration, "register_owner", "_fdps", 3000),
        ("belongs to the bus", registration, "reference_for", "_ODS.host.up"),
        ("needs a tag", registration, "reference_for", "ODS.FRA.modify.CTD"),
        ("nil", registration, "subscribe", None, "FRA", ">", [], 3000),
        ("last token", registration, "subscribe", "display", "FRA", ">.A", [], 3000),
        ("wildcards", registration, "subscribe", "display", "FRA", ">", ["*", "CTD"], 3000),
    ]:
        name, reason = program.attempt(*call)
        assert (name, cause in reason) == ("BadArgument", True), reason
    program.call(flight, "set_long", "level", 350)
    read_until(watch, Created)
    assert watch.get(PATIENCE_S) == Changed(TAG, {"level": 350})


def test_objects_are_stale_while_their_publisher_hangs_and_when_it_dies(program, gateway, watch):
    owner, _ = program.own(gateway, TAG, {"CTD": "12:30"}, SHORT_LEASE_MS)
    program.ask("keep_alive", owner)
    read_until(watch, Created)
    program.process.signal(signal.SIGSTOP)
    read_until(watch, Stale)
    program.process.signal(signal.SIGCONT)
    assert watch.get(PATIENCE_S) == Live(TAG, {"CTD": "12:30"})
    program.process.kill()
    assert isinstance(watch.get(PATIENCE_S), Stale)


def test_references_and_attributes_outlive_the_gateway(program, gateway, watch):
    attributes = {"CTD": "12:30", "route": ["ANEKI", 350], "to": "Zürich ✈"}
    owner, flight = program.own(gateway, TAG, attributes)
    program.call(flight, "set_string", "CTD", "12:44")
    gone = program.call(owner, "publisher", "FRA", "FDS.GONE")
    program.call(gone, "obj_created", {})
    program.call(gone, "obj_deleted")
    program.own(gateway, "FDS.DEAD", {}, name="never heard again")
    follow_until(watch, lambda: "FDS.DEAD" in watch.objects)

    for end in gateway.kill, gateway.stop:
        end()
        follow_until(watch, lambda: all(one.stale for one in watch.objects.values()))
        assert program.attempt(owner, "alive")[0] in ("TRANSIENT", "COMM_FAILURE")
        gateway.start()
        program.call(owner, "alive")
        assert watch.get(PATIENCE_S) == Live(TAG, attributes | {"CTD": "12:44"})
        program.call(flight, "set_string", "CTD", "12:44")
        assert watch.get(PATIENCE_S) == Changed(TAG, {"CTD": "12:44"})
    assert {tag: one.stale for tag, one in watch.objects.items()} == {TAG: False, "FDS.DEAD": True}


def test_a_restarted_gateway_does_not_take_an_object_back(program, gateway, fra, watch):
    owner, flight = program.own(gateway, TAG, {"by": "corba"})
    gateway.kill()
    standby = fra.create(TAG, {"by": "standby"})
    gateway.start()
    wait_until(lambda: program.attempt(owner, "alive") is None)
    assert program.attempt(flight, "set_long", "a", 1)[0] == "NotOwner"
    standby.set("still", True)
    read_until(watch, Changed)
    assert watch.objects[TAG].attributes == {"by": "standby", "still": True}


def test_a_restart_undoes_no_takeover_and_shows_no_old_value(program, gateway, fra, watch):
    owner, flight = program.own(gateway, TAG, {"n": 1})
    taken = program.call(owner, "publisher", "FRA", "FDS.TAKEN")
    program.call(taken, "obj_created", {})
    fra.create("FDS.TAKEN").delete()
    with closing(sqlite3.connect(gateway.folder / "iiop.db")) as database:
        wait_until(lambda: database.execute("SELECT count(*) FROM objects").fetchone() == (1,))
    gateway.kill()
    gateway.start()
    read_until(watch, Deleted)
    wait_until(lambda: program.attempt(flight, "set_long", "n", 99) is None)
    assert read_until(watch, Live)[-1] == Live(TAG, {"n": 99})
    assert program.attempt(taken, "set_long", "n", 1)[0] == "NotOwner"


def test_a_subjects_reference_works_again_after_its_object_was_dropped(program, new_gateway, watch):
    gateway = new_gateway("--drop-after", "0.5").start()
    ctd = program.call(gateway.address, "reference_for", CTD)
    program.call(ctd, "set_string", "CTD", "12:30")
    read_until(watch, Deleted)
    wait_until(lambda: "dropped the owner" in gateway.process.stderr)
    program.call(ctd, "set_string", "CTD", "12:44")
    assert watch.get(PATIENCE_S) == Created(TAG, {"CTD": "12:44"})


def test_the_latest_creation_wins(program, gateway, fra, watch):
    _, first = program.own(gateway, TAG, {"by": "first"}, name="first")
    _, second = program.own(gateway, TAG, {"by": "second"}, name="second")
    assert program.attempt(first, "set_long", "a", 1)[0] == "NotOwner"
    fra.create(TAG, {"by": "python"})
    wait_until(lambda: program.attempt(second, "set_long", "a", 1))
    assert program.attempt(second, "obj_deleted")[0] == "NotOwner"
    follow_until(
        watch, lambda: TAG in watch.objects and watch.objects[TAG].attributes["by"] == "python"
    )
    assert not watch.objects[TAG].stale


def test_a_restarted_publisher_does_not_vouch_for_its_old_objects(program, gateway, watch):
    replaced, flight = program.own(gateway, TAG, {"CTD": "12:30"})
    owner = program.call(gateway.address, "register_owner", "fdps", 60_000)
    assert program.attempt(replaced, "alive")[0] == "OBJECT_NOT_EXIST"
    read_until(watch, Stale)
    program.call(owner, "alive")
    assert program.attempt(flight, "set_long", "a", 1)[0] == "NotOwner"
    program.call(flight, "obj_created", {"CTD": "13:00"})
    assert watch.get(PATIENCE_S) == Live(TAG, {"CTD": "13:00"})


def test_a_silent_owner_is_dropped(program, new_gateway):
    gateway = new_gateway("--drop-after", "0.5").start()
    owner = program.call(gateway.address, "register_owner", "fdps", SHORT_LEASE_MS)
    wait_until(lambda: "dropped the owner fdps" in gateway.process.stderr)
    assert program.attempt(owner, "alive")[0] == "OBJECT_NOT_EXIST"


def test_objects_come_back_after_the_daemon_does(program, gateway, host, watch):
    _, flight = program.own(gateway, TAG, {"CTD": "12:30"})
    read_until(watch, Created)
    host.kill()
    program.call(flight, "set_string", "CTD", "12:44")
    assert program.attempt(gateway.address, "register_owner", "new", 3000)[0] == "TRANSIENT"
    wind = ObjectRef.for_subjects("WX.wind", gateway=gateway.address)
    assert wait_until(lambda: program.attempt(wind, "publish", 1))[0] == "TRANSIENT"
    assert program.attempt(flight, "obj_deleted")[0] == "TRANSIENT"
    host.start()
    assert read_until(watch, Live)[-1] == Live(TAG, {"CTD": "12:44"})


def test_a_change_that_cannot_be_saved_is_refused_and_not_trusted(program, gateway, watch):
    _, flight = program.own(gateway, TAG, {})
    database = sqlite3.connect(gateway.folder / "iiop.db", isolation_level=None)
    database.execute("ALTER TABLE attributes RENAME TO away")
    name, reason = program.attempt(flight, "set_long", "level", 350)
    assert (name, "cannot write" in reason) == ("Refused", True)
    read_until(watch, Stale)
    database.execute("ALTER TABLE away RENAME TO attributes")
    database.close()
    program.call(flight, "set_long", "level", 350)
    assert read_until(watch, Live)[-1] == Live(TAG, {"level": 350})


def test_a_reference_made_from_a_subject_reaches_it(program, gateway, host, fra, watch):
    messages = host.connect().subscribe("WX.>")
    wind = ObjectRef.for_subjects("WX.Zürich", "WX.other", gateway=gateway.address)
    program.call(wind, "publish", {"place": "東京"})
    message = messages.get(PATIENCE_S)
    assert (message.subject, message.value) == ("WX.Zürich", {"place": "東京"})
    assert program.call(gateway.address, "reference_for", "WX.東京").subjects == ("WX.東京",)

    ctd = program.call(gateway.address, "reference_for", CTD)
    assert ctd == ObjectRef.for_subjects(CTD, gateway=f"127.0.0.1:{gateway.port}")
    program.own(gateway, TAG, {"runway": "18"})
    program.call(ctd, "set_string", "CTD", "12:44")
    assert read_until(watch, Changed)[-1] == Changed(TAG, {"CTD": "12:44"})

    fra.create("FDS.OTHER", {"runway": "25C"})
    other = program.call(gateway.address, "reference_for", "ODS.FRA.modify.FDS.OTHER.>")
    assert program.attempt(other, "set_string", "CTD", "12:44")[0] == "NotOwner"
    program.call(other, "obj_created", {"runway": "07"})
    assert read_until(watch, Live)[-1] == Live("FDS.OTHER", {"runway": "07"})
    program.call(other, "obj_deleted")
    assert read_until(watch, Deleted)[-1] == Deleted("FDS.OTHER")


def test_owners_are_bounded(program, gateway):
    owners = [program.call(gateway.address, "register_owner", f"{n}", 60_000) for n in range(250)]
    assert program.attempt(gateway.address, "register_owner", "more", 3000) == (
        "Refused",
        "the gateway has 250 owners: close some",
    )
    program.call(owners[0], "close")
    program.call(gateway.address, "register_owner", "more", 3000)
