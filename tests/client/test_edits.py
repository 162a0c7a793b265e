"""`edit()`, `if_revision` and `take_over=False`, through real daemons."""

import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

import odsbus
from odsbus import Changed, Conflict
from odsbus._protocol.edits import METHOD
from tests.client.test_objects import ends, synced_watch  # noqa: F401
from tests.processes import PATIENCE_S, follow_until, wait_until

TAG = "FDS.LH224"


def allow(edit):
    pass


@pytest.fixture
def fra(host):
    return host.connect("fdps").domain("FRA")


@pytest.fixture
def display(host):
    return host.connect("taxi").domain("FRA")


@pytest.mark.smoke
def test_an_edit_is_checked_and_applied_by_the_owner(ends):  # noqa: F811
    owner, display = ends
    edits, attributes = [], {"stand": 1, "note": "x"}
    flight = owner.create(TAG, attributes, on_edit=edits.append)
    watch = synced_watch(display)
    seen = watch.objects[TAG].revision
    assert seen == flight.revision
    revision = display.edit(TAG, {"stand": 12}, remove=["note"], if_revision=seen)
    assert (flight.attributes, flight.revision) == ({"stand": 12}, revision)
    assert edits == [odsbus.Edit(TAG, {"stand": 12}, ["note"], display._bus.name, attributes)]
    assert watch.get(PATIENCE_S) == Changed(TAG, {"stand": 12}, removed=["note"])
    assert watch.objects[TAG].revision == revision != seen
    with pytest.raises(Conflict) as conflict:
        display.edit(TAG, {"stand": 13}, if_revision=seen)
    assert (conflict.value.revision, len(edits)) == (revision, 1)


def test_of_many_edits_with_one_revision_exactly_one_succeeds(site):
    hosts = site.hosts("a", "b")
    counter = hosts[0].connect().domain("FRA").create(TAG, {"n": 0}, on_edit=allow)
    editors = [hosts[n % 2].connect().domain("FRA") for n in range(4)]

    def succeeds(editor, number, revision):
        try:
            return bool(editor.edit(TAG, {"n": number}, if_revision=revision))
        except Conflict:
            return False

    with ThreadPoolExecutor(4) as pool:
        for number in range(20):
            revision = counter.revision
            assert sum(pool.map(succeeds, editors, [number] * 4, [revision] * 4)) == 1


def test_on_edit_can_refuse_amend_and_write(fra, display):
    def check(edit):
        if edit.changes["stand"] == 13:
            raise ValueError("stand 13 is closed")
        edit.changes["by"] = edit.caller
        flight.set("edits", 1)

    flight = fra.create(TAG, {"stand": 1}, on_edit=check)
    with pytest.raises(odsbus.Refused, match="stand 13 is closed") as refusal:
        display.edit(TAG, {"stand": 13})
    assert isinstance(refusal.value, odsbus.RemoteError)
    assert (refusal.value.type, flight.attributes) == ("ValueError", {"stand": 1})
    display.edit(TAG, {"stand": 12}, if_revision=flight.revision)
    assert flight.attributes == {"stand": 12, "by": "taxi", "edits": 1}


def test_a_write_by_another_thread_during_on_edit_is_a_conflict(fra, display):
    def check(edit):
        writer = threading.Thread(target=flight.set, args=("stand", 5))
        writer.start()
        writer.join()

    flight = fra.create(TAG, {"stand": 1}, on_edit=check)
    with pytest.raises(Conflict):
        display.edit(TAG, {"stand": 12}, if_revision=flight.revision)
    assert flight.attributes == {"stand": 5}


def test_an_edit_that_no_owner_takes_says_why_and_reaches_no_other_servant(host, fra, display):
    class Anything:
        def __getattribute__(self, name):
            calls.append(name)
            return super().__getattribute__(name)

    calls = []
    host.connect().serve(">", Anything())
    calls.clear()
    with pytest.raises(odsbus.NoServant, match=f"there is no {TAG}"):
        display.edit(TAG, {"stand": 1})
    fra.create(TAG)
    for _ in range(2):  # First the owner has no servant for edits, and then one for another object.
        with pytest.raises(odsbus.Refused, match="fdps, takes no edits"):
            display.edit(TAG, {"stand": 1})
        fra.create("OTHER", on_edit=allow)
    watch = synced_watch(display, TAG)
    fra._bus.close()
    follow_until(watch, lambda: watch.objects[TAG].stale)
    with pytest.raises(odsbus.NoServant, match="owner gone"):
        display.edit(TAG, {"stand": 1})
    assert calls == []


