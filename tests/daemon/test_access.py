"""Allow rules, at every way into the bus. `guarded` has rules, and its peer `free` has none."""

import os
import queue
import re
import socket
import tempfile
from contextlib import contextmanager
from types import SimpleNamespace

import anyio
import pytest

import odsbus
from odsbus._client.calls import method_context
from odsbus._client.specs import watch_spec
from odsbus._codec import contexts, frames, kinds
from odsbus._codec.records import Batch, claim_context
from odsbus._session import session_of
from odsbus.daemons.host.access import Grant, Rule, needs_to_open
from tests.daemon.rules import allow, hang_up, reload
from tests.processes import PATIENCE_S, Site, follow_until, read_until, wait_until

FLIGHTS = "ODS.FRA.create.FDS.>"
USUAL = {
    "publish": ["WX.*.wind", "ILS.25C", FLIGHTS],
    "subscribe": ["WX.>", "_ODS.>", FLIGHTS],
    "serve": ["ILS.25C"],
    "names": ["fdps", "taxi-*"],
}
ALL = {"publish": [">"], "subscribe": [">", "_ODS.>"], "serve": [">"], "names": ["*"]}


@pytest.fixture(scope="module")
def both():
    with tempfile.TemporaryDirectory(prefix="odsbus-test-") as folder:
        site = Site(folder)
        try:
            site.use_key()
            daemons = site.daemon("guarded").configure(allow()), site.daemon("free")
            yield site, *site.start(*daemons)
        finally:
            site.close()


@pytest.fixture
def guarded(both):
    site, daemon, _ = both
    reload(daemon, allow(**USUAL))
    yield daemon
    while site.buses:
        site.buses.pop()._link.close(timeout=0)


@pytest.fixture
def free(both, guarded):
    return both[2].connect()


@contextmanager
def refused(words):
    with pytest.raises(odsbus.Refused, match=f"no rule lets .*{re.escape(words)}"):
        yield


def change_rules(daemon, bus, **terms):
    """Returns once that client knows of them."""
    reload(daemon, allow(**terms))
    bus.status()


def values(subscription, count):
    return [subscription.get(PATIENCE_S).value for _ in range(count)]


def test_every_way_to_publish_is_refused_at_the_call_and_sends_nothing(guarded, free):
    bus, heard, calls = guarded.connect("fdps"), free.subscribe(">"), []
    free.serve(">", SimpleNamespace(reset=lambda: calls.append(odsbus.current_call().subject)))
    advisories = bus.subscribe("_ODS.access.refused")

    def transaction(subject):
        with bus.transaction() as tx:
            tx.publish("WX.EDDF.wind", "part of it")
            tx.publish(subject, 1)

    ways = [
        lambda subject: bus.publish(subject, 1),
        lambda subject: bus.publish(subject, 1, certified=True),
        transaction,
        lambda subject: bus.invoke(subject, "reset"),
        lambda subject: bus.invoke_all(subject, "reset"),
        lambda subject: bus.invoke_oneway(subject, "reset"),
        lambda subject: bus.invoke_oneway(subject, "reset", certified=True),
        lambda subject: bus.certify(subject, ["engine"]),
    ]
    for number, way in enumerate(ways):
        with refused(f"publish on RWY.{number}"):
            way(f"RWY.{number}")
        advisory = advisories.get(PATIENCE_S).value
        assert advisory == {
            "text": f"no rule lets fdps (uid {os.geteuid()}) publish on RWY.{number}",
            "client": "fdps",
            "user": os.geteuid(),
            "action": "publish",
            "subject": f"RWY.{number}",
        }
    bus.publish("WX.EDDF.wind", "plain")
    bus.publish("WX.EDDF.wind", "certified", certified=True)
    assert values(heard, 2) == ["plain", "certified"]
    bus.invoke("ILS.25C", "reset")
    assert calls == ["ILS.25C"]


def test_a_refused_command_exits_with_the_reason_and_the_daemon_logs_it(guarded):
    command = guarded.command("pub", "RWY.typed", "closed")
    assert command.wait() == 1
    assert re.fullmatch(r"Error: no rule lets \S+ publish on RWY.typed\n", command.stderr)
    wait_until(lambda: "publish on RWY.typed" in guarded.process.stderr)


