"""Checks and carries out a client's requests. Nothing in a request is trusted."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import odsbus
from odsbus import Refused
from odsbus._protocol.subjects import check_pattern, common, key_pattern
from odsbus.daemons.link.bus.watch import BusWatch
from odsbus.daemons.link.bus.work_queue import MAX_AT_ONCE
from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.gateway_subjects import grants
from odsbus.daemons.link.processing import pipeline
from odsbus.daemons.link.sessions import http_queries
from odsbus.daemons.link.sessions.session import ClientSession
from odsbus.daemons.link.sessions.watches import MAX_OBJECTS, RemoteWatch
from odsbus.transports.datalink.outbox import MAX_ITEMS
from odsbus.transports.datalink.packets import LinkFault
from odsbus.transports.datalink.packing import METHODS, Fields, pack
from odsbus.transports.datalink.scheduler import ItemLabel
from odsbus.transports.datalink.terms import CONTROL, matches

MAX_PATTERNS = 50
MAX_WATCHES = 16
MAX_CALLS = 8
MAX_WAIT_S = 300

_UNREADABLE = (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError)
_FAULTS = (odsbus.Error, *_UNREADABLE)


def accept(session: ClientSession, data: bytes, link: str) -> None:
    """Handles one request. Raises LinkFault if the client keeps sending into full queues."""
    outbox = session.outbox
    queued_bytes = max(outbox.bytes, session.bus_publisher.bytes)
    if outbox.count > 2 * MAX_ITEMS or queued_bytes > 2 * outbox.max_bytes + (256 << 20):
        raise LinkFault("it goes on sending, though its queues are full")
    fields: Fields = {}
    try:
        fields = session.context.codecs.unpack(data)
        if fields.get("op") not in _HANDLERS:
            raise Refused("this gateway does not know that request")
        _HANDLERS[fields["op"]](session, fields | {"link": link})
    except _FAULTS as error:
        _fail(session, fields, error)


def check_allowed(session: ClientSession, action: str, pattern: str) -> None:
    """Raises Refused. A leading wildcard does not grant any gateway's subjects."""
    prefix = session.context.settings.prefix
    if not grants(getattr(session.client, action), pattern, prefix):
        raise Refused(f"the gateway does not let {session.client.name} {action} on {pattern}")


def check_watch(session: ClientSession, domain: str, tags: str) -> None:
    """Refuses a watch that is only partly allowed: a display could not tell that it had a part."""
    key_pattern(domain, tags)
    pattern, terms = f"ODS.{domain}.create.{tags}", session.terms
    check_allowed(session, "subscribe", pattern)
    highest = min(terms.clearance, max(one["security"] for one in terms.links.values()))
    too_high = [one.encode() for one, level in terms.levels if level > highest]
    if any(common(one, pattern.encode()) for one in too_high):
        raise Refused(
            f"some of {pattern} is above the security level of this client, or of all links"
        )


def _check_security(session: ClientSession, subject: str, name: str) -> int:
    if (security := session.terms.permitted_security(subject)) is None:
        raise Refused(f"{name} is above the security level of this client, or of its links")
    return security


def _answer(
    session: ClientSession, asked: Fields, label: ItemLabel | None = None, /, **fields: Any
) -> None:
    if type(request := asked.get("request")) is str and not session.is_over:
        data = pack({"op": "reply", "to": request[:64], **fields})
        if label and len(data) > 1000 and not session.outbox.has_room(len(data), CONTROL):
            raise odsbus.Error("the answer was dropped: the queue at the gateway is full")
        session.outbox.add(label or ItemLabel("", time.time()), data)