def test_an_edit_whose_caller_has_given_up_is_not_applied(fra, display):
    release, ended = threading.Event(), threading.Event()
    flight = fra.create(TAG, {"stand": 1}, on_edit=lambda _: release.wait(PATIENCE_S))
    fra.create("NEXT", on_edit=lambda _: ended.set())
    with pytest.raises(odsbus.Timeout):
        display.edit(TAG, {"stand": 2}, timeout=0.5)
    release.set()
    display.edit("NEXT", {})
    assert (ended.is_set(), flight.attributes) == (True, {"stand": 1})


def test_an_edit_leaves_a_stale_object_stale(fra, display):
    fra.create(TAG, {"stand": 1}, stale="no plan yet", on_edit=allow)
    watch = synced_watch(display)
    display.edit(TAG, {"stand": 2})
    assert watch.get(PATIENCE_S) == Changed(TAG, {"stand": 2})
    assert watch.objects[TAG].reason == "no plan yet"


def test_revisions_and_edits_survive_a_restart_of_the_daemon(host, fra, display):
    flight = fra.create(TAG, {"stand": 1}, on_edit=allow)
    revision = flight.revision
    host.kill()
    host.start()
    watch = display.watch()
    follow_until(watch, lambda: TAG in watch.objects and not watch.objects[TAG].stale)
    assert display.edit(TAG, {"stand": 2}, if_revision=revision) == flight.revision


def test_a_revision_does_not_repeat_for_another_owner_with_the_same_values(fra, display):
    revision = fra.create(TAG, {"stand": 1}, on_edit=allow).revision
    display.create(TAG, {"stand": 1}, on_edit=allow)
    with pytest.raises(Conflict):
        fra.edit(TAG, {"stand": 2}, if_revision=revision)


def test_an_owner_s_update_can_depend_on_a_revision(fra):
    flight = fra.create(TAG, {"stand": 1})
    revision = flight.revision
    flight.update({"stand": 2}, if_revision=revision)
    with pytest.raises(Conflict):
        flight.update({"stand": 3}, if_revision=revision)
    with pytest.raises(TypeError, match="if_revision"):
        flight.update({"stand": 3}, if_revision="1")
    assert flight.attributes == {"stand": 2}


def test_create_without_take_over_leaves_a_running_owner_its_object(ends):  # noqa: F811
    owner, other = ends
    flight = owner.create(TAG, {"n": 1}, take_over=False)
    for _ in range(2):
        for domain in ends:
            with pytest.raises(Conflict, match="own"):
                domain.create(TAG, {"n": 2}, take_over=False)
        flight.mark_stale()
    flight.delete()
    owner.create(TAG, {"n": 3}, take_over=False)
    watch = synced_watch(other)
    owner._bus.close()
    follow_until(watch, lambda: watch.objects[TAG].stale)
    assert other.create(TAG, {"n": 4}, take_over=False).owned


def test_a_standby_group_takes_edits_in_whichever_member_is_active(host, display):
    buses = [host.connect(name) for name in ("first", "second")]
    members = [
        bus.domain("FRA").standby("fdps", "FDS.>", weight=-n, on_edit=allow)
        for n, bus in enumerate(buses)
    ]
    wait_until(lambda: members[0].active)
    buses[0].domain("FRA").create(TAG, {"stand": 1})
    watch = synced_watch(display)
    display.edit(TAG, {"stand": 2})
    buses[0].close()
    follow_until(watch, lambda: watch.objects[TAG].owner == "second")
    display.edit(TAG, {"gate": 3})
    follow_until(watch, lambda: watch.objects[TAG].attributes == {"stand": 2, "gate": 3})