def test_objects_are_named_by_the_subject_of_their_creation(guarded, free):
    bus, watch = guarded.connect(), free.domain("FRA").watch("*.named")
    read_until(watch, odsbus.Synced)
    fra = bus.domain("FRA")
    with refused("publish on ODS.FRA.create.RWY.named"):
        fra.create("RWY.named")
    with refused("publish on ODS.MUC.create.FDS.named"):
        bus.domain("MUC").create("FDS.named")
    with refused("publish on ODS.FRA.create.>"):
        fra.purge(">")
    with refused("subscribe to ODS.FRA.create.*.named"):
        fra.watch("*.named")
    shown = fra.watch("FDS.named")
    fra.purge("FDS.*")
    flight = fra.create("FDS.named", {"n": 0})
    flight.set("n", 1)
    flight.delete()
    assert [one.kind for one in read_until(watch, odsbus.Deleted)] == [
        "created",
        "changed",
        "deleted",
    ]
    assert read_until(shown, odsbus.Deleted)[-1].tag == "FDS.named"


def test_a_registration_must_lie_wholly_within_one_rule(guarded):
    bus, servant = guarded.connect(), SimpleNamespace(mode=lambda: "CAT3")
    for pattern in (">", "*.EDDF.wind", "WX", "ODS.FRA.modify.FDS.>"):
        with refused(f"subscribe to {pattern}"):
            bus.subscribe(pattern)
    with refused("serve ILS.*"):
        bus.serve(["ILS.25C", "ILS.*"], servant)
    with refused("publish on WX.*.>"):
        bus.certify("WX.*.>", ["engine"])
    bus.subscribe("WX.*.>")
    bus.serve("ILS.25C", servant)
    assert bus.invoke("ILS.25C", "mode") == "CAT3"


def test_a_display_that_may_only_watch_can_confirm(guarded, free):
    reload(guarded, allow(subscribe=[FLIGHTS], names=["taxi"]))
    flight = free.domain("FRA").create("FDS.confirmed")
    watch = (
        guarded.connect("taxi")
        .domain("FRA")
        .watch("FDS.confirmed", callback=lambda event: event.kind == "changed" and event.confirm())
    )
    wait_until(lambda: watch.synced)
    flight.update({"owner": "taxi"}, confirm=["taxi"], timeout=PATIENCE_S)
    assert watch.objects["FDS.confirmed"].attributes == {"owner": "taxi"}


def test_names_of_clients_listeners_and_groups_need_a_rule(guarded):
    with refused("use the name 'tower'"):
        guarded.connect("tower", timeout=None)
    bus = guarded.connect("taxi-east")
    with refused("use the name 'engine'"):
        bus.subscribe("WX.>", durable="engine")
    with refused("use the name 'engine'"):
        bus.serve("ILS.25C", SimpleNamespace(), durable="engine")
    with refused("use the name 'engine'"):
        bus.domain("FRA").standby("engine", "FDS.member.>")
    with refused("use the name 'engine'"):
        bus._request("ack", ranges=[["engine", 1, 0, 100]])
    member = bus.domain("FRA").standby("fdps", "FDS.member.>")
    assert read_until(member, odsbus.Active)[-1].objects == {}
    change_rules(guarded, bus, **USUAL | {"publish": []})
    with refused("publish on ODS.FRA.create.FDS.other"):
        bus.domain("FRA").standby("fdps", "FDS.other")


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_the_async_client_is_refused_alike(guarded, backend):
    async def main():
        with refused("use the name 'tower'"):
            async with odsbus.open_bus("tower", socket=guarded.socket, timeout=None):
                pass
        async with odsbus.open_bus(socket=guarded.socket) as bus:
            with refused("publish on RWY"):
                await bus.publish("RWY", 1)
            with refused("subscribe to RWY"):
                await bus.subscribe("RWY")

    anyio.run(main, backend=backend)


def test_administration_and_inspection_need_their_own_rules(guarded):
    bus = guarded.connect()
    changes = ("forget", "forget_host", "retire", "discard", "not yet invented")
    for op in ("saved", "survey", "verify"):
        with refused(f"ask for '{op}', which needs inspect = true"):
            bus._request(op)
    assert bus.status()["host"] == "guarded"
    change_rules(guarded, bus, inspect=True)
    assert bus._request("verify")["problems"] == []
    for op in changes:
        with refused(f"ask for '{op}', which needs admin = true"):
            bus._request(op, name="nobody", sequence=1)
    change_rules(guarded, bus, admin=True)
    assert bus._request("forget", name="nobody") is False
    assert "nobody" not in bus._request("saved")


def test_only_relay_allows_a_circuit():
    (need,) = needs_to_open({"kind": "circuit", "pattern": "apron"})
    everything = {key: tuple(patterns) for key, patterns in ALL.items()}
    assert not Grant([Rule(**everything, admin=True)]).meets(need)
    assert Grant([Rule(relay=True)]).meets(need)


