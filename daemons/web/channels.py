"""Sends a watch's or a subscription's events to a page, one frame each time that the page asks.

A frame never ends inside an owner's batch, so a page gets all of that or none.

Nothing is queued here. A slow page leaves its watch unread, so the client library treats it like
any slow reader: it gets a gap, and then the current state.
"""

import dataclasses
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
from odsbus.daemons.web.object_states import PageObjectStates
from odsbus.daemons.web.requests import Request, field

_MAX_FRAME_EVENTS = 1000
_MAX_FRAME_CHARACTERS = 256 * 1024  # The last event, or the last batch, may exceed both.
_MAX_UNCONFIRMED = 1000
_POLLS_A_LEASE = 15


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
    """The framing and flow control that watches and subscriptions share."""

    _events: odsbus.AsyncWatch | odsbus.AsyncSubscription

    def __init__(self, page: PageContext) -> None:
        self._page = page
        self._wanted = 0
        self._asked = trio.Event()
        self._cancel_scope = trio.CancelScope()
        self._timeout_s: float | None = None  # How long a frame waits for its first event.
        self._caught_up_at = 0.0  # When the page last had no unread events.

    def ask_for(self, count: int) -> None:
        self._wanted = max(1, min(count, _MAX_FRAME_EVENTS))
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
                    while not (texts := await self._frame()):
                        if report := self._idle_report():
                            await send(json.dumps({"op": "report", "id": number, "report": report}))
                    events = ", ".join(texts)
                    await send(f'{{"op": "events", "id": {number}, "events": [{events}]}}')
            finally:
                await self._events.close()  # Or the daemon would save it under the page's name.

    async def _open(self) -> None:
        raise NotImplementedError

    def _texts(self, event: Any) -> list[str]:
        return [event_json(event)]

    def _idle_report(self) -> dict[str, Any] | None:
        return None

    async def _first_event(self) -> Any:
        try:
            return await self._events.get(self._timeout_s)
        except odsbus.Timeout:
            return None

    async def _frame(self) -> list[str]:
        texts: list[str] = []
        size = whole = 0  # The first `whole` texts hold no part of a batch.
        is_in_batch = False
        event: Any
        while is_in_batch or (len(texts) < self._wanted and size < _MAX_FRAME_CHARACTERS):
            try:
                event = await self._events.get(0)
            except odsbus.Error as error:
                is_caught_up = isinstance(error, odsbus.Timeout)
                # An error other than a time-out is raised again by the next `get`.
                event = None if texts else await self._first_event()
                self._caught_up_at = boottime() if is_caught_up else self._caught_up_at
            if event is None:
                break
            for text in self._texts(event):
                texts.append(text)
                size += len(text)
            is_in_batch = event.more if hasattr(event, "tag") else is_in_batch
            whole = whole if is_in_batch else len(texts)
        return texts[:whole]  # A watch that has ended drops the rest of its batch.


class SubscriptionChannel(PageChannel):
    """A page's subscription. If the page is a lease behind, its backlog becomes a gap."""

    def __init__(self, page: PageContext, request: Request) -> None:
        super().__init__(page)
        self._pattern = field(request, "pattern", str)

    async def _open(self) -> None:
        self._events = await self._page.bus.subscribe(self._pattern)
        self._caught_up_at = boottime()

    async def _frame(self) -> list[str]:
        if boottime() - self._caught_up_at <= self._page.lease_s:
            return await super()._frame()
        await self._events.close()
        await self._open()
        return [event_json(odsbus.Gap("this page fell too far behind"))]


class WatchChannel(PageChannel):
    """A page's watch. It adds claims, states, freshness reports and confirmation numbers."""

    _events: odsbus.AsyncWatch

    def __init__(self, page: PageContext, request: Request) -> None:
        super().__init__(page)
        self._domain = page.bus.domain(field(request, "domain", str))
        tags = request.get("tags")
        self._watch_arguments = (
            tags if type(tags) is list else field(request, "tags", str, ">"),
            field(request, "attributes", list, None),
            field(request, "max_rate", float, None),
            field(request, "max_age", float, "lease"),
            request.get("where"),
            request.get("deadband"),
        )
        self._claims = page.claims.verified(self._domain.name, field(request, "claims", list, []))
        self._wants_reports = field(request, "reports", bool, False)
        self._reports: PageFreshness | None = None
        self._wants_states = field(request, "states", bool, False)
        self._states: PageObjectStates | None = None
        self._poll_s = page.lease_s / _POLLS_A_LEASE
        self._corrected_at = 0.0

    async def _open(self) -> None:
        claims, self._claims = self._claims, {}
        self._events = await watch_again(self._domain, claims, *self._watch_arguments)
        if self._wants_reports:
            self._reports = PageFreshness(self._events, self._domain.name, self._page.lease_s)
        if self._wants_states:
            self._states = PageObjectStates(self._events)
        if self._reports or self._states:
            self._timeout_s = self._poll_s

    async def _frame(self) -> list[str]:
        texts = await super()._frame()
        if self._states and boottime() - self._corrected_at >= self._poll_s:
            self._corrected_at = boottime()
            texts += map(json.dumps, self._states.correct_some_stale())
        return texts

    def _idle_report(self) -> dict[str, Any] | None:
        return self._reports.poll(None) if self._reports else None

    def _texts(self, event: Any) -> list[str]:
        corrections = []
        fields = self._reports.fields_of(event) if self._reports else {}
        if isinstance(event, odsbus.Created | odsbus.Live | odsbus.Stale):
            claim = odsbus.relay.claim_of(self._events, event.tag)
            fields["claim"] = self._page.claims.signed(self._domain.name, event.tag, claim)
        elif awaits_confirmation(event):
            fields["confirmation"] = self._page.expect_confirmation(event)
        if self._states:
            fields |= self._states.fields_of(event)
            if isinstance(event, odsbus.Synced):
                corrections = self._states.correct_all()
        elif isinstance(event, odsbus.Changed) and event.removed:
            # This page may not know `removed`, and would go on showing the old values.
            nulls = dict.fromkeys(event.removed)
            event = dataclasses.replace(event, attributes=event.attributes | nulls)
        text = event_json(event)
        if fields:
            text = f"{text[:-1]}, {json.dumps(fields)[1:]}"
        return [*map(json.dumps, corrections), text]