def test_editing_needs_a_right_of_its_own(site):
    site.use_key()
    host = (
        site.daemon("a", discovery_s=0)
        .configure("""
        [[allow]]
        users = ["*"]
        publish = [">"]
        edit = ["ODS.FRA.create.FDS.>"]
    """)
        .start()
    )
    fra, bus = host.connect().domain("FRA"), host.connect()
    flight, runway = fra.create(TAG, on_edit=allow), fra.create("RWY.18", on_edit=allow)
    bus.domain("FRA").edit(TAG, {"stand": 1})
    with pytest.raises(odsbus.Refused, match=r"edit ODS\.FRA\.create\.RWY\.18"):
        bus.domain("FRA").edit("RWY.18", {"state": "closed"})
    subject = f"ODS.FRA.edit.{fra._driver.core.connection.session:016x}"
    with pytest.raises(odsbus.Refused, match=r"edit ODS\.FRA\.create\.RWY\.18"):
        bus.invoke(subject, METHOD, "RWY.18", {"state": "closed"}, [], None)
    with pytest.raises(odsbus.Refused, match="belongs to that session"):
        bus.serve(subject, object())
    assert (flight.attributes, runway.attributes) == ({"stand": 1}, {})


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_the_async_client_edits_and_takes_edits(host, backend):
    async def check(edit):
        await anyio.lowlevel.checkpoint()
        edit.changes["checked"] = True

    async def main():
        async with odsbus.open_bus(socket=host.socket) as bus:
            fra = bus.domain("FRA")
            flight = await fra.create(TAG, on_edit=check, take_over=False)
            assert await fra.edit(TAG, {"n": 1}, if_revision=flight.revision) == flight.revision
            with pytest.raises(Conflict):
                await fra.create(TAG, take_over=False)
            return flight.attributes

    assert anyio.run(main, backend=backend) == {"n": 1, "checked": True}


def test_a_gateway_that_passes_calls_on_cannot_be_made_to_edit(fra, display):
    flight = fra.create(TAG, {"stand": 1}, on_edit=allow)
    subject = f"ODS.FRA.edit.{fra._driver.core.connection.session:016x}"
    with pytest.raises(ValueError, match="are the bus's"):
        display._bus.invoke(subject, "odsbus.edit", TAG, {"stand": 2}, [], None)
    with pytest.raises(odsbus.RemoteError, match="takes only edits"):
        display._bus.invoke(subject, "edit", TAG, {"stand": 2}, [], None)
    assert flight.attributes == {"stand": 1}


class Later:
    def __await__(self):
        yield


@pytest.mark.parametrize("check", [lambda _: False, lambda _: Later(), lambda _: (yield)])
def test_an_on_edit_that_has_not_agreed_refuses(fra, display, check):
    flight = fra.create(TAG, {"stand": 1}, on_edit=check)
    with pytest.raises(odsbus.Refused, match="on_edit returned"):
        display.edit(TAG, {"stand": 2})
    assert flight.attributes == {"stand": 1}


def test_an_edit_of_an_own_object_inside_on_edit_fails_at_once(fra, display):
    fra.create(TAG, on_edit=lambda _: fra.edit(TAG, {}))
    with pytest.raises(odsbus.Refused, match="would wait for itself"):
        display.edit(TAG, {"stand": 2})


def test_a_group_s_object_cannot_have_an_on_edit_that_a_takeover_would_lose(fra):
    member = fra.standby("fdps", "FDS.>")
    wait_until(lambda: member.active)
    with pytest.raises(ValueError, match="to standby"):
        fra.create(TAG, on_edit=allow)


@pytest.mark.parametrize("options", [{"max_rate": 20}, {"where": {"stand": 1}}])
def test_a_watch_gets_the_revision_of_an_empty_update(fra, display, options):
    flight, watch = fra.create(TAG, {"stand": 1}), synced_watch(display, **options)
    flight.update()
    assert watch.get(PATIENCE_S) == Changed(TAG, {})
    assert watch.objects[TAG].revision == flight.revision