def test_a_listener_never_gets_a_backlog_that_it_may_not_read(guarded, free, both):
    free.certify("RWY.owed", ["taxi-owed"])
    free.publish("RWY.owed", "secret", certified=True)
    with refused("subscribe to RWY.owed, on which taxi-owed is owed a message"):
        guarded.connect().subscribe("WX.owed", durable="taxi-owed").get(PATIENCE_S)
    wait_until(lambda: not any(one.connected for one in free.listeners()))
    assert free.subscribe("RWY.owed", durable="taxi-owed").get(PATIENCE_S).value == "secret"


def test_a_reload_ends_what_is_open_and_a_display_is_told(guarded, free):
    reload(guarded, allow(**ALL))
    free.domain("FRA").create("RWY.25C", {"open": True})
    bus, shown = guarded.connect(), queue.Queue()
    kept, lost, advisories = map(bus.subscribe, ("WX.kept", "RWY.lost", "_ODS.config.>"))
    watch = bus.domain("FRA").watch("RWY.25C", callback=shown.put)
    bus.serve("RWY.lights", SimpleNamespace(on=lambda: True))
    assert [shown.get(timeout=PATIENCE_S).kind for _ in range(2)] == ["created", "synced"]
    change_rules(guarded, bus, **USUAL)
    assert advisories.get(PATIENCE_S).subject == "_ODS.config.reloaded"
    assert [shown.get(timeout=PATIENCE_S).kind for _ in range(2)] == ["gap", "stale"]
    assert watch.objects["RWY.25C"].stale and not watch.synced
    free.publish("RWY.lost", 1)
    free.publish("WX.kept", 2)
    assert values(kept, 1) == [2]
    assert "subscribe to RWY.lost" in lost.get(PATIENCE_S).reason
    with refused("subscribe to RWY.lost"):
        lost.get(PATIENCE_S)

    def is_unserved():
        try:
            assert not free.invoke_all("RWY.lights", "on", timeout=PATIENCE_S).values
        except odsbus.NoServant:
            return True

    wait_until(is_unserved)


def test_a_reload_stops_a_publisher_and_turns_its_objects_stale(guarded, free):
    reload(guarded, allow(**ALL))
    bus, watch = guarded.connect(), free.domain("FRA").watch("*.barred")
    lost, kept = (bus.domain("FRA").create(tag, {"n": 0}) for tag in ("RWY.barred", "FDS.barred"))
    bus.publish("RWY.state", 0)
    bus.flush(PATIENCE_S)
    change_rules(guarded, bus, **USUAL)
    assert read_until(watch, odsbus.Stale)[-1] == odsbus.Stale("RWY.barred", "owner gone")
    with refused("publish on RWY.state"):
        bus.publish("RWY.state", 1)
    bus.flush(PATIENCE_S)
    with refused("publish on ODS.FRA.create.RWY.barred"):
        lost.set("n", 1)
    kept.set("n", 1)
    assert read_until(watch, odsbus.Changed)[-1].tag == "FDS.barred"
    late = bus.domain("FRA")
    change_rules(guarded, bus, **ALL)
    assert late.watch("RWY.barred").get(PATIENCE_S) == odsbus.Created("RWY.barred", {"n": 0}, True)
    late.create("RWY.barred", {"n": 2})
    assert read_until(watch, odsbus.Live)[-1].attributes == {"n": 2}


def test_an_active_member_that_loses_its_group_stands_by_and_leaves_nothing_live(guarded, free):
    bus, watch = guarded.connect(), free.domain("FRA").watch("FDS.grouped")
    member = bus.domain("FRA").standby("taxi-group", "FDS.grouped")
    read_until(member, odsbus.Active)
    bus.domain("FRA").create("FDS.grouped")
    change_rules(guarded, bus, **USUAL | {"names": []})
    assert "use the name 'taxi-group'" in member.get(PATIENCE_S).reason
    assert not member.active
    assert read_until(watch, odsbus.Stale)[-1].tag == "FDS.grouped"


def test_a_client_that_loses_its_name_is_refused_until_the_rule_is_back(guarded, free):
    bus, watch = guarded.connect("fdps"), free.domain("FRA").watch("FDS.back")
    flight, messages = bus.domain("FRA").create("FDS.back", {"n": 0}), bus.subscribe("WX.back")
    reload(guarded, allow(**USUAL | {"names": []}))
    read_until(watch, odsbus.Stale)
    assert messages.get(PATIENCE_S).kind == "gap"
    for call in (lambda: flight.set("n", 1), lambda: bus.publish("WX.a.wind", 1), bus.flush):
        with refused("use the name 'fdps'"):
            call()
    reload(guarded, allow(**USUAL))
    assert read_until(watch, odsbus.Live)[-1].attributes == {"n": 0}
    free.publish("WX.back", 1)
    assert values(messages, 1) == [1]


