"""The table of sessions."""

import secrets
import time
from typing import NamedTuple

import odsbus
from odsbus.daemons.link.bus.subscriptions import BusSubscriptions
from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.sessions import requests
from odsbus.daemons.link.sessions.context import GatewayContext
from odsbus.daemons.link.sessions.session import ClientSession
from odsbus.daemons.link.settings import ClientSettings
from odsbus.transports.datalink.packets import LinkFault
from odsbus.transports.datalink.terms import matches


class LinkHello(NamedTuple):
    """A client's first packet. The fields' names are its JSON keys."""

    session: str
    run: str  # Changes each time that the client's program starts.
    dictionaries: list[str]
    epoch: str | None
    sent: int  # The number of the last item that it had sent when that program started.
    had: int  # The highest item number that it has received.


def _was_restored(session: ClientSession, hello: LinkHello) -> bool:
    """Whether either end was restored from a backup. Its new items would be taken for repeats."""
    if hello.run != session.saved.get("run") and hello.sent < session.channel.reassembler.highest:
        return True
    return hello.epoch == session.saved["epoch"] and hello.had > session.outbox.last_number


class SessionTable:
    """Creates, restores and removes sessions, and hands each message to those that subscribe."""

    def __init__(self, context: GatewayContext) -> None:
        self.context = context
        self.by_name: dict[str, ClientSession] = {}
        context.subscriptions = BusSubscriptions(
            context.bus, context.store, context.work_queue, context.settings.name, self._deliver
        )
        self.apply_settings()
        for session in self.by_name.values():
            for item in [
                one
                for one in session.outbox.items.values()
                if (one.label.note or [""])[0] == "object"
            ]:
                session.outbox.cancel(item)
            for pattern in session.saved["patterns"]:
                context.subscriptions.want(pattern, lambda _: None)
                session.notify_gap(
                    pattern,
                    "the gateway was restarted: messages that are not certified may be lost",
                )

    def apply_settings(self) -> None:
        """Applies the list of clients.

        An unlisted client's session is suspended but kept, so a mistake in the file loses no data.
        """
        clients = self.context.settings.clients
        for name, session in list(self.by_name.items()):
            if name not in clients or clients[name].public_key != session.client.public_key:
                self._unload(session)
        for name, facts in self.context.store.all("sessions").items():
            if name not in clients or clients[name].public_key != facts["key"]:
                continue
            if name not in self.by_name:
                self.by_name[name] = ClientSession(self.context, clients[name], requests.accept)
                if facts.get("is_resting"):
                    self._resume(self.by_name[name])
            self._enforce(self.by_name[name], clients[name])
        for name, facts in self.context.store.all("sessions").items():
            if name not in self.by_name:
                self.context.store.put("sessions", name, facts | {"is_resting": True})

    def open(self, client: ClientSettings, hello: LinkHello) -> ClientSession:
        """Resumes the client's session, or replaces it if their states differ. Raises LinkFault."""
        session, id, run = self.by_name.get(client.name), hello.session, hello.run
        if session and session.saved["id"] == id and _was_restored(session, hello):
            self.remove(session)
        elif session and (session.saved["id"] != id or session.saved.get("is_ending")):
            if session.channel.connections and not session.saved.get("is_ending"):
                raise LinkFault(
                    "another program is connected with this key, and a state of its own"
                )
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
            self.context.store.put(
                "sessions",
                client.name,
                facts | {"settings": chosen, "heard": time.time(), "is_reported": False},
            )
            self.by_name[client.name] = ClientSession(self.context, client, requests.accept)
        session = self.by_name[client.name]
        if run != session.saved.get("run"):
            self._hang_up(session)
        session.save(run=run, dictionaries=hello.dictionaries)
        session.renew_terms()
        return session

    def tick(self, now: float) -> None:
        for session in list(self.by_name.values()):
            if not session.channel.connections and (
                session.saved.get("is_ending")
                or now - session.saved["heard"] > self.context.settings.forget_s
            ):
                self.remove(session)
            else:
                session.tick(now)
        self.context.subscriptions.keep_only(
            {one for session in self.by_name.values() for one in session.saved["patterns"]}
        )

    def remove(self, session: ClientSession) -> None:
        if not session.saved.get("is_ending"):
            self.context.dispatcher_reports.report_status(
                session.client, "ended", queued=session.outbox.count
            )
        self._unload(session)
        self._erase(session.client.name)

    def _resume(self, session: ClientSession) -> None:
        session.save(is_resting=False, heard=time.time())
        for pattern in session.saved["patterns"]:
            self.context.subscriptions.want(pattern, lambda _: None)
            session.notify_gap(pattern, "the gateway did not list this client for a while")

    def _enforce(self, session: ClientSession, client: ClientSettings) -> None:
        session.client = client
        session.renew_terms()
        for pattern in session.saved["patterns"]:
            try:
                requests.check_allowed(session, "subscribe", pattern)
            except odsbus.Refused as error:
                requests.end_subscription(session, pattern)
                session.notify({"op": "ended", "pattern": pattern, "reason": str(error)})
        for name, remote_watch in list(session.remote_watches.items()):
            try:
                requests.check_watch(session, remote_watch.domain, remote_watch.tags)
            except odsbus.Refused as error:
                session.close_watch(name, str(error))
        terms = session.terms
        for item in list(session.outbox.items.values()):
            if terms.security(item.label.subject, item.label.security) > terms.clearance:
                session.outbox.cancel(item)

    def _hang_up(self, session: ClientSession) -> None:
        for connection in list(session.channel.connections.values()):
            session.channel.detach(connection)
        for name in list(session.remote_watches):
            session.close_watch(name)

    def _unload(self, session: ClientSession) -> None:
        self._hang_up(session)
        session.is_over = True
        del self.by_name[session.client.name]

    def _erase(self, name: str) -> None:
        self.context.store.put("sessions", name, None)
        for table in "facts", "outbox", "parts", "samples":
            self.context.store.run(f"DELETE FROM {table} WHERE owner = ?", f"session {name}")

    def _deliver(self, pattern: str, event: odsbus.SubscriptionEvent) -> None:
        now, prefix = time.time(), self.context.settings.prefix
        taken: MessageContent | odsbus.Gap
        if isinstance(event, odsbus.Gap):
            taken = event
        elif matches(f"{prefix}.>", event.subject) and pattern.partition(".")[0] != prefix:
            return
        else:
            taken = MessageContent(event.subject, event.value, event.publisher, event.headers)
        for session in self.by_name.values():
            if pattern in session.saved["patterns"]:
                with session.containing_errors(pattern):
                    session.handle_event(pattern, taken, now)
