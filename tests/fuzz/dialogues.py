"""Pairs of programs that between them use all of the protocol.

A seed is what one of a pair says, recorded. A target plays it, changed, to the other. Each program
is a generator, which yields to let the other take a step.
"""

import contextlib

import odsbus
from odsbus._client.core import waiting_steps
from odsbus._client.core.certified.commits import CommitBatch
from odsbus._errors import DecodeError
from odsbus._protocol.channel_specs import servant_spec
from odsbus._protocol.session_number import session_of
from odsbus.daemons.host.settings import Settings
from tests.fuzz.script import Sleeps
from tests.simulation.hosts import DOMAIN, Client, HostNode

ACT = b"a"  # The verb on which the real program takes its next step.
_STEPS = 6
_STEP_S = 0.02


def _owner(me):
    first, second = me.create("LH1", {"CTD": 1, "route": ["MARUN"]}), me.create("LH2", {})
    yield
    first.set("CTD", 2)
    second.update({"gate": "A4", "speed": 0.5})
    me.start(me.core.calls.update(first, {"CTD": 3}, ["display"], 1))
    yield
    second.mark_stale()
    me.create("LH3", {"CTD": 4})
    yield
    me.core.ownership.delete(first)
    me.core.purge(f"{DOMAIN}.>".encode())


def _display(me):
    me.watch(me.take)
    me.watch(me.take, "LH1", ["CTD"], max_rate=100)
    yield
    me.create("LH3", {"CTD": 0})
    yield
    me.core.channels.reopen(next(iter(me.handlers)), late=True)
    yield
    me.subscribe(me.take, "ODS.>")


def _caller(me):
    me.subscribe(me.take, "WX.*")
    yield
    me.start(me.core.calls.invoke("ILS", "tune", [110.7], 1))
    me.core.calls.invoke_oneway("ILS", "reset", [])
    yield
    me.start(me.core.calls.invoke_all("ILS", "state", [], None, 1))
    yield
    for op in ("status", "saved", "resume"):
        me.ask(op)
    me.ask("survey", topic="load")
    me.ask("survey", topic="subject", subject="WX.wind", listen_s=0.0)
    yield
    me.ask("forget", name="servant")
    me.ask("forget_host", name="host2")


def _servant(me):
    inbox = me.serve(lambda call, *arguments: me.take(call) or list(arguments), ["ILS"])
    yield
    me.core.outbox.publish("WX.wind", {"knots": 12}, {"trace": 1})
    me.start(waiting_steps.flush(me.core, 1))
    yield
    yield
    me.close(inbox)


def _clerk(me):
    def commit(number):
        batch = CommitBatch().publish("WF.plan", number, None, str(number), 60)
        me.start(me.core.commits.commit(batch.publish("WF.note", "a", None, None, None), 1))

    me.start(me.core.commits.certify("WF.>", ["audit"], 1))
    commit(1)
    yield
    commit(2)
    yield
    me.start(me.core.commits.drain(1))
    me.ask("ledger")
    me.ask("verify")
    yield
    yield
    me.ask("discard", sequence=1)
    me.ask("retire", name="audit")


def _listener(me):
    inbox = me.subscribe(me.take, "WF.>", "audit")
    yield
    yield
    yield
    me.close(inbox)


def _active(me):
    me.join(me.take, "fdps", "*")
    yield
    owned = me.create("LH1", {"CTD": 1})
    yield
    yield
    owned.set("CTD", 2)


def _successor(me):
    yield
    me.join(me.take, "fdps", "*", weight=1)


def _returner(me):
    me.watch(me.take, "LH2")
    me.create("LH1", {"remark": "enough for an answer to be packed " * 62})
    me.create("LH2", {}).mark_stale()
    yield
    me.publish("WX.wind", 1)
    me._hang_up()


def _latecomer(me):
    me.subscribe(me.take, "WX.*")
    yield
    me.watch(me.take)
    yield
    me.create("LH2", {"CTD": 1})


def _dispatcher(me):
    me.start(me.core.commits.certify("WF.>", ["worker"], 1))
    batch = CommitBatch().invoke("WF.push", "start", [1], "a", None)
    me.start(me.core.commits.commit(batch.invoke("WF.push", "stop", [], None, 60), 1))
    yield
    yield
    yield
    me.run(me.core.calls.invoke("WF.push", "fail", [], 1))


def _worker(me):
    def work(invocation):
        me.take(invocation)
        if not isinstance(invocation, odsbus.Gap):
            invocation.finish(None, KeyError("A4") if invocation.call.method == "fail" else None)

    yield
    me._open(servant_spec(["WF.>"], durable="worker"), work)


_PAIRS = [
    (_owner, _display),
    (_caller, _servant),
    (_clerk, _listener),
    (_active, _successor),
    (_returner, _latecomer),
    (_dispatcher, _worker),
]
SCENES = range(2 * len(_PAIRS))


def _identity(name):
    """The same in a recording and a replay, and good for a daemon with rules."""
    return {"named": True, "secret": name.encode(), "session": session_of(name.encode())}


class Program(Client):
    """The one that is real in `scene`. That of `scene ^ 1` is its partner."""

    def __init__(self, host, scene):
        body = _PAIRS[scene % len(SCENES) // 2][scene % 2]
        name = body.__name__.strip("_")
        self.leads = scene % 2 == 0
        self._steps, self._outcomes, self._events = body(self), [], 0
        super().__init__(host, name, **_identity(name))

    @property
    def is_content(self):
        """Whether it has heard something, and all that it began has gone well."""
        went_well = all(one.done and not one.error for one in self._outcomes)
        return went_well and bool(self._outcomes or self._events)

    def act(self):
        with contextlib.suppress(odsbus.Error):
            next(self._steps, None)
        self.write()

    def start(self, steps):
        self._outcomes.append(self.run(steps))

    def ask(self, op, **fields):
        self.core.requests.send(op, **fields)

    def take(self, event):
        self._events += 1
        if isinstance(event, odsbus.Message):
            event.ack()
        elif isinstance(event, odsbus.Changed):
            event.confirm()

    def _take(self, number, data):
        """As the real drivers do, it hangs up on what it cannot read."""
        if number == self._connection and data is not None:
            try:
                self.core.handle_bytes(data)
            except DecodeError:
                self._hang_up()
        else:
            super()._take(number, data)


class Daemon(Sleeps, HostNode):
    def __init__(self, world):
        super().__init__(world, Settings(discovery_s=0.005))
        self.disk.sync_s = (0.0005, 0.0005)

    def check_serves(self):
        """Whatever it has been sent, it is still of use to a new client."""
        client, events = Client(self, "bystander", **_identity("bystander")), []
        client.subscribe(events.append, "still.here")
        client.watch(events.append)
        client.publish("still.here", 1)
        self.world.run_until(lambda: odsbus.Message in map(type, events), 1, step_s=0.002)
        status = client.core.requests.send("status")
        client.write()
        self.world.run_until(lambda: status.done, 1, step_s=0.002)
        troubles = [text for text in status.result()["troubles"] if "ledger" in text]
        assert troubles == []


def converse(real, partner, recording):
    for _ in range(_STEPS):
        for program in sorted((real, partner), key=lambda one: one.leads, reverse=True):
            real.world.run_for(_STEP_S)
            if program is real:
                recording.add(ACT)
            program.act()
    assert real.is_content and partner.is_content
    return recording.script()
