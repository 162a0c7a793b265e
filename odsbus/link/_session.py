"""`connect`, and the `Session` that it returns."""

import contextlib
import math
import os
import time
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from odsbus import _errors as errors
from odsbus._events import Message
from odsbus._protocol.subjects import check_attribute, check_pattern, check_publishable, key_pattern
from odsbus._protocol.values.encode import encode
from odsbus.link._core import SessionCore
from odsbus.link._inbox import message_of
from odsbus.link._subscription import Subscription
from odsbus.link._watch import Watch
from odsbus.transports.curve.addresses import parse_address
from odsbus.transports.datalink.connection import MIN_MAX_AGE_S
from odsbus.transports.datalink.dialer import GatewayDialer
from odsbus.transports.datalink.packing import Fields, pack, read_dictionary
from odsbus.transports.datalink.scheduler import ItemLabel
from odsbus.transports.datalink.sockets import DEFAULT_PORT, KEYS
from odsbus.transports.datalink.store import CLIENT, LinkStore
from odsbus.transports.datalink.terms import CONTROL, matches

_MAX_HEADER_BYTES = 60_000  # The bus's limit, less what the gateway adds.
_ERRORS: dict[str, type[Exception]] = {"ValueError": ValueError} | {
    one.__name__: one for one in (errors.Refused, errors.NoServant, errors.NoDaemon, errors.Timeout)
}

FilePath = str | os.PathLike[str]


def connect(
    gateway: str | Iterable[str],
    *,
    gateway_key: str,
    key_file: FilePath,
    state: FilePath,
    dictionaries: Iterable[FilePath] = (),
    queue_mb: float = 64,
) -> "Session":
    """Returns at once. The session connects by itself, on each of the gateway's addresses."""
    given = [gateway] if isinstance(gateway, str) else gateway
    addresses = [parse_address(one, DEFAULT_PORT) for one in given]
    if not 1 <= len(addresses) <= 16:
        raise ValueError("give 1 to 16 addresses of the gateway")
    if not 0 < queue_mb <= 512:
        raise ValueError("queue_mb must be above 0, and at most 512")
    try:
        public = KEYS.public_key(gateway_key)
    except ValueError as error:
        raise ValueError(f"gateway_key: {error}") from None
    key, contents = KEYS.load(Path(key_file)), [read_dictionary(Path(one)) for one in dictionaries]
    store = LinkStore(state, CLIENT)
    dialers = [GatewayDialer(one, key, public) for one in dict.fromkeys(addresses)]
    max_bytes = math.ceil(queue_mb * (1 << 20))
    return Session(SessionCore(store, store.codecs(contents), dialers, max_bytes))