def _fail(session: ClientSession, asked: Fields, error: Exception) -> None:
    is_plain = isinstance(error, odsbus.Error | ValueError)
    reason = str(error) if is_plain else f"it cannot be read: {error!r}"
    reason = reason[:1000].encode(errors="replace").decode()
    if isinstance(error, odsbus.RemoteError):
        _answer(session, asked, error="RemoteError", type=error.type, reason=error.message[:1000])
    elif "request" in asked:
        kind = type(error) if isinstance(error, odsbus.Error) else ValueError
        _answer(session, asked, error=kind.__name__, reason=reason)
    elif asked.get("op") == "watch":
        session.close_watch(str(asked.get("watch"))[:64], reason)
    elif asked.get("op") == "subscribe":
        pattern = str(asked.get("pattern"))[:255]
        session.notify({"op": "ended", "pattern": pattern, "reason": reason})
    else:
        session.notify_refused(reason)


def _offer(session: ClientSession, fields: Fields) -> None:
    settings, client = session.context.settings, session.client
    offer = {
        "name": client.name,
        "modules": settings.modules,
        "links": session.terms.links,
        "compression": [*METHODS, *(f"zstd:{name}" for name in session.terms.dictionaries)],
        "dictionaries": list(settings.dictionaries),
        "profiles": sorted(session.context.profiles.by_name)[:200],
        "preload": {
            pattern: since
            for pattern, since in session.context.current.since.items()
            if any(common(pattern.encode(), one.encode()) for one in client.subscribe)
        },
    }
    rights = "subscribe", "publish", "invoke", "services", "security"
    _answer(session, fields, value=offer | {name: getattr(client, name) for name in rights})


def _configure(session: ClientSession, fields: Fields) -> None:
    session.configure(fields["rules"], fields["profiles"], fields["modules"], "again" in fields)
    _answer(session, fields)


def _subscribe(session: ClientSession, fields: Fields) -> None:
    pattern = check_pattern(fields["pattern"]).decode()
    check_allowed(session, "subscribe", pattern)
    if pattern not in session.saved["patterns"]:
        if len(session.saved["patterns"]) >= MAX_PATTERNS:
            raise Refused(f"a session can have {MAX_PATTERNS} subscriptions")
        session.start_subscription(pattern)

    def on_done(error: Exception | None) -> None:
        session.calls -= 1
        if error and not session.is_over:
            session.end_subscription(pattern)
            _fail(session, fields, Refused(str(error)))
        else:
            _answer(session, fields)

    if session.calls > 2 * MAX_PATTERNS:
        raise Refused("too many of this session's requests wait for the bus")
    session.calls += 1
    session.context.subscriptions.want(session.source_of(pattern), on_done)


def _watch(session: ClientSession, fields: Fields) -> None:
    name, work_queue, known = fields["watch"], session.context.work_queue, fields["value"]
    if (
        not name.startswith(session.saved["run"])
        or len(name) > 64
        or name in session.remote_watches
    ):
        return  # A repeat, or from an earlier run of the client.
    check_watch(session, fields["domain"], fields["tags"])
    if len(session.remote_watches) >= MAX_WATCHES or work_queue.running >= 2 * MAX_AT_ONCE:
        raise Refused(f"a session can have {MAX_WATCHES} watches, or the gateway is too busy")
    if len(known) > MAX_OBJECTS or not all(
        type(one) is str and one and matches(fields["tags"], tag) for tag, one in known.items()
    ):
        raise ValueError("it names objects that it does not watch")
    for tag in known:
        key_pattern(fields["domain"], tag)
    bus_watch = partial(BusWatch, session.context.bus, work_queue)
    remote_watch = RemoteWatch(fields, session.channel, lambda: session.terms, bus_watch)
    session.remote_watches[name] = remote_watch
    remote_watch.source.open(fields["domain"], fields["tags"], partial(session.close_watch, name))


def _publish(session: ClientSession, fields: Fields) -> None:
    subject = check_pattern(fields["subject"]).decode()
    headers, link, terms = dict(fields["headers"]), fields["link"], session.terms
    check_allowed(session, "publish", subject)
    security = terms.security(subject, headers.get("security", 0))
    if security > min(terms.clearance, terms.links[link]["security"]):
        raise Refused(f"a message on {subject} is above the security level of its client or link")
    priority, source = terms.priority(subject, headers.get("priority")), session.client.name
    headers |= {"source": source, "link": link, "priority": priority, "security": security}
    session.bus_publisher.add(subject, fields["value"], headers, fields["id"], priority)


