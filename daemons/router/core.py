"""The router's protocol, without I/O: greets peers, advertises paths, and proposes circuits.

Each router advertises to each peer its shortest path to every router that has a daemon. Between two
sites, the router of the site whose name sorts first proposes each path to its daemon in turn, and
the two daemons choose which circuit to use.
"""

import logging
from collections import Counter
from random import Random

from odsbus import relay
from odsbus._bounded import BoundedDict
from odsbus.daemons.router import link as wire
from odsbus.daemons.router.link import Link, PeerRouter, read_fields
from odsbus.daemons.router.paths import Path, read_path
from odsbus.daemons.router.switch import DaemonRelay, Ending, Switch

TICK_S = 0.05
MAX_PATHS = 256
_BEAT_S = 0.25
_OFFER_S = 0.2
_AFTER_FAULT_S = 1.0  # The pause before the next proposal, since a fault tends to recur.

log = logging.getLogger("odsbus.router")


class Router:
    """One router's links, and the paths that are known through them.

    Pass input to `handle_*`, call `step`, and then send each link's pieces. Close the connection of
    a link whose `fault` is set, and call its `fail` when a connection is lost.
    """

    def __init__(self, site: str, daemon: DaemonRelay, rng: Random, link_timeout_s: float) -> None:
        self.links: dict[Link, None] = {}
        self.link_timeout_s = link_timeout_s
        self._site = site
        self._id = rng.getrandbits(53) + 1
        self._daemon = daemon
        self._switch = Switch(site, self._id, daemon, self.links, rng, self._handle_ended)
        self._now = 0.0
        self._paths_changed = self._had_daemon = False
        self._offer_at: dict[str, float] = {}
        self._turns: Counter[str] = Counter()
        self._last_logged = BoundedDict[str, str](MAX_PATHS)  # The last problem of each site.

    def add_link(self, peer: PeerRouter, now: float) -> Link:
        link = Link(peer, now)
        self.links[link] = None
        link.send_fields(wire.HELLO, version=wire.VERSION, site=self._site, router=self._id)
        return link

    def handle_event(self, event: relay.Parcel | relay.Ended) -> None:
        self._switch.handle_event(event)

    def handle_piece(self, link: Link, piece: bytes, now: float) -> None:
        link.heard_at = self._now = now
        try:
            for kind, label, body in link.frames(piece):
                if link.fault:
                    return
                if not link.router:
                    self._handle_hello(link, kind, body)
                elif kind == wire.PATHS:
                    self._handle_paths(link, read_fields(body, paths=list)["paths"])
                else:
                    self._switch.handle_frame(link, kind, label, body)
        except ValueError as error:
            link.fail(str(error))

    def step(self, now: float) -> None:
        self._now = now
        for link in list(self.links):
            if now - link.heard_at > self.link_timeout_s:
                link.fail(f"nothing has come for {self.link_timeout_s:g} s")
            if link.fault:
                self._drop(link, link.fault)
            elif now >= link.beat_at and not link.queued_bytes:
                link.beat_at = now + _BEAT_S
                link.send(wire.BEAT)
        if self._paths_changed or self._had_daemon != self._daemon.connected:
            self._paths_changed, self._had_daemon = False, self._daemon.connected
            self._advertise()
        if self._daemon.connected and now >= min(self._offer_at.values(), default=now + 1):
            self._offer()

    def _handle_hello(self, link: Link, kind: int, body: bytes) -> None:
        if kind != wire.HELLO:
            raise ValueError("it did not begin with a hello")
        if (version := read_fields(body, version=int)["version"]) != wire.VERSION:
            raise ValueError(f"it speaks version {version}, and this router {wire.VERSION}")
        hello, site = read_fields(body, site=str, router=int), link.peer.site
        if hello["site"] != site:
            raise ValueError(
                f"it calls its site {hello['site'][:40]!r}, and the list of peers {site}"
            )
        if hello["router"] in (0, self._id):
            raise ValueError("it is this router itself")
        link.router, self._paths_changed = hello["router"], True
        log.info("the link to %s is up", site, extra={"topic": "link.up", "fields": {"site": site}})

    def _handle_paths(self, link: Link, listed: list[object]) -> None:
        if len(listed) > MAX_PATHS:
            raise ValueError(f"it has paths to over {MAX_PATHS} routers")
        link.paths, self._paths_changed = [], True
        for path in map(read_path, listed):
            is_its_own = len(path.routers) == 1
            if path.routers[0] != link.router or (is_its_own and path.site != link.peer.site):
                raise ValueError("it gave another router's path as its own")
            rules = path.rules & link.peer.rules
            if rules and self._id not in path.routers and len(path.routers) <= relay.MAX_HOPS:
                link.paths.append(Path(path.site, path.routers, rules))
            elif is_its_own:
                self._log_problem(
                    path.site, "nothing can cross: neither imports what the other exports"
                )

    def _drop(self, link: Link, why: str) -> None:
        del self.links[link]
        self._paths_changed = True
        self._switch.handle_link_lost(link, why)
        if link.router:
            extra = {"topic": "link.down", "fields": {"site": link.peer.site}}
            log.warning("the link to %s is down: %s", link.peer.site, why, extra=extra)

    def _candidates(self) -> list[tuple[Link, Path]]:
        found = [(link, path) for link in self.links for path in link.paths]
        return sorted(found, key=lambda one: (len(one[1].routers), one[1].routers))

    def _advertise(self) -> None:
        candidates = self._candidates()
        for link in [one for one in self.links if one.router]:
            allowed = link.peer.rules.swapped()
            best = {self._id: Path(self._site, (self._id,), allowed)} if self._had_daemon else {}
            for _, path in candidates:
                is_new = path.routers[-1] not in best and link.router not in path.routers
                if is_new and len(best) < MAX_PATHS and (onward := self._onward(path, link)):
                    best[path.routers[-1]] = onward
            if (paths := list(best.values())) != link.advertised:
                link.advertised = paths
                link.send_fields(wire.PATHS, paths=[one.fields() for one in paths])
        ours = [path.site for _, path in candidates if path.site > self._site]
        self._offer_at = {site: self._offer_at.get(site, self._now) for site in ours}
        self._turns = Counter({site: self._turns[site] for site in ours})

    def _onward(self, path: Path, link: Link) -> Path | None:
        try:
            rules = path.rules & link.peer.rules.swapped()
        except ValueError as error:
            self._log_problem(path.site, f"{link.peer.site} cannot reach it through here: {error}")
            return None
        return Path(path.site, (self._id, *path.routers), rules) if rules else None

    def _offer(self) -> None:
        """Proposes paths even while a circuit is in use, since a better path may have appeared."""
        candidates = self._candidates()
        open_to = Counter(own.site for own in self._switch.own.values())
        for site, at in self._offer_at.items():
            if self._now >= at:
                self._offer_at[site] = self._now + _OFFER_S
                paths = [one for one in candidates if one[1].site == site]
                if open_to[site] < min(2, len(paths)):
                    self._switch.propose(*paths[self._turns[site] % len(paths)])
                    self._turns[site] += 1

    def _handle_ended(self, site: str, reason: str, ending: Ending) -> None:
        if ending is not Ending.NOT_NEEDED:
            self._log_problem(site, reason)
        if ending is Ending.FAULT and site in self._offer_at:
            self._offer_at[site] = self._now + _AFTER_FAULT_S

    def _log_problem(self, site: str, text: str) -> None:
        if self._last_logged.get(site) != text:
            self._last_logged[site] = text
            extra = {"topic": "circuit.ended", "fields": {"site": site}}
            log.warning("no circuit to %s: %s", site, text, extra=extra)