class Session:
    """A client's session with the gateway. It outlives connections. Any thread may use it."""

    def __init__(self, core: SessionCore) -> None:
        self._core = core
        self._subscriptions: dict[str, Subscription] = {}
        self._watches: weakref.WeakSet[Watch] = weakref.WeakSet()

    @property
    def links(self) -> list[str]:
        """The classes of the links that are up."""
        with self._core.changed:
            return [] if self._core.closed else sorted(self._core.channel.connections)

    @property
    def problem(self) -> str:
        """Why no link is up, or the empty string."""
        with self._core.changed:
            return self._core.closed or self._core.problem

    @property
    def patterns(self) -> list[str]:
        """The patterns of its subscriptions, including those made by earlier runs."""
        with self._core.changed:
            return list(self._core.inbox.patterns)

    def offer(self, *, timeout: float | None = 60) -> dict[str, Any]:
        return dict(self._request("offer", timeout)["value"])

    def report(self, *, timeout: float | None = 60) -> dict[str, Any]:
        return dict(self._request("report", timeout)["value"])

    def configure(
        self,
        rules: Iterable[Mapping[str, Any]] = (),
        *,
        profiles: Iterable[str] = (),
        modules: Iterable[str] | None = None,
        timeout: float | None = 60,
    ) -> None:
        """Replaces the session's settings, also for what is already queued."""
        chosen = None if modules is None else _names(modules)
        listed = [dict(one) for one in rules]
        settings = {"rules": listed, "profiles": _names(profiles), "modules": chosen}
        encode(settings)
        self._request("configure", timeout, **settings)
        with self._core.transaction():
            self._core.store.put("", "settings", settings)

    def subscribe(self, pattern: str, *, timeout: float | None = 60) -> Subscription:
        """Subscribes. An existing subscription is returned at once, with its unread messages."""
        check_pattern(pattern)
        core = self._core
        with core.transaction():
            if pattern not in core.inbox.patterns or pattern in core.store.get("", "unsure", []):
                self._subscribe(pattern, timeout)
            if pattern not in self._subscriptions or self._subscriptions[pattern]._is_closed:
                self._subscriptions[pattern] = Subscription(core, pattern)
            return self._subscriptions[pattern]

    def watch(
        self,
        domain: str,
        tags: str = ">",
        attributes: Iterable[str] | None = None,
        *,
        max_age: float | None = None,
    ) -> Watch:
        key_pattern(domain, tags)
        if attributes is not None:
            attributes = [check_attribute(one).decode() for one in _names(attributes)]
        if max_age is not None and not max_age >= MIN_MAX_AGE_S:
            raise ValueError(
                f"max_age must be at least {MIN_MAX_AGE_S} seconds, not {max_age!r}: "
                "no link can show that a value is younger"
            )
        request = {"domain": domain, "tags": tags, "attributes": attributes, "max_age": max_age}
        with self._core.transaction():
            self._watches.add(watch := Watch(self._core, request))
            return watch

    def publish(
        self,
        subject: str,
        value: Any,
        *,
        headers: Mapping[str, Any] | None = None,
        id: str | None = None,
        expires: float | None = None,
    ) -> None:
        """Queues a message. Returns once it is on this client's disk."""
        check_publishable(subject)
        core, headers, now = self._core, dict(headers or {}), time.time()
        encode(value)
        if len(encode(headers)) > _MAX_HEADER_BYTES:
            raise ValueError(f"the headers have over {_MAX_HEADER_BYTES:,} bytes")
        if id is not None and not 0 < len(id.encode()) <= 255:
            raise ValueError("an id has 1 to 255 bytes")
        if expires is not None and not 0 < expires < 1e10:
            raise ValueError(f"expires must be a number of seconds above 0, not {expires!r}")
        with core.transaction():
            terms = core.terms
            security = terms.security(subject, headers.get("security", 0))
            if not any(matches(one, subject) for one in terms.publish):
                raise errors.Refused(f"the gateway does not let this client publish on {subject}")
            if security > terms.clearance or (terms.links and not terms.route(subject, security)):
                raise errors.Refused(
                    f"this client, or each of its links for {subject}, is below that security level"
                )
            lives = [one for one in (expires, terms.settings(subject).get("ttl_s")) if one]
            end = now + min(lives) if lives else None
            id = id or f"{core.session[:8]}{core.new_id()}"
            message = {"id": id, "subject": subject, "headers": headers, "value": value}
            data = pack({"op": "publish", **message})
            priority = terms.priority(subject, headers.get("priority"))
            self._check_room(data, priority)
            label = ItemLabel(subject, now, priority, security, end, end, is_bulk=True)
            core.outbox.add(label, data)

    def invoke(self, subject: str, method: str, *arguments: Any, timeout: float | None = 60) -> Any:
        check_publishable(subject)
        call = {"subject": subject, "method": method, "value": list(arguments)}
        encode(call["value"])
        return self._request("invoke", timeout, subject, **call)["value"]

    def query(
        self,
        service: str,
        parameters: Mapping[str, str | int | float] | None = None,
        *,
        path: str = "",
        body: str | bytes | None = None,
        timeout: float | None = 120,
    ) -> Message:
        """A GET, or with `body` a POST, to one of the gateway's HTTP services."""
        check_publishable(subject := f"HTTP.{service}")
        texts = {name: str(one) for name, one in (parameters or {}).items()}
        asked = {"service": service, "path": path, "parameters": texts}
        encode([asked, body])
        reply = self._request("query", timeout, subject, value=body, **asked)
        with self._core.transaction():
            try:
                return message_of(reply | {"signer": self._core.store.get("", "signer")})
            except ValueError as error:
                raise errors.Error(f"the answer was dropped: {error}") from None

    def flush(self, timeout: float | None = None) -> int:
        """Waits until the gateway has all that was published. Returns how many expired instead."""
        core, began = self._core, time.monotonic()
        with core.transaction():
            pending = [order for order, item in core.outbox.items.items() if item.label.is_bulk]

            def is_delivered() -> bool:
                while pending and not ((item := core.outbox.items.get(pending[-1])) and item.size):
                    pending.pop()
                return not pending

            core.wait(is_delivered, timeout, "acknowledgement")
            # Any refusal of those messages arrives before the reply to this ping.
            self._request("ping", timeout and max(0, began + timeout - time.monotonic()))
            refusal, expired, core.refusal, core.expired = core.refusal, core.expired, "", 0
        if refusal:
            raise errors.Refused(refusal)
        return expired

    def end(self, timeout: float | None = 60) -> None:
        """Flushes, and has both ends forget the session. Unread messages are dropped."""
        self.flush(timeout)
        core = self._core
        with core.transaction():
            self._request("end", timeout)
            for table in "facts", "outbox", "parts", "inbox":
                core.store.delete(table)
            core.store.commit()
            core.closed = "the session has ended"
        self._close()

    def close(self) -> None:
        """Disconnects. The gateway keeps the session for the next program with this state file."""
        with contextlib.suppress(errors.Closed), self._core.transaction():
            for subscription in self._subscriptions.values():
                subscription._remove_handed_out()
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object = None, *_: object) -> None:
        if error is None:
            self.close()
        else:  # The last message may not have been dealt with.
            self._close()

    def _close(self) -> None:
        self._core.close("the session is closed")
        for watch in self._watches:
            watch._mark_all_stale()

    def _subscribe(self, pattern: str, timeout: float | None) -> None:
        """Saves the pattern first, because messages can come before the reply.

        It stays under "unsure" until the reply, so that it is asked for again after a crash.
        """
        core = self._core
        unsure = set(core.store.get("", "unsure", []))
        core.inbox.open(pattern)
        core.store.put("", "unsure", sorted(unsure | {pattern}))
        try:
            self._request("subscribe", timeout, pattern=pattern)
        except (errors.Refused, ValueError):
            core.inbox.close(pattern)
            raise
        core.store.put("", "unsure", sorted(set(core.store.get("", "unsure")) - {pattern}))

    def _request(self, op: str, timeout: float | None, kind: str = "", /, **fields: Any) -> Fields:
        core = self._core
        with core.transaction():
            request = core.new_id()
            data = pack({"op": op, "request": request, "timeout": timeout, **fields})
            if kind:
                self._check_room(data, CONTROL)
            # A caller is waiting, so this goes first among the items of its priority.
            due = time.time() if kind else None
            item = core.outbox.add(ItemLabel(kind, time.time(), due=due, note="ask"), data)
            core.replies[request] = None
            try:
                reply = core.wait(lambda: core.replies[request], timeout, "answer")
            finally:
                del core.replies[request]
                if not core.closed:
                    core.outbox.cancel(item)
        if reply.get("error") == "RemoteError":
            raise errors.RemoteError(reply["type"], reply["reason"])
        if "error" in reply:
            raise _ERRORS.get(reply["error"], errors.Error)(reply["reason"])
        return reply

    def _check_room(self, data: bytes, priority: int) -> None:
        outbox = self._core.outbox
        if not outbox.has_room(len(data), priority):
            raise errors.BufferFull(
                f"{outbox.count:,} items of {outbox.bytes:,} bytes already wait for the gateway"
            )


def _names(given: Iterable[str]) -> list[str]:
    if isinstance(given, str):
        raise TypeError(f"give a list of names, such as [{given!r}]")
    return list(given)