def _run_after_commit(
    session: ClientSession,
    fields: Fields,
    work: Callable[[float], Any],
    answer: Callable[[Any, float], None],
) -> None:
    """Runs `work` on another thread, after the request's commit, so that it never runs twice."""
    work_queue, timeout = session.context.work_queue, fields["timeout"]
    wait_s = MAX_WAIT_S if timeout is None else min(MAX_WAIT_S, max(0.001, timeout))
    if session.calls >= MAX_CALLS or work_queue.running >= MAX_AT_ONCE:
        raise Refused(f"{MAX_CALLS} requests of this session, or {MAX_AT_ONCE} of all, are running")

    def on_done(result: Any, error: Exception | None) -> None:
        session.calls -= 1
        try:
            if error is None and not session.is_over:
                answer(result, time.time() + (timeout or 86400))
        except _FAULTS as failure:
            error = failure
        if error:
            _fail(session, fields, error)

    session.calls += 1
    start = partial(work_queue.run_in_thread, partial(work, wait_s), on_done)
    session.context.after_commit.append(start)


def _invoke(session: ClientSession, fields: Fields) -> None:
    subject, context = check_pattern(fields["subject"]).decode(), session.context
    check_allowed(session, "invoke", subject)
    _check_security(session, subject, subject)
    name = f"{context.settings.name}-{session.client.name}"

    def call(wait_s: float) -> Any:
        with odsbus.connect(name, socket=context.bus.socket) as bus:
            return bus.invoke(subject, fields["method"], *fields["value"], timeout=wait_s)

    def answer(result: Any, expires: float) -> None:
        label = ItemLabel(subject, time.time(), due=time.time(), expires=expires)
        _answer(session, fields, label, value=result)

    _run_after_commit(session, fields, call, answer)


def _query(session: ClientSession, fields: Fields) -> None:
    name, body = fields["service"], fields["value"]
    if name not in session.client.services:
        raise Refused(f"the gateway lists no service {name!r:.60} for {session.client.name}")
    service = session.context.settings.services[name]
    if body is not None and not (service.post and type(body) in (str, bytes)):
        raise Refused(f"{name} takes no POST, or none but of text and bytes")
    target = http_queries.target_of(service, fields["path"], fields["parameters"])
    _check_security(session, subject := f"HTTP.{name}", name)

    def answer(content: MessageContent, expires: float) -> None:
        now, settings = time.time(), session.terms.settings(subject)
        verdict = pipeline.judge(content, settings, now)
        pipeline.count(verdict, session.compliance)
        marks = pipeline.marks_of(verdict)
        if reason := verdict.reason:
            steps, marks = [f"dropped all, by {reason}"], {"dropped": reason}
            content = MessageContent(subject, None, name, content.headers, steps)
        security = _check_security(session, subject, name)  # The terms may have changed.
        label, message = session.prepare(content, security, now, **marks)
        _answer(session, fields, label._replace(due=now, expires=expires), **message)

    fetch = partial(http_queries.fetch, name, service, target, body)
    _run_after_commit(session, fields, fetch, answer)


def _end(session: ClientSession, fields: Fields) -> None:
    """Marks the session as ending. It is removed once its links are down."""
    for pattern in session.saved["patterns"]:
        session.end_subscription(pattern)
    session.save(is_ending=True)
    _answer(session, fields)


_HANDLERS: dict[Any, Callable[[ClientSession, Fields], None]] = {
    "offer": _offer,
    "configure": _configure,
    "subscribe": _subscribe,
    "unsubscribe": lambda session, fields: session.end_subscription(fields["pattern"]),
    "watch": _watch,
    "unwatch": lambda session, fields: session.close_watch(fields["watch"]),
    "publish": _publish,
    "invoke": _invoke,
    "query": _query,
    "report": lambda session, fields: _answer(session, fields, value=session.report()),
    "ping": _answer,
    "end": _end,
}
