"""The table of sessions."""

import secrets
import sqlite3
import time

import odsbus
from odsbus.daemons.link.bus.subscriptions import BusSubscriptions
from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.gateway_subjects import grants, is_gateway_subject, is_hidden_from
from odsbus.daemons.link.sessions import requests
from odsbus.daemons.link.sessions.context import GatewayContext
from odsbus.daemons.link.sessions.session import ClientSession
from odsbus.daemons.link.settings import ClientSettings
from odsbus.transports.datalink.packets import Hello, LinkFault
from odsbus.transports.datalink.packing import Fields
from odsbus.transports.datalink.terms import matches

_RESTARTED = "the gateway was restarted: messages that are not certified may be lost"
_UNLISTED = "the gateway did not list this client for a while"
_SLICE_S = 0.05  # For preloads and held messages, in each turn of the loop.


def _was_restored(session: ClientSession, hello: Hello) -> bool:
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
        for pattern in context.settings.preload:
            context.subscriptions.want(pattern, lambda _: None)
        self.apply_settings()
        for session in self.by_name.values():
            session.outbox.cancel_where(lambda item: (item.label.note or [""])[0] == "object")
            self._resubscribe(session, _RESTARTED)

    def apply_settings(self) -> None:
        """Applies the list of clients.

        An unlisted client's session is suspended but kept, so a mistake in the file loses no data.
        """
        clients = self.context.settings.clients
        for name, facts in self.context.store.all("sessions").items():
            session = self.by_name.get(name)
            if name not in clients or clients[name].public_key != facts["key"]:
                if session:
                    self._unload(session)
                self.context.store.put("sessions", name, facts | {"is_resting": True})
                continue
            session = session or self._load(clients[name])
            if facts.get("is_resting"):
                session.save(is_resting=False, heard=time.time())
                self._resubscribe(session, _UNLISTED)
            self._enforce(session, clients[name])

    def open(self, client: ClientSettings, hello: Hello) -> ClientSession:
        """Resumes the client's session, or replaces it if their states differ. Raises LinkFault."""
        if session := self.by_name.get(client.name):
            is_other = session.saved["id"] != hello.session
            is_ending = session.saved.get("is_ending")
            if is_other and session.channel.connections and not is_ending:
                raise LinkFault(
                    "another program is connected with this key, and a state of its own"
                )
            if is_other or is_ending or _was_restored(session, hello):
                self.remove(session)
        session = self.by_name.get(client.name) or self._create(client, hello.session)
        if hello.run != session.saved.get("run"):
            self._hang_up(session)
        session.save(run=hello.run, dictionaries=hello.dictionaries)
        session.renew_terms()
        return session

    def tick(self, now: float) -> None:
        self.context.current.expire(now)
        until = time.monotonic() + _SLICE_S
        for session in list(self.by_name.values()):
            is_forgotten = now - session.saved["heard"] > self.context.settings.forget_s
            if not session.channel.connections and (session.saved.get("is_ending") or is_forgotten):
                self.remove(session)
            else:
                session.tick(now, until)
        wanted = set(self.context.settings.preload)
        for session in self.by_name.values():
            wanted.update(map(session.source_of, session.saved["patterns"]))
        self.context.subscriptions.keep_only(wanted)

    def remove(self, session: ClientSession) -> None:
        if not session.saved.get("is_ending"):
            reports = self.context.dispatcher_reports
            reports.report_status(session.client, "ended", queued=session.outbox.count)
        self._unload(session)
        self._erase(session.client.name)

    def _create(self, client: ClientSettings, id: str) -> ClientSession:
        self._erase(client.name)
        facts: Fields = {"id": id, "key": client.public_key, "epoch": secrets.token_hex(8)}
        facts |= {"patterns": [], "dictionaries": [], "heard": time.time(), "is_reported": False}
        facts["settings"] = {"rules": [], "profiles": [], "modules": None}
        self.context.store.put("sessions", client.name, facts)
        return self._load(client)

    def _load(self, client: ClientSettings) -> ClientSession:
        self.by_name[client.name] = ClientSession(self.context, client, requests.accept)
        return self.by_name[client.name]

    def _resubscribe(self, session: ClientSession, gap: str) -> None:
        for pattern in session.saved["patterns"]:
            self.context.subscriptions.want(session.source_of(pattern), lambda _: None)
            session.notify_gap(pattern, gap)

    def _enforce(self, session: ClientSession, client: ClientSettings) -> None:
        session.client = client
        session.renew_terms()
        for pattern in session.saved["patterns"]:
            try:
                requests.check_allowed(session, "subscribe", pattern)
            except odsbus.Refused as error:
                session.end_subscription(pattern, str(error))
        for name, remote_watch in list(session.remote_watches.items()):
            try:
                requests.check_watch(session, remote_watch.domain, remote_watch.tags)
            except odsbus.Refused as error:
                session.close_watch(name, str(error))
        level_of, clearance = session.terms.security, session.terms.clearance
        session.outbox.cancel_where(
            lambda item: level_of(item.label.subject, item.label.security) > clearance
        )

    def _hang_up(self, session: ClientSession) -> None:
        session.channel.detach_all()
        for name in list(session.remote_watches):
            session.close_watch(name)

    def _unload(self, session: ClientSession) -> None:
        self._hang_up(session)
        session.is_over = True
        del self.by_name[session.client.name]

    def _erase(self, name: str) -> None:
        self.context.store.put("sessions", name, None)
        for table in "facts", "outbox", "parts", "samples", "stored", "stored_names", "notams":
            self.context.store.delete(table, owner=f"session {name}")

    def _deliver(self, source: str, event: odsbus.SubscriptionEvent) -> None:
        now, prefix = time.time(), self.context.settings.prefix
        fed = [(one, pattern) for one in self.by_name.values() for pattern in one.fed_by(source)]
        if isinstance(event, odsbus.Gap):
            self.context.current.note_loss(source, "messages on the bus", now)
            for session, pattern in fed:
                session.compliance.count("gaps")
                session.notify_gap(pattern, event.reason)
            return
        subject = event.subject
        content = MessageContent(subject, event.value, event.publisher, event.headers)
        if is_gateway_subject(subject, prefix):
            # A rule for `>` lets a client subscribe to `OTHER.>`, so check each such message too.
            fed = [
                (session, pattern)
                for session, pattern in fed
                if grants(session.client.subscribe, subject, prefix)
                and not is_hidden_from(pattern, subject, prefix)
            ]
        for session, pattern in fed:
            if pattern == source or matches(pattern, subject):
                with session.containing_errors(pattern):
                    session.messages.handle(pattern, content, now)
        if not is_gateway_subject(subject, prefix):
            self._keep(source, content, event.id is not None, now)

    def _keep(self, source: str, content: MessageContent, is_certified: bool, now: float) -> None:
        """A crash would not help: a certified message would come again, and stop each restart."""
        try:
            self.context.current.keep(source, content, is_certified, now)
        except sqlite3.Error:
            raise
        except Exception as error:
            self.context.current.note_loss(source, f"a message ({error!r:.100})", now)
