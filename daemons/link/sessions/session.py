"""One client's session at the gateway."""

import logging
import math
import secrets
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import odsbus
from odsbus._clock import boottime
from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.processing import multi_source, pipeline
from odsbus.daemons.link.processing.compliance import ComplianceTracker
from odsbus.daemons.link.rules import MODULE_OF
from odsbus.daemons.link.sessions.context import GatewayContext
from odsbus.daemons.link.sessions.watches import RemoteWatch, rounded_up
from odsbus.daemons.link.settings import ClientSettings
from odsbus.transports.datalink.channel import ReliableChannel
from odsbus.transports.datalink.outbox import LinkOutbox
from odsbus.transports.datalink.packets import BUS
from odsbus.transports.datalink.packing import Fields, dictionary_id, pack
from odsbus.transports.datalink.reassembly import Reassembler
from odsbus.transports.datalink.scheduler import ItemLabel, OutboxItem
from odsbus.transports.datalink.terms import SessionTerms

_FOR_THE_CLIENT = ("match", "priority", "ttl_s", "links", "compression")

_log = logging.getLogger("odsbus.link")


class ClientSession:
    """Applies a client's rules to its messages, and queues the results in its outbox.

    It is loaded from the store, and outlives connections and restarts. `saved` is its stored state:
    change that with `save`.
    """

    def __init__(
        self,
        context: GatewayContext,
        client: ClientSettings,
        accept: Callable[["ClientSession", bytes, str], None],
    ) -> None:
        self.context, self.client, self.owner = context, client, f"session {client.name}"
        store = context.store
        self.saved: Fields = store.get("sessions", client.name)
        self.compliance = ComplianceTracker(store, self.owner)
        self.terms = self._compute_terms()
        self.outbox = LinkOutbox(
            store,
            self.owner,
            context.codecs,
            self.terms,
            context.settings.queue_bytes,
            self._handle_end,
        )
        reassembler = Reassembler(store, self.owner, lambda data, link: accept(self, data, link))
        self.channel = ReliableChannel(self.outbox, reassembler, lambda *_: None)
        self.bus_publisher = context.bus_publisher(f"{context.settings.name}-{client.name}")
        self.bus_publisher.refused = self.notify_refused
        self.remote_watches: dict[str, RemoteWatch] = {}
        # When this changes, the client opens its watches again.
        self.incarnation = secrets.token_hex(4)
        self.calls = 0
        self.is_over = False
        self._preferences = multi_source.SourcePreference()
        self._summariser = multi_source.Summariser(store, self.owner)
        self._notices: dict[Any, OutboxItem] = {
            tuple(one.label.note): one
            for one in self.outbox.items.values()
            if not one.label.subject and one.label.note
        }
        self._saved_at = 0.0

    def save(self, **facts: Any) -> None:
        self.saved |= facts
        self.context.store.put("sessions", self.client.name, self.saved)

    def notify(self, fields: Fields, topic: tuple[str, ...] | None = None) -> None:
        """Queues a notice for the client. It replaces an unsent notice on the same topic."""
        if (earlier := self._notices.pop(topic, None)) and not earlier.number:
            self.outbox.cancel(earlier)
        item = self.outbox.add(ItemLabel("", time.time(), note=topic and list(topic)), pack(fields))
        if topic:
            self._notices[topic] = item

    def notify_gap(self, pattern: str, reason: str) -> None:
        self.notify({"op": "gap", "pattern": pattern, "reason": reason}, ("gap", pattern))

    def notify_refused(self, reason: str) -> None:
        _log.warning("%s: %s", self.client.name, reason)
        if not self.is_over:
            self.notify({"op": "refused", "reason": reason}, ("refused",))

    def renew_terms(self) -> None:
        self.outbox.max_bytes = self.context.settings.queue_bytes
        terms = self._compute_terms()
        if terms != self.terms:
            self.terms = terms
            self.compliance.forget()
            self.outbox.apply_terms(terms)
            for remote_watch in self.remote_watches.values():
                remote_watch.review()
        brief = [
            {name: rule[name] for name in _FOR_THE_CLIENT if name in rule} for rule in terms.rules
        ]
        told = asdict(terms) | {"rules": [rule for rule in brief if len(rule) > 1]}
        if told != self.saved.get("told"):
            self.save(told=told)
            self.notify({"op": "terms", "value": told}, ("terms",))

    @contextmanager
    def containing_errors(self, pattern: str) -> Iterator[None]:
        """Turns an error while processing a message into a gap for the client.

        A crash would not help: a certified message would come again, and stop the gateway each
        time.
        """
        try:
            yield
        except sqlite3.Error:
            raise
        except Exception as error:
            _log.error(
                "a message on %s has failed the rules of %s: %r", pattern, self.client.name, error
            )
            self.compliance.check("delivery", False)
            self.notify_gap(pattern, f"a message was dropped: {error!s:.200}")

    def handle_event(self, pattern: str, event: MessageContent | odsbus.Gap, now: float) -> None:
        if isinstance(event, odsbus.Gap):
            self.compliance.count("gaps")
            self.notify_gap(pattern, event.reason)
            return
        settings, compliance = self.terms.settings(event.subject), self.compliance
        if lost := compliance.lost_before(pattern, event):
            compliance.check("delivery", False, lost)
            self.notify_gap(
                pattern, "some messages never reached the gateway, by their sequence numbers"
            )
        if (security := pipeline.security_of(event, self.terms)) is None:
            compliance.count("withheld")
            if (
                self.terms.security(event.subject, event.headers.get("security", 0))
                <= self.terms.clearance
            ):
                self.notify_gap(pattern, "a message was dropped: none of its links may carry it")
            return
        is_late = "interval_s" in settings and compliance.is_late(
            pattern, event.subject, settings, now
        )
        if pipeline.drop_reason(event, settings, compliance, now):
            return
        entity = (
            multi_source.entity_of(pattern, event, settings)
            if settings.keys() & {"prefer", "summarise"}
            else ""
        )
        if "prefer" in settings and self._preferences.is_outranked(
            entity, event.source, settings, now
        ):
            compliance.count("filtered")
        elif not (
            "summarise" in settings
            and self._summariser.gather(entity, pattern, event, security, settings, now)
        ):
            self._enqueue(pattern, event, security, now, **({"late": True} if is_late else {}))

    def prepare(
        self, content: MessageContent, security: int, now: float, **marks: Any
    ) -> tuple[ItemLabel, Fields]:
        context = self.context
        return pipeline.prepare(
            content,
            context.new_id(),
            security,
            self.terms,
            context.signer,
            self.client.name,
            now,
            **marks,
        )

    def lags(self) -> dict[str, Any]:
        """The payload of a beat: each watch's lag, and under BUS the delay that the bus adds."""
        now, watches = boottime(), self.remote_watches
        bus_age_s = rounded_up(now - max([0, *(one.source.as_of for one in watches.values())]))
        lags = {name: one.lag(now - bus_age_s) for name, one in watches.items()}
        complete = [name for name, one in watches.items() if lags[name][1:] and one.is_complete]
        return lags and lags | {BUS: [bus_age_s, *complete]}

    def close_watch(self, name: str, reason: str = "") -> None:
        if remote_watch := self.remote_watches.pop(name, None):
            remote_watch.close()
        if reason:
            self.notify({"op": "unwatched", "watch": name, "reason": reason})

    def tick(self, now: float) -> None:
        for pattern, summary in self._summariser.take_due(now, self.context.settings.name):
            security = pipeline.security_of(summary, self.terms)
            if security is not None and pattern in self.saved["patterns"]:
                with self.containing_errors(pattern):
                    self._enqueue(pattern, summary, security, now)
        for name, remote_watch in list(self.remote_watches.items()):
            remote_watch.source.refresh()
            if remote_watch.fault:
                self.close_watch(name, remote_watch.fault)
        ages = (one.max_age_s for one in self.remote_watches.values())
        self.channel.max_age_s = min(ages, default=math.inf)
        self.channel.set_filled(self.bus_publisher.bytes / self.outbox.max_bytes)
        dispatcher_reports, is_up = self.context.dispatcher_reports, bool(self.channel.connections)
        if is_up:
            if self.saved["is_reported"]:
                dispatcher_reports.report_status(self.client, "reachable", since=now)
            if self.saved["is_reported"] or now - self._saved_at > 10:
                self._saved_at = now
                self.save(heard=now, is_reported=False)
            self.saved["heard"] = now
        elif (
            not self.saved["is_reported"]
            and now - self.saved["heard"] >= self.context.settings.unreachable_s
        ):
            self.save(is_reported=True)
            dispatcher_reports.report_status(
                self.client, "unreachable", since=self.saved["heard"], queued=self.outbox.count
            )

    def report(self) -> Fields:
        state = {
            "links": sorted(self.channel.connections),
            "heard": self.saved["heard"],
            "patterns": self.saved["patterns"],
        }
        state |= {
            "queued": self.outbox.count,
            "queued_bytes": self.outbox.bytes,
            "settings": self.saved["settings"],
        }
        return state | self.compliance.report(time.time())

    def _enqueue(
        self, pattern: str, content: MessageContent, security: int, now: float, **marks: Any
    ) -> None:
        label, fields = self.prepare(content, security, now, **marks)
        try:
            data = pack({"op": "message", "pattern": pattern, **fields})
            if not self.outbox.has_room(len(data), fields["headers"]["priority"]):
                raise ValueError("its queue at the gateway was full")
            self.outbox.add(label._replace(is_bulk=True, note=["message", pattern]), data)
        except ValueError as error:
            self.compliance.count("overflowed")
            self.compliance.check("delivery", False)
            self.notify_gap(pattern, f"a message was dropped: {error}")

    def _handle_end(self, label: ItemLabel, data: bytes | None) -> None:
        kind, now = label.note[0] if label.note else "", time.time()
        if kind == "message" and label.note[1] in self.saved["patterns"]:
            self.compliance.check("delivery", data is not None)
            self.compliance.count("expired", data is None)
            self.compliance.count("delivered_bytes", len(data or b""))
            if data and (limit_s := self.terms.settings(label.subject).get("latency_s")):
                self.compliance.check("latency", now - label.queued_at <= limit_s)
        elif kind == "object" and data and label.note[1] in self.remote_watches:
            self.remote_watches[label.note[1]].handle_arrival(label.note[2])
        elif (
            not label.subject
            and kind
            and (one := self._notices.get(tuple(label.note)))
            and one.label is label
        ):
            del self._notices[tuple(label.note)]
        if (
            data
            and label.subject
            and self.context.dispatcher_reports.followers.get(self.client.name)
        ):
            fields = self.context.codecs.unpack(data)
            if kind == "object":
                fields = {
                    "value": {
                        name: one for name, one in fields.items() if name not in ("op", "watch")
                    }
                }
            security = self.terms.security(label.subject, label.security)
            self.context.dispatcher_reports.report_acknowledged(
                self.client.name,
                {"value": None} | fields | {"subject": label.subject},
                security,
                now,
            )

    def _compute_terms(self) -> SessionTerms:
        settings, chosen, client = self.context.settings, self.saved["settings"], self.client
        modules = set(settings.modules) & set(
            settings.modules if chosen["modules"] is None else chosen["modules"]
        )
        rules = [
            *chosen["rules"],
            *(
                rule
                for name in chosen["profiles"]
                for rule in self.context.profiles.by_name.get(name, ())
            ),
        ]
        links = {
            name: {
                "security": one.security,
                "compression": one.compression if "compression" in modules else "none",
            }
            for name, one in settings.links.items()
        }
        ids = {name: dictionary_id(content) for name, content in settings.dictionaries.items()}
        return SessionTerms(
            [
                {
                    name: one
                    for name, one in rule.items()
                    if name == "match" or MODULE_OF[name] in modules
                }
                for rule in rules
            ],
            links,
            [list(level) for level in settings.levels],
            client.security,
            client.publish,
            {name: one for name, one in ids.items() if one in self.saved["dictionaries"]},
        )
