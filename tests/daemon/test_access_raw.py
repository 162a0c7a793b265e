"""The daemon holds to its allow rules without the library's help."""

import contextlib
import os
import socket
from types import SimpleNamespace

import pytest

import odsbus
from odsbus._client.core.calls.caller import method_context
from odsbus._protocol import frames, kinds, record_contexts
from odsbus._protocol.channel_specs import watch_spec
from odsbus._protocol.losses import subjects_context
from odsbus._protocol.records import Batch, claim_context, context
from odsbus._protocol.session_number import default_name, session_of
from tests.daemon.rules import (
    ALL,
    USUAL,
    change_rules,
    values,
)
from tests.processes import PATIENCE_S, follow_until, read_until


class Raw:
    def __init__(self, daemon, program=None, **changes):
        """With `program`, it gives a default name that starts with it."""
        secret = os.urandom(16)
        self.session = session_of(secret)
        if program:
            changes = {"name": default_name(program, 1234, self.session), "named": False} | changes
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

    def request(self, op, **fields):
        self.socket.sendall(frames.control(op, id=1, **fields))
        return self.until("reply")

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
        (
            (kinds.MESSAGE, b"WX.a.wind", 1, record_contexts.receipt_context(1, 9, False)),
            "only a ledger",
        ),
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
    with Raw(guarded, session=bus._driver.core.connection.session) as raw:
        assert "proves its session" in raw.until("goodbye")["reason"]
    with Raw(guarded, name="tower", named=False) as raw:
        assert "use the name 'tower'" in raw.until("goodbye")["reason"]
    bus.publish("WX.session.wind", "no gap")
    assert values(messages, 1) == ["no gap"]


def test_only_a_client_that_may_serve_the_subject_can_answer_a_call(guarded, free):
    free.serve("RWY.asked", SimpleNamespace(state=lambda: "open"), reply="never")
    heard = free.subscribe("WX.after.wind")
    replies = free.invoke_each("RWY.asked", "state", expect=["fdps"], timeout=PATIENCE_S)
    answer = record_contexts.reply_context(replies._pending_call.request, False)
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


def gaps_before_a_message(publisher, subscriptions):
    """The reasons of each one's gaps. A pattern's wildcards stand for `end` in that message."""
    for one in subscriptions:
        publisher.publish(one.pattern.replace("*", "end").replace(">", "end"), "end")
    reasons = [[] for _ in subscriptions]
    for one, found in zip(subscriptions, reasons, strict=True):
        while getattr(event := one.get(PATIENCE_S), "value", None) != "end":
            found += [event.reason] if isinstance(event, odsbus.Gap) else []
    return reasons


@pytest.mark.parametrize("way", ["report", "hang up"])
def test_a_loss_reaches_just_the_subscribers_of_what_its_client_may_publish(guarded, free, way):
    near = guarded.connect()
    told = [free.subscribe(one) for one in (">", "*.EDDF.*", "ILS.25C")] + [near.subscribe("WX.>")]
    spared = [free.subscribe("RWY.>"), free.subscribe("ODS.FRA.>"), near.subscribe("WX.*.qnh")]
    with Raw(guarded, says_bye=way == "hang up") as raw:
        raw.until("welcome")
        if way == "report":
            raw.send(kinds.LOSS, b"", "the runway is closed", subjects_context([b">"]))
        else:
            raw.send(kinds.MESSAGE, b"WX.EDDF.wind", 1)
    for one in told:
        assert read_until(one, odsbus.Gap)[-1].reason.startswith("fdps ")
    assert gaps_before_a_message(free, spared) == [[], [], []]


def test_a_loss_on_one_subject_reaches_just_its_subscribers_if_the_rules_allow(guarded, free):
    told, spared = free.subscribe("WX.*.wind"), [free.subscribe("ILS.>"), free.subscribe("RWY.>")]
    with Raw(guarded) as raw:
        raw.until("welcome")
        raw.send(kinds.LOSS, b"RWY.25C", "")
        raw.send(kinds.LOSS, b"WX.EDDF.wind", "the runway is closed")
        assert told.get(PATIENCE_S).reason == "fdps may have lost messages on WX.EDDF.wind"
    assert gaps_before_a_message(free, spared) == [[], []]