def test_saved_registrations_are_resumed_all_or_none_and_outlast_a_mistaken_rule(guarded):
    with guarded.connect("taxi-saved") as bus:
        bus.subscribe("_ODS.host.>"), bus.subscribe("WX.saved")
        change_rules(guarded, bus, **USUAL | {"subscribe": ["_ODS.>"]})
    bus = guarded.connect("taxi-saved")
    with refused("subscribe to WX.saved, which is saved"):
        bus.resume()
    change_rules(guarded, bus, **USUAL)
    assert [one.pattern for one in bus.resume()] == ["_ODS.host.>", "WX.saved"]


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        (allow(publsh=[">"]), "allow[1].publsh: unknown key: did you mean publish?"),
        (allow(**ALL)[:-5], "at end of document"),
        ("", "no rule is left"),
    ],
    ids=["misspelt", "cut short", "empty"],
)
def test_a_bad_file_keeps_the_old_rules_and_is_a_trouble_until_it_is_mended(guarded, tables, words):
    bus = guarded.connect()
    advisories = bus.subscribe("_ODS.config.>")
    hang_up(guarded.configure(tables), "The old rules stay in use")
    assert advisories.get(PATIENCE_S).subject == "_ODS.config.failed"
    assert any(words in trouble for trouble in bus.status()["troubles"])
    with refused("subscribe to RWY"):
        bus.subscribe("RWY")
    reload(guarded, "lease_s = 5\n" + allow(**USUAL))
    assert advisories.get(PATIENCE_S).value["restart"] == ["limits.lease_s"]
    assert not any(words in trouble for trouble in bus.status()["troubles"])


def test_a_flood_of_refusals_gives_few_advisories(guarded):
    bus = guarded.connect()
    advisories = bus.subscribe("_ODS.>")
    for _ in range(500):
        with refused("subscribe to RWY.flood"):
            bus.subscribe("RWY.flood")
    reload(guarded, allow(**USUAL))
    subjects = []
    while "_ODS.config.reloaded" not in subjects:
        subjects.append(advisories.get(PATIENCE_S).subject)
    assert 1 <= subjects.count("_ODS.access.refused") < 10


# The daemon holds to its rules without the library's help.


class Raw:
    def __init__(self, daemon, **changes):
        secret = os.urandom(16)
        hello = {"version": 1, "name": "fdps", "named": True, "pid": 0, "secret": secret}
        hello |= {"session": session_of(secret), "returning": False, "restoring": False}
        self._framer, self._said = frames.Framer(), []
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(PATIENCE_S)
        self.socket.connect(daemon.socket)
        self.socket.sendall(frames.control("hello", **hello | changes))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def send(self, kind, subject, value=None, extras=b""):
        batch = Batch()
        batch.add(kind, subject, value, extras)
        self.socket.sendall(frames.frame(frames.DATA, batch.take()))

    def until(self, op):
        while not self._said or self._said[0]["op"] != op:
            if self._said:
                del self._said[0]
            else:
                data = self.socket.recv(65536)
                assert data, f"the daemon hung up before {op}"
                bodies = [body for kind, body in self._framer.feed(data) if kind == frames.CONTROL]
                self._said = [frames.read_control(body) for body in bodies]
        return self._said.pop(0)


def test_what_no_library_has_checked_is_dropped_by_the_daemon(guarded, free):
    heard, calls = free.subscribe(">"), []
    free.serve(">", SimpleNamespace(reset=lambda: calls.append(1), count=lambda: len(calls)))
    with Raw(guarded) as raw:
        raw.send(kinds.MESSAGE, b"RWY.raw", 1)
        raw.send(kinds.ONEWAY, b"RWY.raw", [], method_context("reset"))
        raw.send(kinds.PURGE, b"", ">")
        for subject in ("RWY.raw", "RWY.raw", "ODS.*.create.>"):
            assert raw.until("dropped")["error"].endswith(f"publish on {subject}")
        raw.send(kinds.MESSAGE, b"WX.raw.wind", 2)
        assert values(heard, 1) == [2]
    assert free.invoke("a", "count") == 0


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ((kinds.SET, b"RWY.FRA.modify.FDS.raw.n", 1), "not its object's"),
        ((kinds.SET, b"ODS.FRA.lights.FDS.raw.n", 1), "not its object's"),
        ((kinds.MESSAGE, b"WX.a.wind", 1, contexts.receipt_context(1, 9, False)), "only a ledger"),
    ],
)
def test_a_permitted_record_cannot_pose_as_another(guarded, record, words):
    with Raw(guarded) as raw:
        raw.send(kinds.CREATE, b"ODS.FRA.create.FDS.raw", {})
        raw.send(*record)
        assert words in raw.until("goodbye")["reason"]


