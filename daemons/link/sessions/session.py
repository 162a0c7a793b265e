"""One client's session at the gateway."""

import logging
import math
import secrets
import sqlite3
import time
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from itertools import chain
from typing import Any

from odsbus._clock import boottime
from odsbus.daemons._service import audit
from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.processing import pipeline
from odsbus.daemons.link.processing.compliance import ComplianceTracker
from odsbus.daemons.link.profiles import check_profile_name
from odsbus.daemons.link.rules import MODULES, check_rules
from odsbus.daemons.link.sessions.context import GatewayContext
from odsbus.daemons.link.sessions.messages import MessageDelivery
from odsbus.daemons.link.sessions.watches import RemoteWatch, rounded_up
from odsbus.daemons.link.settings import ClientSettings
from odsbus.transports.datalink.channel import ReliableChannel
from odsbus.transports.datalink.outbox import LinkOutbox
from odsbus.transports.datalink.packets import BUS
from odsbus.transports.datalink.packing import Fields, dictionary_id, pack
from odsbus.transports.datalink.reassembly import Reassembler
from odsbus.transports.datalink.scheduler import ItemLabel, OutboxItem
from odsbus.transports.datalink.terms import SessionTerms

MAX_PROFILES = 8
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
        store, max_bytes = context.store, context.settings.queue_bytes
        self.saved: Fields = store.get("sessions", client.name)
        self.compliance = ComplianceTracker(store, self.owner)
        self.terms = self._compute_terms()
        self.outbox = LinkOutbox(
            store, self.owner, context.codecs, self.terms, max_bytes, self._handle_end
        )
        reassembler = Reassembler(store, self.owner, partial(accept, self))
        self.channel = ReliableChannel(self.outbox, reassembler)
        self.bus_publisher = context.bus_publisher(f"{context.settings.name}-{client.name}")
        self.bus_publisher.refused = self.notify_refused
        self.remote_watches: dict[str, RemoteWatch] = {}
        # When this changes, the client opens its watches again.
        self.incarnation = secrets.token_hex(4)
        self.calls = 0
        self.is_over = False
        self.messages = MessageDelivery(self)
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
        audit.log_refusal("%s: %s", self.client.name, reason)
        if not self.is_over:
            self.notify({"op": "refused", "reason": reason}, ("refused",))

    def configure(self, rules: Any, profiles: Any, modules: Any, is_restored: bool = False) -> None:
        """Checks and applies the client's settings. Restored ones may name a deleted profile."""
        settings, offered = self.context.settings, self.context.settings.modules
        if modules is not None and (type(modules) is not list or set(modules) - set(offered)):
            raise ValueError(f"the modules on offer are {', '.join(offered)}")
        if type(profiles) is not list or len(profiles) > MAX_PROFILES:
            raise ValueError(f"the profiles are a list of up to {MAX_PROFILES} names")
        for name in profiles:
            if check_profile_name(name) not in self.context.profiles.by_name and not is_restored:
                raise ValueError(f"there is no profile {name}")
        usable = offered if modules is None else modules
        rules = check_rules(rules, usable, settings.links, settings.dictionaries, is_restored)
        modules = modules and sorted(set(modules))
        self.save(settings={"rules": rules, "profiles": profiles, "modules": modules})
        self.renew_terms()

    def start_subscription(self, pattern: str) -> None:
        """A pattern that the preload covers shares its listener, so each message comes once."""
        if (source := self.context.current.covering(pattern)) not in (None, pattern):
            self.save(sources=self.saved.get("sources", {}) | {pattern: source})
        self.save(patterns=[*self.saved["patterns"], pattern])
        self.messages.start_preload(pattern, time.time())

    def source_of(self, pattern: str) -> str:
        """The pattern of the gateway's listener that feeds this subscription."""
        return str(self.saved.get("sources", {}).get(pattern, pattern))

    def fed_by(self, source: str) -> list[str]:
        sources = self.saved.get("sources", {})
        own = [source] if source in self.saved["patterns"] and source not in sources else []
        return own + [pattern for pattern, one in sources.items() if one == source]

    def end_subscription(self, pattern: str, reason: str = "") -> None:
        """With a reason, the client is told."""
        self.save(patterns=[one for one in self.saved["patterns"] if one != pattern])
        sources = self.saved.get("sources", {})
        self.save(sources={name: one for name, one in sources.items() if name != pattern})
        self.compliance.forget(pattern)
        self.messages.end(pattern)
        self.outbox.cancel_where(lambda item: (item.label.note or [])[:2] == ["message", pattern])
        if reason:
            self.notify({"op": "ended", "pattern": pattern, "reason": reason})

    def renew_terms(self) -> None:
        self.outbox.max_bytes = self.context.settings.queue_bytes
        terms = self._compute_terms()
        if terms != self.terms:
            earlier, self.terms = self.terms, terms
            self.compliance.forget()
            self.outbox.apply_terms(terms)
            self.messages.handle_new_rules(earlier.rules, time.time())
            for remote_watch in self.remote_watches.values():
                remote_watch.review()
        brief = [_only(rule, _FOR_THE_CLIENT) for rule in terms.rules]
        told = asdict(terms) | {"rules": [rule for rule in brief if len(rule) > 1]}
        if told != self.saved.get("told"):
            self.save(told=told)
            self.notify({"op": "terms", "value": told}, ("terms",))

    @contextmanager
    def containing_errors(self, pattern: str) -> Iterator[None]:
        """Turns an error while processing a message into a gap for the client.

        A crash would not help: a certified message would come again, and stop each restart.
        """
        try:
            yield
        except sqlite3.Error:
            raise
        except Exception as error:
            text = "a message on %s has failed the rules of %s: %r"
            _log.error(text, pattern, self.client.name, error)
            self.note_lost(pattern, f"a message was dropped: {error!s:.200}")

    def prepare(
        self, content: MessageContent, security: int, now: float, **marks: Any
    ) -> tuple[ItemLabel, Fields]:
        label, fields, steps = pipeline.prepare(content, security, self.terms, now, **marks)
        fields["id"] = self.context.new_id()
        if self.terms.settings(content.subject).get("provenance"):
            provenance = self.context.signer.sign(self.client.name, fields, content, steps)
            fields["headers"]["provenance"] = provenance
        return label, fields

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

    def tick(self, now: float, until: float) -> None:
        self.messages.tick(now, until)
        for name, remote_watch in list(self.remote_watches.items()):
            remote_watch.source.refresh()
            if remote_watch.fault:
                self.close_watch(name, remote_watch.fault)
        ages = (one.max_age_s for one in self.remote_watches.values())
        self.channel.max_age_s = min(ages, default=math.inf)
        self.channel.set_filled(self.bus_publisher.bytes / self.outbox.max_bytes)
        self._report_reachability(now)

    def report(self) -> Fields:
        state = {"links": sorted(self.channel.connections)}
        state |= _only(self.saved, ("heard", "patterns", "settings"))
        queue = {"queued": self.outbox.count, "queued_bytes": self.outbox.bytes}
        queue |= {"held": self.messages.held.count}
        state["preloading"] = list(self.messages.preloads)
        return state | queue | self.compliance.report(time.time())

    def _report_reachability(self, now: float) -> None:
        report = partial(self.context.dispatcher_reports.report_status, self.client)
        heard, is_reported = self.saved["heard"], self.saved["is_reported"]
        if self.channel.connections:
            if is_reported:
                report("reachable", since=now)
            if is_reported or now - self._saved_at > 10:
                self._saved_at = now
                self.save(heard=now, is_reported=False)
            self.saved["heard"] = now
        elif not is_reported and now - heard >= self.context.settings.unreachable_s:
            self.save(is_reported=True)
            report("unreachable", since=heard, queued=self.outbox.count)

    def note_lost(self, pattern: str, reason: str, count: int = 1) -> None:
        self.compliance.check("delivery", False, count)
        self.notify_gap(pattern, reason)

    def _handle_end(self, label: ItemLabel, data: bytes | None) -> None:
        kind, now = label.note[0] if label.note else "", time.time()
        if kind == "message" and label.note[1] in self.saved["patterns"]:
            self.compliance.check("delivery", data is not None)
            self.compliance.count("expired", data is None)
            self.compliance.count("delivered_bytes", len(data or b""))
            since = label.note[2] if label.note[2:] else label.queued_at
            if data and since and (limit_s := self.terms.settings(label.subject).get("latency_s")):
                self.compliance.check("latency", now - since <= limit_s)
        elif kind == "object" and data and label.note[1] in self.remote_watches:
            self.remote_watches[label.note[1]].handle_arrival(label.note[2])
        elif kind and (notice := self._notices.get(tuple(label.note))) and notice.label is label:
            del self._notices[tuple(label.note)]
        reports = self.context.dispatcher_reports
        if data and label.subject and reports.followers.get(self.client.name):
            item = self.context.codecs.unpack(data)
            security = self.terms.security(label.subject, label.security)
            reports.report_acknowledged(self.client.name, label.subject, item, security)

    def _compute_terms(self) -> SessionTerms:
        settings, chosen, client = self.context.settings, self.saved["settings"], self.client
        modules = set(settings.modules)
        if chosen["modules"] is not None:
            modules &= set(chosen["modules"])
        usable = {"match", *(name for module in modules for name in MODULES[module])}
        profiles = [self.context.profiles.by_name.get(name, ()) for name in chosen["profiles"]]
        rules = [_only(rule, usable) for rule in chain(chosen["rules"], *profiles)]
        links = {
            name: {
                "security": one.security,
                "compression": one.compression if "compression" in modules else "none",
            }
            for name, one in settings.links.items()
        }
        levels = [list(level) for level in settings.levels]
        ids = {name: dictionary_id(content) for name, content in settings.dictionaries.items()}
        shared = {name: one for name, one in ids.items() if one in self.saved["dictionaries"]}
        return SessionTerms(rules, links, levels, client.security, client.publish, shared)


def _only(fields: Fields, names: Container[str]) -> Fields:
    return {name: value for name, value in fields.items() if name in names}