def test_a_client_that_may_publish_only_objects_gives_nobody_a_gap(guarded, free):
    change_rules(guarded, free, **USUAL | {"publish": ["ODS.FRA.create.>"]})
    everything, created = free.subscribe("*"), free.subscribe(">")
    with Raw(guarded) as raw:
        raw.until("welcome")
        raw.send(kinds.LOSS, b"", "lost")
        raw.send(kinds.CREATE, b"ODS.FRA.create.FDS.lossless", {})
        assert created.get(PATIENCE_S).subject == "ODS.FRA.create.FDS.lossless"
    assert gaps_before_a_message(free, [everything]) == [[]]


def test_no_context_that_is_cut_short_gives_other_subjects_a_gap(guarded, free):
    free.serve("ILS.25C", SimpleNamespace())
    free.domain("FRA").watch("FDS.cut", max_age=None)
    spared, heard = free.subscribe("RWY.>"), free.subscribe("WX.cut.wind")
    records = [
        (kinds.MESSAGE, b"ILS.25C", 1),
        (kinds.SET, b"ODS.FRA.modify.FDS.cut.n", 1),
        (kinds.UPDATE, b"ODS.FRA.modify.FDS.cut.special", {"n": 1}),
        *((kind, b"ILS.25C", []) for kind in (kinds.ONEWAY, kinds.CALL, kinds.CANCEL, kinds.REPLY)),
    ]
    for record in records:
        for number in range(1, kinds.SUBJECTS_CONTEXT + 1):
            with Raw(guarded) as raw, contextlib.suppress(AssertionError, OSError):
                raw.until("welcome")
                raw.send(kinds.CREATE, b"ODS.FRA.create.FDS.cut", {})
                request = record_contexts.RequestHeader(raw.session, 1, 5.0, 0)
                usual = request.context() + record_contexts.reply_context(request, False)
                is_two_way = record[0] > kinds.ONEWAY
                raw.send(*record, context(number, b"\xff") + usual * is_two_way)
                raw.send(kinds.FLUSH, kinds.TAKEN_ONLY, 2)
                raw.until("reply")  # Or the daemon has hung up.
    guarded.connect().publish("WX.cut.wind", 1)
    read_until(heard, odsbus.Message)
    assert gaps_before_a_message(free, [spared]) == [[]]


@pytest.mark.parametrize("program", ["fdps", "taxi", "uid60001:fdps"])
def test_a_default_name_starts_with_the_user_that_the_kernel_gives(guarded, free, program):
    heard, watch = free.subscribe("WX.name.wind"), free.domain("FRA").watch("FDS.name")
    with Raw(guarded, program) as raw:
        name = raw.until("welcome")["name"]
        assert name == f"uid{os.geteuid()}:{default_name(program, 1234, raw.session)}"
        batch = Batch()
        batch.add(kinds.MESSAGE, b"WX.name.wind", 1, b"", b"fdps")
        posing = claim_context(kinds.Claim(owner="fdps"))
        batch.add(kinds.CREATE, b"ODS.FRA.create.FDS.name", {"by": program}, posing, b"fdps")
        raw.socket.sendall(frames.frame(frames.DATA, batch.take()))
        assert heard.get(PATIENCE_S).publisher == name
        shown = watch.objects
        follow_until(watch, lambda: shown and shown["FDS.name"].attributes == {"by": program})
        assert shown["FDS.name"].owner == name


def test_no_rule_gives_a_name_that_starts_like_a_users(guarded, free):
    change_rules(guarded, free, **ALL)
    for named in True, False:
        with Raw(guarded, name="uid60001:fdps", named=named) as raw:
            assert "use the name 'uid60001:fdps'" in raw.until("goodbye")["reason"]


def test_certify_takes_no_name_beyond_the_rules(guarded):
    with Raw(guarded) as raw:
        reply = raw.request("certify", pattern="ILS.25C", listeners=["taxi-raw", "stranger"])
        assert "certify for 'stranger'" in reply["error"]
        names = [one["name"] for one in raw.request("ledger")["value"]["listeners"]]
        assert not {"taxi-raw", "stranger"} & set(names)
