"""The router's loop: it joins the core to the daemon and the sockets."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from random import SystemRandom

import zmq

from odsbus import Error, relay
from odsbus._clock import boottime
from odsbus.daemons._service import audit, lifecycle, systemd
from odsbus.daemons.router.core import TICK_S, Router
from odsbus.daemons.router.link import PeerRouter
from odsbus.daemons.router.settings import RouterSettings
from odsbus.daemons.router.sockets import LinkListener, PeerDialer
from odsbus.transports.curve.sockets import Socket

_BLOCKED_S = 0.002  # A ROUTER socket cannot say when one of its peers has room again.

log = logging.getLogger("odsbus.router")


class RouterService:
    """Runs a `Router` until it is told to stop, and reloads its configuration on SIGHUP."""

    def __init__(
        self, settings: RouterSettings, reread: Callable[[], RouterSettings], socket: str | None
    ):
        self._settings = settings
        self._reread = reread
        self._relay = relay.Relay(socket or settings.socket)
        self._router = Router(settings.site, self._relay, SystemRandom(), settings.link_timeout_s)
        self._context: zmq.Context[Socket] = zmq.Context()
        self._listener: LinkListener | None = None
        self._dialers: dict[PeerRouter, PeerDialer] = {}
        self._daemon_status = ""

    def run(self, stopping: threading.Event) -> None:
        settings, reload_requests = self._settings, lifecycle.ReloadRequests()
        try:
            if settings.listen:
                self._listener = LinkListener(
                    self._context, self._router, settings.key, settings.listen
                )
            self._use_peers(settings.peers)
            where = f", listening on {settings.listen}" if settings.listen else ""
            reload_requests.audit_settings(self._in_force)
            lifecycle.ready(f"site {settings.site}{where}")
            while not stopping.is_set():
                reload_requests.handle(self._reload)
                systemd.alive()
                self._wait(self._turn(boottime()))  # A link also times out in a suspend.
        finally:
            self._use_peers({}, "it is stopping")
            self._relay.close()
            self._context.destroy()

    def _endpoints(self) -> list[LinkListener | PeerDialer]:
        return [*self._dialers.values(), *([self._listener] if self._listener else [])]

    def _turn(self, now: float) -> float:
        """Handles all waiting input and output. Returns how many seconds the loop may sleep."""
        for end in self._endpoints():
            end.read(now)
        self._router.step(now)
        for event in self._relay.poll():
            self._router.handle_event(event)
        self._report_daemon()
        return _BLOCKED_S if sum(end.write() for end in self._endpoints()) else TICK_S

    def _wait(self, seconds: float) -> None:
        wanted: list[tuple[Socket | int, int]] = [
            (one, zmq.POLLIN) for end in self._endpoints() for one in end.sockets
        ]
        if (daemon := self._relay.fileno()) >= 0:
            wanted.append((daemon, zmq.POLLIN | (zmq.POLLOUT if self._relay.has_unsent else 0)))
        if wanted:
            zmq.zmq_poll(wanted, round(seconds * 1000))
        else:
            time.sleep(seconds)

    def _report_daemon(self) -> None:
        status = "the daemon is connected" if self._relay.connected else self._relay.problem
        if status and status != self._daemon_status:
            self._daemon_status = status
            level = logging.INFO if self._relay.connected else logging.WARNING
            log.log(level, "%s", status, extra={"topic": "daemon"})

    def _in_force(self) -> Iterator[str]:
        yield f"link_timeout_s {self._settings.link_timeout_s:g}"
        for peer in self._settings.peers.values():
            terms = {"public_key": peer.public_key, "connect": peer.connect and str(peer.connect)}
            patterns = {"import": list(peer.rules.imports), "export": list(peer.rules.exports)}
            yield audit.describe(f"peer {peer.site}", terms | patterns)

    def _reload(self) -> None:
        old, new = self._settings, self._reread()
        if (old.site, old.key, old.listen) != (new.site, new.key, new.listen):
            raise Error("site, the key and listen change only with a restart")
        self._router.link_timeout_s = new.link_timeout_s
        self._use_peers(new.peers)
        self._settings = new
        log.info("the configuration is reloaded", extra={"topic": "config.reloaded"})

    def _use_peers(
        self, peers: dict[str, PeerRouter], why: str = "its list of peers has changed"
    ) -> None:
        """Applies a list of peers. Links to unchanged peers stay up."""
        for link in self._router.links:
            if link.peer != peers.get(link.peer.public_key):
                link.fault = link.fault or why
        for peer in [one for one in self._dialers if one != peers.get(one.public_key)]:
            self._dialers.pop(peer).close(why)
        for peer in peers.values():
            if peer.connect and peer not in self._dialers:
                self._dialers[peer] = PeerDialer(
                    self._context, self._router, self._settings.key, peer
                )
        if self._listener:
            self._listener.peers = peers
            self._listener.write()
