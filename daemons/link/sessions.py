"""All sessions: how they begin, come back after a restart, follow the configuration, and end."""

import secrets
import time
from typing import NamedTuple

import odsbus
from odsbus.daemons.link import requests
from odsbus.daemons.link.commons import Commons
from odsbus.daemons.link.content import Content
from odsbus.daemons.link.feeds import Feeds
from odsbus.daemons.link.session import Session
from odsbus.daemons.link.settings import Client
from odsbus.transports.datalink.packets import Breach
from odsbus.transports.datalink.terms import matches


class Hello(NamedTuple):
    session: str
    run: str  # Of the client's program.
    dictionaries: list[str]
    epoch: str | None
    sent: int  # Its last item's number when that program started,
    had: int  # and the highest that it has had.


def _has_gone_back(session: Session, hello: Hello) -> bool:
    """Whether either end's state is from a backup. Its new items would be taken for repeats."""
    if hello.run != session.facts.get("run") and hello.sent < session.channel.assembly.highest:
        return True
    return hello.epoch == session.facts["epoch"] and hello.had > session.outbox.last_number


class Sessions:
    def __init__(self, commons: Commons) -> None:
        self.commons = commons
        self.by_name: dict[str, Session] = {}
        commons.feeds = Feeds(
            commons.bus, commons.store, commons.errands, commons.settings.name, self._deliver
        )
        self.follow_settings()
        for session in self.by_name.values():
            for item in [
                one
                for one in session.outbox.items.values()
                if (one.label.note or [""])[0] == "object"
            ]:
                session.outbox.cancel(item)
            for pattern in session.facts["patterns"]:
                commons.feeds.want(pattern, lambda _: None)
                session.tell_gap(
                    pattern,
                    "the gateway was restarted: messages that are not certified may be lost",
                )

    def follow_settings(self) -> None:
        """An unlisted client's session rests, so a slip in the file loses nothing stored."""
        clients = self.commons.settings.clients
        for name, session in list(self.by_name.items()):
            if name not in clients or clients[name].public_key != session.client.public_key:
                self._retire(session)
        for name, facts in self.commons.store.all("sessions").items():
            if name not in clients or clients[name].public_key != facts["key"]:
                continue
            if name not in self.by_name:
                self.by_name[name] = Session(self.commons, clients[name], requests.accept)
                if facts.get("is_resting"):
                    self._wake(self.by_name[name])
            self._enforce(self.by_name[name], clients[name])
        for name, facts in self.commons.store.all("sessions").items():
            if name not in self.by_name:
                self.commons.store.put("sessions", name, facts | {"is_resting": True})

    def open(self, client: Client, hello: Hello) -> Session:
        """Raises Breach. A client with another state than before starts anew."""
        session, id, run = self.by_name.get(client.name), hello.session, hello.run
        if session and session.facts["id"] == id and _has_gone_back(session, hello):
            self.remove(session)
        elif session and (session.facts["id"] != id or session.facts.get("is_ending")):
            if session.channel.wires and not session.facts.get("is_ending"):
                raise Breach("another program is connected with this key, and a state of its own")
            self.remove(session)
        if client.name not in self.by_name:
            self._erase(client.name)
            facts = {
                "id": id,
                "key": client.public_key,
                "epoch": secrets.token_hex(8),
                "patterns": [],
                "dictionaries": [],
            }
            chosen: dict[str, object] = {"rules": [], "profiles": [], "modules": None}
            self.commons.store.put(
                "sessions",
                client.name,
                facts | {"settings": chosen, "heard": time.time(), "is_reported": False},
            )
            self.by_name[client.name] = Session(self.commons, client, requests.accept)
        session = self.by_name[client.name]
        if run != session.facts.get("run"):
            self._hang_up(session)
        session.remember(run=run, dictionaries=hello.dictionaries)
        session.renew_terms()
        return session

    def attend(self, now: float) -> None:
        for session in list(self.by_name.values()):
            if not session.channel.wires and (
                session.facts.get("is_ending")
                or now - session.facts["heard"] > self.commons.settings.forget_s
            ):
                self.remove(session)
            else:
                session.attend(now)
        self.commons.feeds.keep_only(
            {one for session in self.by_name.values() for one in session.facts["patterns"]}
        )

    def remove(self, session: Session) -> None:
        if not session.facts.get("is_ending"):
            self.commons.dispatch.tell_all(session.client, "ended", queued=session.outbox.count)
        self._retire(session)
        self._erase(session.client.name)

    def _wake(self, session: Session) -> None:
        session.remember(is_resting=False, heard=time.time())
        for pattern in session.facts["patterns"]:
            self.commons.feeds.want(pattern, lambda _: None)
            session.tell_gap(pattern, "the gateway did not list this client for a while")

    def _enforce(self, session: Session, client: Client) -> None:
        session.client = client
        session.renew_terms()
        for pattern in session.facts["patterns"]:
            try:
                requests.check_allowed(session, "subscribe", pattern)
            except odsbus.Refused as error:
                requests.end_subscription(session, pattern)
                session.tell({"op": "ended", "pattern": pattern, "reason": str(error)})
        for name, mirror in list(session.mirrors.items()):
            try:
                requests.check_watch(session, mirror.domain, mirror.tags)
            except odsbus.Refused as error:
                session.close_mirror(name, str(error))
        terms = session.terms
        for item in list(session.outbox.items.values()):
            if terms.security(item.label.subject, item.label.security) > terms.clearance:
                session.outbox.cancel(item)

    def _hang_up(self, session: Session) -> None:
        for wire in list(session.channel.wires.values()):
            session.channel.detach(wire)
        for name in list(session.mirrors):
            session.close_mirror(name)

    def _retire(self, session: Session) -> None:
        self._hang_up(session)
        session.is_over = True
        del self.by_name[session.client.name]

    def _erase(self, name: str) -> None:
        self.commons.store.put("sessions", name, None)
        for table in "facts", "outbox", "parts", "samples":
            self.commons.store.run(f"DELETE FROM {table} WHERE owner = ?", f"session {name}")

    def _deliver(self, pattern: str, event: odsbus.SubscriptionEvent) -> None:
        now, prefix = time.time(), self.commons.settings.prefix
        taken: Content | odsbus.Gap
        if isinstance(event, odsbus.Gap):
            taken = event
        elif matches(f"{prefix}.>", event.subject) and pattern.partition(".")[0] != prefix:
            return
        else:
            taken = Content(event.subject, event.value, event.publisher, event.headers)
        for session in self.by_name.values():
            if pattern in session.facts["patterns"]:
                with session.guarding(pattern):
                    session.handle_event(pattern, taken, now)
