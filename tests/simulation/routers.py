"""Sites on the simulated network: the real router core, joined by links that behave as TCP does."""

import logging
from collections import deque
from random import Random

from odsbus import relay
from odsbus._client.core.relay import RelayCore
from odsbus._errors import DecodeError
from odsbus.daemons.router.core import TICK_S, Router
from odsbus.daemons.router.link import PeerRouter
from odsbus.daemons.router.paths import SubjectRules

LINK_TIMEOUT_S = 3.0
logging.getLogger("odsbus.router").addHandler(logging.NullHandler())


class RouterProgram:
    """It can be killed and started again, and frozen."""

    def __init__(self, host):
        self.host, self.world = host, host.world
        self.cables = []
        self.start()
        self.world.every(TICK_S, self._tick)

    def start(self):
        rng = Random(self.world.rng.random())
        self.relay = RelayCore(self.host.clock, rng.randbytes(16))
        self.core = Router(self.host.site, self.relay, rng, LINK_TIMEOUT_S)
        self.frozen, self._connection, self._held, self.pipes = False, None, [], {}

    def kill(self, quietly=False):
        """A machine that dies closes no connection."""
        if self.core:
            self._hang_up()
            for pipe in () if quietly else self.pipes.values():
                pipe.send(None)
            self.core, self.frozen, self.pipes = None, False, {}

    def thaw(self):
        self.frozen, held, self._held = False, self._held, []
        for action, arguments in held:
            action(*arguments)

    def receive(self, number, data):
        if self.frozen:
            self._held.append((self.receive, (number, data)))
        elif number == self._connection:
            try:
                self.relay.handle_bytes(data) if data is not None else self._hang_up()
            except DecodeError:
                self._hang_up()
            self._step()

    def receive_piece(self, link, piece):
        if self.frozen:
            self._held.append((self.receive_piece, (link, piece)))
        elif link in self.pipes:
            if piece is None:
                link.fault = "it closed the connection"
            else:
                self.core.handle_piece(link, piece, self.host.clock())
            self._step()

    def _hang_up(self):
        if self._connection:
            self.host.write(self._connection, None)
        self._connection = None
        self.relay.handle_lost()

    def _tick(self):
        if self.frozen or not self.core:
            return
        if self._connection is None:
            self._connection = self.host.accept(self)
            if self._connection:
                self.relay.handle_connected()
        elif not self.relay.handle_tick():
            self._hang_up()
        for cable in self.cables:
            cable.dial()
        self._step()

    def _step(self):
        events, self.relay.events = self.relay.events, []
        for event in events:
            self.core.handle_event(event)
        self.core.step(self.host.clock())
        if self._connection and (output := self.relay.poll_output()):
            self.host.write(self._connection, output)
        for link, pipe in list(self.pipes.items()):
            while link.queued_bytes and not link.fault:
                pipe.send(link.take_piece())
            if link.fault:
                self.pipes.pop(link).send(None)


class Pipe:
    """One direction of a connection. What a cut holds up comes when it is mended."""

    def __init__(self, cable, router, link):
        self.cable, self.router, self.link = cable, router, link

    def send(self, piece):
        cable = self.cable
        cable.carried += len(piece or b"")
        cable.captured += (piece or b"") if cable.captures else b""
        if cable.is_cut:
            cable.held.append((self, piece))
            return
        busy_until = max(cable.busy_until.get(self.router, 0), cable.world.now)
        sent_at = cable.busy_until[self.router] = busy_until + len(piece or b"") / cable.bytes_per_s
        cable.world.at(sent_at + cable.delay_s, self.router.receive_piece, self.link, piece)


class Cable:
    """Between two routers. Each end's rules are (import, export)."""

    def __init__(self, one, other, rules=None, others_rules=None, delay_s=0.01, bytes_per_s=1e8):
        self.world, self.ends = one.world, (one, other)
        self.delay_s, self.bytes_per_s = delay_s, bytes_per_s
        self.is_cut = self.captures = False
        self.held, self.busy_until = deque(), {}
        self.carried, self.captured = 0, b""
        self._peers = [
            PeerRouter(peer.host.site, "", None, _rules(its))
            for peer, its in ((other, rules), (one, others_rules))
        ]
        self._link = None
        one.cables.append(self)

    def dial(self):
        one, other = self.ends
        if self._link in one.pipes or self.is_cut or not other.core or other.frozen:
            return
        self._link, theirs = (
            end.core.add_link(peer, end.host.clock())
            for end, peer in zip(self.ends, self._peers, strict=True)
        )
        one.pipes[self._link] = Pipe(self, other, theirs)
        other.pipes[theirs] = Pipe(self, one, self._link)

    def mend(self):
        self.is_cut = False
        while self.held:
            pipe, piece = self.held.popleft()
            pipe.send(piece)


def _rules(lists):
    return SubjectRules(*(tuple(relay.common(one)) for one in lists)) if lists else SubjectRules()


def routes_of(host):
    return host.core.subsystems.routes.by_site


def are_joined(hosts):
    """Whether each host follows a route to every other site, and hears all who are there."""
    return all(
        host.core and sum(one.trusted for one in host.core.roster.sources.values()) == len(hosts)
        for host in hosts
    )