@pytest.mark.parametrize("way", ["watch", "restore"])
def test_a_claim_of_the_last_epoch_does_not_stop_the_bus(guarded, free, way):
    tag, claim = f"FDS.epoch.{way}", kinds.Claim(2**62 - 1, host=1)
    flight = free.domain("FRA").create(tag, {"n": 0})
    with Raw(guarded) as raw:
        raw.until("welcome")
        if way == "watch":
            spec = watch_spec("FRA", tag, None, None, None)
            raw.socket.sendall(
                frames.control("open", channel=1, spec=spec, seeded=True, late=False, replaces=0)
                + frames.control("seed", channel=1, tags=[tag], claims=claim.pack(), last=True)
            )
            raw.until("reply")
        else:
            raw.send(kinds.STATE, b"ODS.FRA.create.FDS.other", {}, claim_context(claim))
            assert raw.until("reclaimed")["new"] < 2**60
        watch = guarded.connect().domain("FRA").watch(tag)
        flight.set("n", 1)
        follow_until(watch, lambda: watch.objects.get(tag) == odsbus.ObjectState({"n": 1}, False))
        guarded.connect().domain("FRA").create(tag, {"n": 2})
        follow_until(watch, lambda: watch.objects[tag] == odsbus.ObjectState({"n": 2}, False))


def test_a_client_cannot_take_anothers_session_or_an_unlisted_name(guarded):
    bus = guarded.connect()
    messages = bus.subscribe("WX.session.wind")
    with Raw(guarded, session=bus._link.core.session) as raw:
        assert "proves its session" in raw.until("goodbye")["reason"]
    with Raw(guarded, name="tower", named=False) as raw:
        assert "use the name 'tower'" in raw.until("goodbye")["reason"]
    bus.publish("WX.session.wind", "no gap")
    assert values(messages, 1) == ["no gap"]


def test_only_a_client_that_may_serve_the_subject_can_answer_a_call(guarded, free):
    free.serve("RWY.asked", SimpleNamespace(state=lambda: "open"), reply="never")
    heard = free.subscribe("WX.after.wind")
    replies = free.invoke_each("RWY.asked", "state", expect=["fdps"], timeout=PATIENCE_S)
    answer = contexts.answer_context(replies._poll.question, False)
    with Raw(guarded) as raw:
        raw.send(kinds.REPLY, b"RWY.asked", "closed", answer)
        assert raw.until("dropped")["error"].endswith("serve RWY.asked")
        raw.send(kinds.REPLY, b"ILS.25C", "closed", answer)
        raw.send(kinds.MESSAGE, b"WX.after.wind", 1)
        assert values(heard, 1) == [1]
        assert replies.missing == ["fdps"]
        change_rules(guarded, free, **ALL)
        raw.send(kinds.REPLY, b"RWY.asked", "permitted", answer)
        assert next(iter(replies)).value == "permitted"


def test_a_daemon_that_returns_with_narrower_rules_deletes_nothing_and_hides_nothing(site):
    site.use_key()
    guarded, free = site.start(site.daemon("a").configure(allow(**ALL)), site.daemon("b"))
    bus, observer = guarded.connect(), free.connect()
    watch, messages = observer.domain("FRA").watch(), bus.subscribe("RWY.state")
    lost, kept = bus.domain("FRA").create("RWY.25C"), bus.domain("FRA").create("FDS.1")
    bus.flush(PATIENCE_S)
    guarded.stop()
    assert messages.get(PATIENCE_S).kind == "gap"
    bus.publish("RWY.state", "buffered while the daemon was away")
    guarded.configure(allow(**USUAL)).start()
    with refused("publish on RWY.state"):
        bus.flush(PATIENCE_S)
    with refused("publish on ODS.FRA.create.RWY.25C"):
        lost.set("n", 1)
    with refused("subscribe to RWY.state"):
        read_until(messages, odsbus.Message)
    read_until(watch, odsbus.Live)
    kept.set("n", 1)
    bus.flush(PATIENCE_S)
    read_until(observer.domain("FRA").watch("*.*"), odsbus.Synced)
    observer.domain("FRA").create("last")
    wait_until(lambda: getattr(watch.get(PATIENCE_S), "tag", "") == "last")
    assert (watch.objects["RWY.25C"].stale, watch.objects["FDS.1"].stale) == (True, False)
