"""Batches, removals and owners' reasons over the link."""

import random
import threading
from types import SimpleNamespace

import pytest

import odsbus
from odsbus._clock import boottime
from odsbus._protocol.values.copies import copied
from odsbus.daemons.link.sessions.watches import RemoteWatch
from odsbus.link._watch import Watch
from odsbus.transports.datalink.packing import Codecs
from odsbus.transports.datalink.terms import SessionTerms
from tests.link.rig import take
from tests.processes import PATIENCE_S, follow_until, read_until


class BothEnds:
    """The two ends of a watch. The test decides which update is written or arrives next."""

    def __init__(self, rules=(), **asked):
        self.queued, self.in_flight, self.terms = [], [], SessionTerms(list(rules))
        self.asked = {}
        core = SimpleNamespace(
            changed=threading.Condition(),
            watches={},
            new_id=lambda: "1",
            notify=lambda _, **fields: self.asked.update(fields),
            lease_s=1e6,
            problem="",
        )
        request = {"domain": "FRA", "tags": ">", "attributes": None, "max_age": None}
        self.client = Watch(core, request)
        self.client._handle_beat(boottime(), {"1": [0]})
        outbox = SimpleNamespace(add_later=self._add, cancel=self.queued.remove)
        channel = SimpleNamespace(outbox=outbox, beat_soon=lambda: None)
        source = SimpleNamespace(as_of=100)
        self.gateway = RemoteWatch(
            self.asked | asked, channel, lambda: self.terms, lambda _: source
        )
        self.gateway.handle(odsbus.Synced([]))

    def _add(self, label, write):
        priority = self.terms.priority(label.subject, label.priority)
        self.queued.append(SimpleNamespace(tag=label.note[2], priority=priority, write=write))
        return self.queued[-1]

    def batch(self, *events):
        for event in events:
            object.__setattr__(event, "more", event is not events[-1])
            self.gateway.handle(event)

    def write(self, index=0):
        if data := self.queued.pop(index).write():
            self.in_flight.append(Codecs().unpack(data))

    def arrive(self, index=0):
        self.client._handle(update := self.in_flight.pop(index))
        self.gateway.handle_arrival(update["tag"])
        return update

    def settle(self):
        while self.queued or self.in_flight:
            self.write() if self.queued else self.arrive()
        return list(iter(self.client._next, None))

    def shown(self):
        return {tag: one.attributes for tag, one in self.client.objects.items()}


@pytest.mark.parametrize("seed", range(30))
def test_no_order_of_sending_arriving_and_reading_shows_half_a_batch(seed):
    """Each batch moves amounts between objects, and creates and deletes some. The sum stays 0."""
    rng, ends, truth, told = random.Random(seed), BothEnds(), {}, {}

    def write(tag, amount):
        if tag not in truth:
            truth[tag] = {"n": amount}
            return odsbus.Created(tag, {"n": amount})
        truth[tag]["n"] += amount
        return odsbus.Changed(tag, {"n": truth[tag]["n"]})

    def change():
        one, other = rng.sample("ABCDEFGH", 2)
        if one in truth and rng.random() < 0.3:
            ends.batch(odsbus.Deleted(one), write(other, truth.pop(one)["n"]))
        elif one in truth and rng.random() < 0.3:
            had = truth[one].pop("note", None)
            note = {} if had else {"note": rng.randrange(1, 99)}
            truth[one] |= note
            ends.batch(odsbus.Changed(one, note, removed=["note"] if had else []))
        else:
            amount = rng.randrange(1, 1000)
            ends.batch(write(one, amount), write(other, -amount))

    def read(event):
        match event:
            case odsbus.Created() | odsbus.Live():
                told[event.tag] = copied(event.attributes)
            case odsbus.Changed():
                told[event.tag] |= event.attributes
                for name in event.removed:
                    del told[event.tag][name]
            case odsbus.Deleted():
                del told[event.tag]
        assert sum(one["n"] for one in ends.shown().values()) == 0
        assert event.more or told == ends.shown()

    for _ in range(400):
        choice = rng.random()
        if choice < 0.1:
            change()
        elif choice < 0.45 and ends.queued:
            ends.write(rng.randrange(len(ends.queued)))
        elif choice < 0.8 and ends.in_flight:
            ends.arrive(rng.randrange(len(ends.in_flight)))
        elif event := ends.client._next():
            read(event)
    while ends.queued or ends.in_flight:
        ends.write() if ends.queued else ends.arrive()
    while event := ends.client._next():
        read(event)
    assert told == ends.shown() == truth
    assert ends.gateway.lag(100) == [0]


