"""One client's session at the gateway: its terms, its queue, and what goes into that."""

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
from odsbus.daemons._service.leases import age_s, lease_of
from odsbus.daemons.link import pipeline, sources
from odsbus.daemons.link.commons import Commons
from odsbus.daemons.link.compliance import Compliance
from odsbus.daemons.link.content import Content
from odsbus.daemons.link.mirror import Mirror
from odsbus.daemons.link.rules import MODULE_OF
from odsbus.daemons.link.settings import Client
from odsbus.transports.datalink.assembly import Assembly
from odsbus.transports.datalink.channel import ReliableChannel
from odsbus.transports.datalink.outbox import LinkOutbox
from odsbus.transports.datalink.packets import BUS
from odsbus.transports.datalink.packing import Fields, dictionary_id, pack
from odsbus.transports.datalink.queue import Item, Label
from odsbus.transports.datalink.terms import Terms

_FOR_THE_CLIENT = ("match", "priority", "ttl_s", "links", "compression")

_log = logging.getLogger("odsbus.link")


class Session:
    def __init__(
        self, commons: Commons, client: Client, accept: Callable[["Session", bytes, str], None]
    ) -> None:
        """From what the store has of it."""
        self.commons, self.client, self.owner = commons, client, f"session {client.name}"
        store = commons.store
        self.facts: Fields = store.get("sessions", client.name)
        self.compliance = Compliance(store, self.owner)
        self.terms = self._work_out_terms()
        self.outbox = LinkOutbox(
            store,
            self.owner,
            commons.codecs,
            self.terms,
            commons.settings.queue_bytes,
            self._handle_end,
        )
        assembly = Assembly(store, self.owner, lambda data, link: accept(self, data, link))
        self.channel = ReliableChannel(self.outbox, assembly, lambda *_: None)
        self.courier = commons.courier(f"{commons.settings.name}-{client.name}")
        self.courier.refused = self.tell_refused
        self.mirrors: dict[str, Mirror] = {}
        self.run = secrets.token_hex(4)  # When this changes, the client opens its watches again.
        self.calls = 0
        self.is_over = False
        self._preferences, self._summaries = (
            sources.Preferences(),
            sources.Summaries(store, self.owner),
        )
        self._notices: dict[Any, Item] = {
            tuple(one.label.note): one
            for one in self.outbox.items.values()
            if not one.label.subject and one.label.note
        }
        self._saved_at = 0.0

    def remember(self, **facts: Any) -> None:
        self.facts |= facts
        self.commons.store.put("sessions", self.client.name, self.facts)

    def tell(self, fields: Fields, topic: tuple[str, ...] | None = None) -> None:
        """A notice replaces one on the same topic that has not yet left."""
        if (earlier := self._notices.pop(topic, None)) and not earlier.number:
            self.outbox.cancel(earlier)
        item = self.outbox.add(Label("", time.time(), note=topic and list(topic)), pack(fields))
        if topic:
            self._notices[topic] = item

    def tell_gap(self, pattern: str, reason: str) -> None:
        self.tell({"op": "gap", "pattern": pattern, "reason": reason}, ("gap", pattern))

    def tell_refused(self, reason: str) -> None:
        _log.warning("%s: %s", self.client.name, reason)
        if not self.is_over:
            self.tell({"op": "refused", "reason": reason}, ("refused",))

    def renew_terms(self) -> None:
        self.outbox.max_bytes = self.commons.settings.queue_bytes
        terms = self._work_out_terms()
        if terms != self.terms:
            self.terms = terms
            self.compliance.forget()
            self.outbox.agree(terms)
            for mirror in self.mirrors.values():
                mirror.review()
        brief = [
            {name: rule[name] for name in _FOR_THE_CLIENT if name in rule} for rule in terms.rules
        ]
        told = asdict(terms) | {"rules": [rule for rule in brief if len(rule) > 1]}
        if told != self.facts.get("told"):
            self.remember(told=told)
            self.tell({"op": "terms", "value": told}, ("terms",))

    @contextmanager
    def guarding(self, pattern: str) -> Iterator[None]:
        """A certified message would come again after a crash, and stop the gateway for good."""
        try:
            yield
        except sqlite3.Error:
            raise
        except Exception as error:
            _log.error(
                "a message on %s has failed the rules of %s: %r", pattern, self.client.name, error
            )
            self.compliance.check("delivery", False)
            self.tell_gap(pattern, f"a message was dropped: {error!s:.200}")

    def handle_event(self, pattern: str, event: Content | odsbus.Gap, now: float) -> None:
        if isinstance(event, odsbus.Gap):
            self.compliance.count("gaps")
            self.tell_gap(pattern, event.reason)
            return
        settings, compliance = self.terms.settings(event.subject), self.compliance
        if lost := compliance.lost_before(pattern, event):
            compliance.check("delivery", False, lost)
            self.tell_gap(
                pattern, "some messages never reached the gateway, by their sequence numbers"
            )
        if (security := pipeline.security_of(event, self.terms)) is None:
            compliance.count("withheld")
            if (
                self.terms.security(event.subject, event.headers.get("security", 0))
                <= self.terms.clearance
            ):
                self.tell_gap(pattern, "a message was dropped: none of its links may carry it")
            return
        is_late = "interval_s" in settings and compliance.is_late(
            pattern, event.subject, settings, now
        )
        if pipeline.objection(event, settings, compliance, now):
            return
        thing = (
            sources.thing_of(pattern, event, settings)
            if settings.keys() & {"prefer", "summarise"}
            else ""
        )
        if "prefer" in settings and self._preferences.is_outranked(
            thing, event.source, settings, now
        ):
            compliance.count("filtered")
        elif not (
            "summarise" in settings
            and self._summaries.gather(thing, pattern, event, security, settings, now)
        ):
            self._enqueue(pattern, event, security, now, **({"late": True} if is_late else {}))

    def prepare(
        self, content: Content, security: int, now: float, **marks: Any
    ) -> tuple[Label, Fields]:
        commons = self.commons
        return pipeline.prepare(
            content,
            commons.new_id(),
            security,
            self.terms,
            commons.notary,
            self.client.name,
            now,
            **marks,
        )

    def lags(self) -> dict[str, Any]:
        """The news for a beat: each watch's lag, and under BUS what the bus adds to those."""
        bus, unread_s = self.commons.bus, self.commons.errands.urgent_wait_s()
        lease_s, oldest_s, lags, complete = lease_of(bus), 0.0, {}, []
        for name, mirror in self.mirrors.items():
            seconds = age_s(bus, mirror.watch) if mirror.watch else math.inf
            if seconds == math.inf:
                lags[name] = [None]
                continue
            lags[name] = mirror.lag(unread_s, max(0.0, seconds - lease_s))
            oldest_s = max(oldest_s, min(seconds, lease_s))
            if lags[name][1:] and mirror.is_complete:
                complete.append(name)
        return lags and lags | {BUS: [math.ceil(10 * oldest_s) / 10, *complete]}

    def close_mirror(self, name: str, reason: str = "") -> None:
        if mirror := self.mirrors.pop(name, None):
            mirror.close()
            if mirror.watch:
                self.commons.errands.start(mirror.watch.close, lambda *_: None)
        if reason:
            self.tell({"op": "unwatched", "watch": name, "reason": reason})

    def attend(self, now: float) -> None:
        for pattern, summary in self._summaries.take_due(now, self.commons.settings.name):
            security = pipeline.security_of(summary, self.terms)
            if security is not None and pattern in self.facts["patterns"]:
                with self.guarding(pattern):
                    self._enqueue(pattern, summary, security, now)
        for name, mirror in list(self.mirrors.items()):
            if mirror.fault:
                self.close_mirror(name, mirror.fault)
        self.channel.set_filled(self.courier.bytes / self.outbox.max_bytes)
        dispatch, is_up = self.commons.dispatch, bool(self.channel.wires)
        if is_up:
            if self.facts["is_reported"]:
                dispatch.tell_all(self.client, "reachable", since=now)
            if self.facts["is_reported"] or now - self._saved_at > 10:
                self._saved_at = now
                self.remember(heard=now, is_reported=False)
            self.facts["heard"] = now
        elif (
            not self.facts["is_reported"]
            and now - self.facts["heard"] >= self.commons.settings.unreachable_s
        ):
            self.remember(is_reported=True)
            dispatch.tell_all(
                self.client, "unreachable", since=self.facts["heard"], queued=self.outbox.count
            )

    def report(self) -> Fields:
        state = {
            "links": sorted(self.channel.wires),
            "heard": self.facts["heard"],
            "patterns": self.facts["patterns"],
        }
        state |= {
            "queued": self.outbox.count,
            "queued_bytes": self.outbox.bytes,
            "settings": self.facts["settings"],
        }
        return state | self.compliance.report(time.time())

    def _enqueue(
        self, pattern: str, content: Content, security: int, now: float, **marks: Any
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
            self.tell_gap(pattern, f"a message was dropped: {error}")

    def _handle_end(self, label: Label, data: bytes | None) -> None:
        kind, now = label.note[0] if label.note else "", time.time()
        if kind == "message" and label.note[1] in self.facts["patterns"]:
            self.compliance.check("delivery", data is not None)
            self.compliance.count("expired", data is None)
            self.compliance.count("delivered_bytes", len(data or b""))
            if data and (limit_s := self.terms.settings(label.subject).get("latency_s")):
                self.compliance.check("latency", now - label.queued_at <= limit_s)
        elif kind == "object" and data and label.note[1] in self.mirrors:
            self.mirrors[label.note[1]].handle_arrival(label.note[2])
        elif (
            not label.subject
            and kind
            and (one := self._notices.get(tuple(label.note)))
            and one.label is label
        ):
            del self._notices[tuple(label.note)]
        if data and label.subject and self.commons.dispatch.followers.get(self.client.name):
            fields = self.commons.codecs.unpack(data)
            if kind == "object":
                fields = {
                    "value": {
                        name: one for name, one in fields.items() if name not in ("op", "watch")
                    }
                }
            security = self.terms.security(label.subject, label.security)
            self.commons.dispatch.tell_acknowledged(
                self.client.name,
                {"value": None} | fields | {"subject": label.subject},
                security,
                now,
            )

    def _work_out_terms(self) -> Terms:
        settings, chosen, client = self.commons.settings, self.facts["settings"], self.client
        modules = set(settings.modules) & set(
            settings.modules if chosen["modules"] is None else chosen["modules"]
        )
        rules = [
            *chosen["rules"],
            *(
                rule
                for name in chosen["profiles"]
                for rule in self.commons.dispatch.profiles.get(name, ())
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
        return Terms(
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
            {name: one for name, one in ids.items() if one in self.facts["dictionaries"]},
        )
