"""The daemon holds to its allow rules without the library's help."""

import os
import socket
from types import SimpleNamespace

import pytest

import odsbus
from odsbus._client.core.calls.caller import method_context
from odsbus._protocol import frames, kinds, record_contexts
from odsbus._protocol.channel_specs import watch_spec
from odsbus._protocol.records import Batch, claim_context
from odsbus._protocol.session_number import session_of
from tests.daemon.rules import (
    ALL,
    change_rules,
    values,
)
from tests.processes import PATIENCE_S, follow_until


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
