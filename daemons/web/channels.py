"""Sends a watch's or a subscription's events to a page, one batch each time that the page asks.

Nothing is queued here. A slow page leaves its watch unread, so the client library treats it like
any slow reader: it gets a gap, and then the current state.
"""

import itertools
import json
from collections.abc import Awaitable, Callable
from typing import Any

import trio

import odsbus
from odsbus._bounded import BoundedDict
from odsbus._cli.text import event_json
from odsbus._clock import boottime
from odsbus.daemons._service.gateway_watch import awaits_confirmation, watch_again
from odsbus.daemons.web.claims import ClaimSigner
from odsbus.daemons.web.freshness import PageFreshness
from odsbus.daemons.web.requests import Request, field

_MAX_BATCH_EVENTS = 1000
_MAX_BATCH_CHARACTERS = 256 * 1024  # The last event of a batch may exceed it.
_MAX_UNCONFIRMED = 1000
_REPORT_POLLS_A_LEASE = 15


class PageContext:
    """What one page's channels share, such as the changes that wait for it to show them."""

    def __init__(self, bus: odsbus.AsyncBus, status: dict[str, Any]) -> None:
        self.bus = bus
        self.lease_s: float = status["lease_s"]
        self.claims = ClaimSigner(status["host_id"])
        self._unconfirmed = BoundedDict[int, odsbus.Changed](_MAX_UNCONFIRMED)
        self._numbers = itertools.count(1)

    def expect_confirmation(self, event: odsbus.Changed) -> int:
        number = next(self._numbers)
        self._unconfirmed[number] = event
        return number

    def confirm(self, number: int) -> None:
        if event := self._unconfirmed.pop(number, None):
            event.confirm()


class PageChannel:
    """The batching and flow control that watches and subscriptions share."""

    _events: odsbus.AsyncWatch | odsbus.AsyncSubscription

    def __init__(self, page: PageContext) -> None:
        self._page = page
        self._wanted = 0
        self._asked = trio.Event()
        self._cancel_scope = trio.CancelScope()
        self._timeout_s: float | None = None  # How long a batch waits for its first event.
        self._caught_up_at = 0.0  # When the page last had no unread events.

    def ask_for(self, count: int) -> None:
        self._wanted = max(1, min(count, _MAX_BATCH_EVENTS))
        self._asked.set()

    def close(self) -> None:
        self._cancel_scope.cancel()

    async def run(self, number: int, send: Callable[[str], Awaitable[None]]) -> None:
        with self._cancel_scope:
            await self._open()
            try:
                await send(f'{{"op": "opened", "id": {number}}}')
                while True:
                    await self._asked.wait()
                    self._asked = trio.Event()
                    while not (texts := await self._batch()):
                        if report := self._idle_report():
                            await send(json.dumps({"op": "report", "id": number, "report": report}))
                    events = ", ".join(texts)
                    await send(f'{{"op": "events", "id": {number}, "events": [{events}]}}')
            finally:
                await self._events.close()  # Or the daemon would save it under the page's name.

    async def _open(self) -> None:
        raise NotImplementedError

    def _text(self, event: Any) -> str:
        return event_json(event)

    def _idle_report(self) -> dict[str, Any] | None:
        return None

    async def _first_event(self) -> Any:
        try:
            return await self._events.get(self._timeout_s)
        except odsbus.Timeout:
            return None

    async def _batch(self) -> list[str]:
        texts: list[str] = []
        size = 0
        event: Any
        while len(texts) < self._wanted and size < _MAX_BATCH_CHARACTERS:
            try:
                event = await self._events.get(0)
            except odsbus.Error as error:
                is_caught_up = isinstance(error, odsbus.Timeout)
                # An error other than a time-out is raised again by the next `get`.
                event = None if texts else await self._first_event()
                self._caught_up_at = boottime() if is_caught_up else self._caught_up_at
            if event is None:
                break
            texts.append(self._text(event))
            size += len(texts[-1])
        return texts


class SubscriptionChannel(PageChannel):
    """A page's subscription. If the page is a lease behind, its backlog becomes a gap."""

    def __init__(self, page: PageContext, request: Request) -> None:
        super().__init__(page)
        self._pattern = field(request, "pattern", str)

    async def _open(self) -> None:
        self._events = await self._page.bus.subscribe(self._pattern)
        self._caught_up_at = boottime()

    async def _batch(self) -> list[str]:
        if boottime() - self._caught_up_at <= self._page.lease_s:
            return await super()._batch()
        await self._events.close()
        await self._open()
        return [event_json(odsbus.Gap("this page fell too far behind"))]


class WatchChannel(PageChannel):
    """A page's watch. It adds claims, freshness reports and confirmation numbers to the events."""

    _events: odsbus.AsyncWatch

    def __init__(self, page: PageContext, request: Request) -> None:
        super().__init__(page)
        self._domain = page.bus.domain(field(request, "domain", str))
        self._watch_arguments = (
            field(request, "tags", str, ">"),
            field(request, "attributes", list, None),
            field(request, "max_rate", float, None),
            field(request, "max_age", float, "lease"),
            request.get("where"),
            request.get("deadband"),
        )
        self._claims = page.claims.verified(self._domain.name, field(request, "claims", list, []))
        self._wants_reports = field(request, "reports", bool, False)
        self._reports: PageFreshness | None = None

    async def _open(self) -> None:
        claims, self._claims = self._claims, {}
        self._events = await watch_again(self._domain, claims, *self._watch_arguments)
        if self._wants_reports:
            self._reports = PageFreshness(self._events, self._domain.name, self._page.lease_s)
            self._timeout_s = self._page.lease_s / _REPORT_POLLS_A_LEASE

    def _idle_report(self) -> dict[str, Any] | None:
        return self._reports.poll(None) if self._reports else None

    def _text(self, event: Any) -> str:
        text = event_json(event)
        if self._reports and (fields := self._reports.fields_of(event)):
            text = f"{text[:-1]}, {json.dumps(fields)[1:]}"
        if isinstance(event, odsbus.Created | odsbus.Live | odsbus.Stale):
            claim = odsbus.relay.claim_of(self._events, event.tag)
            signed = self._page.claims.signed(self._domain.name, event.tag, claim)
            return f'{text[:-1]}, "claim": "{signed}"}}'
        if awaits_confirmation(event):
            return f'{text[:-1]}, "confirmation": {self._page.expect_confirmation(event)}}}'
        return text