def test_a_batch_counts_as_lag_until_its_last_update_has_arrived():
    ends = BothEnds()
    ends.batch(odsbus.Created("A", {}))
    ends.write()
    ends.gateway.source.as_of = 101
    ends.batch(odsbus.Changed("A", {"n": 1}), odsbus.Created("B", {}))
    ends.gateway.source.as_of = 105
    ends.write()
    assert [one["tag"] for one in ends.in_flight] == ["A"]  # B waits for the earlier update of A.
    ends.arrive()
    for step in ends.write, ends.arrive, ends.write, ends.arrive:
        assert ends.gateway.lag(105) == [4]
        step()
    assert ends.gateway.lag(105) == [0]


def test_a_batch_has_the_priority_of_its_most_urgent_object_unless_a_rule_gives_another():
    priorities = {"RWY": 9, "BULK": 1}
    ends = BothEnds({"match": f"ODS.FRA.create.{n}", "priority": p} for n, p in priorities.items())
    ends.batch(*(odsbus.Created(tag, {}) for tag in ("RWY", "FLIGHT", "BULK")))
    ends.write()
    assert {one.tag: one.priority for one in ends.queued} == {"FLIGHT": 9, "BULK": 1}


def test_a_released_client_is_sent_whole_objects_in_place_of_removals():
    ends = BothEnds(extended=None)
    ends.batch(odsbus.Created("A", {"kt": 1, "gust": 2}), odsbus.Created("B", {}))
    ends.settle()
    ends.batch(odsbus.Changed("A", {}, removed=["gust"]), odsbus.Changed("B", {"n": 1}))
    ends.write()
    assert ends.in_flight == [{"op": "object", "watch": "1", "tag": "A", "value": {"kt": 1}}]


def test_removals_reasons_and_writes_to_a_stale_object_cross_the_link(host, gateway):
    fra, session = host.connect().domain("FRA"), gateway.connect()
    wind = fra.create("WX", {"kt": 1, "gust": 2, "dir": 3}, stale="Meßgerät vereist")
    watch = session.watch("FRA")
    assert read_until(watch, odsbus.Synced)[0] == odsbus.Created("WX", wind.attributes, True)
    assert watch.objects["WX"].reason == "Meßgerät vereist"
    for deed, event, reason in (
        (lambda: wind.mark_stale("iced"), odsbus.Stale("WX", "iced"), "iced"),
        (
            lambda: wind.update({"kt": 0}, remove=["dir"], stale=True),
            odsbus.Changed("WX", {"kt": 0}, removed=["dir"]),
            "iced",
        ),
        (lambda: wind.set("kt", 5), odsbus.Live("WX", {"kt": 5, "gust": 2}), None),
        (lambda: wind.update(remove=["gust"]), odsbus.Changed("WX", {}, removed=["gust"]), None),
        (lambda: wind.mark_stale("before"), odsbus.Stale("WX", "before"), "before"),
    ):
        deed()
        assert watch.get(PATIENCE_S) == event
        state = watch.objects["WX"]
        assert (state.attributes, state.reason) == (wind.attributes, reason)
    gateway.process.kill()
    wind.mark_stale("meanwhile")
    gateway.start()
    follow_until(watch, lambda: watch.objects["WX"].reason == "meanwhile")


def test_a_batch_waits_whole_for_the_link_that_one_of_its_objects_needs(host, gateway):
    fra, session = host.connect().domain("FRA"), gateway.connect()
    flights = fra.create_all({f"F{n}": {"runway": "25C"} for n in range(300)})
    other, watch = fra.create("OTHER"), session.watch("FRA", max_age=60)
    read_until(watch, odsbus.Synced)
    session.configure([{"match": "ODS.FRA.create.F7", "links": ["satcom"]}])  # Which is not up.
    with fra.batch() as batch:
        for flight in flights.values():
            batch.update(flight, {"runway": "07C"})
    other.set("n", 1)
    assert watch.get(PATIENCE_S) == odsbus.Changed("OTHER", {"n": 1})
    session.configure([])
    first = watch.get(PATIENCE_S)
    runways = {one.attributes["runway"] for tag, one in watch.objects.items() if tag != "OTHER"}
    assert runways == {"07C"}
    assert [one.more for one in [first, *take(watch, 299)]] == [True] * 299 + [False]
