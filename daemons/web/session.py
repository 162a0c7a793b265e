"""One page's WebSocket, and its own connection to the daemon. docs/web.md has the protocol."""

import contextlib
import json
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import trio
from starlette.types import Receive, Scope, Send

import odsbus
from odsbus._clock import boottime
from odsbus._protocol.edits import edited_session
from odsbus._protocol.subjects import object_key
from odsbus._protocol.values.json_form import from_json, to_json
from odsbus.daemons._service import logs
from odsbus.daemons.web.caller import Caller
from odsbus.daemons.web.channels import PageChannel, PageContext, SubscriptionChannel, WatchChannel
from odsbus.daemons.web.requests import Request, error_text, field, revision_field
from odsbus.daemons.web.settings import WebSettings

VERSION = 1
MAX_REQUEST_BYTES = 16 * 1024 * 1024
_MAX_CHANNELS = 256
_MAX_CALLS = 64
_MAX_CALL_S = 3600
_HELLO_S = 5
_BEATS_A_LEASE = 6
_LONGEST_BEAT_S = 0.5
_SILENT_LEASES = 3
_REFUSALS = (odsbus.Error, TypeError, ValueError)


class _GoneError(Exception):
    """The page has closed its socket, or is silent."""


@dataclass(eq=False)
class BusEndpoint:
    """The ASGI application behind /bus."""

    _settings: WebSettings
    _bus_socket: str | Path | None
    _count: int = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await receive()
        await send({"type": "websocket.accept"})
        # One task writes. A write that was cancelled halfway would spoil the compression.
        outgoing, to_write = trio.open_memory_channel[str](0)
        self._count += 1
        try:
            async with trio.open_nursery() as tasks, outgoing:
                tasks.start_soon(_write, to_write, send)
                try:
                    await self._serve(Caller.of(scope), receive, outgoing)
                except _GoneError:
                    pass
                except _REFUSALS as error:
                    await outgoing.send(error_text(None, error))
        finally:
            self._count -= 1
        with contextlib.suppress(trio.BusyResourceError):  # Hypercorn is closing it already.
            await send({"type": "websocket.close"})
        with trio.move_on_after(0.5):  # Hypercorn would wait for ever to hand over what is left.
            while (await receive())["type"] != "websocket.disconnect":
                pass

    async def _serve(
        self, caller: Caller, receive: Receive, outgoing: trio.MemorySendChannel[str]
    ) -> None:
        settings, hello = self._settings, await _read(receive, _HELLO_S)
        heard_at = boottime()
        if self._count > settings.max_browsers:
            caller.log_refusal(" a page: max_browsers are connected")
            raise odsbus.Refused(f"the gateway has its limit of {settings.max_browsers} pages")
        if (hello["op"], hello.get("version")) != ("hello", VERSION):
            raise ValueError(f"the first request must be a hello, of version {VERSION}")
        name = field(hello, "name", str, None)
        if name is not None and not settings.may_be_called(name):
            caller.log_refusal(" the name %.100r", name)
            raise odsbus.Refused(f"pages may not be called {name[:100]!r}: see --allow-name")
        async with odsbus.open_bus(name, socket=self._bus_socket) as bus:
            status = await bus.status()
            logs.name_host(status["host"])
            caller.log_connection(bus.name)
            session = _PageSession(PageContext(bus, status), caller, settings, outgoing.send)
            await session.run(hello, heard_at, receive)


async def _write(texts: trio.MemoryReceiveChannel[str], send: Send) -> None:
    async for text in texts:
        await send({"type": "websocket.send", "text": text})


async def _read(receive: Receive, timeout_s: float) -> Request:
    with trio.move_on_after(timeout_s):
        message = await receive()
        if message["type"] == "websocket.receive":
            try:
                request = json.loads(message.get("text") or "")
            except (ValueError, RecursionError):
                request = None
            if type(request) is not dict or type(request.get("op")) is not str:
                raise ValueError("a request must be a JSON object with an op, in a text frame")
            return request
    raise _GoneError


@dataclass(eq=False)
class _PageSession:
    """Handles one page's requests, and sends it heartbeats."""

    _page: PageContext
    _caller: Caller
    _settings: WebSettings
    _send: Callable[[str], Awaitable[None]]

    def __post_init__(self) -> None:
        self._bus, self._lease_s = self._page.bus, self._page.lease_s
        self._channels: dict[int, PageChannel] = {}
        self._calls = 0
        self._echo = ""
        self._heard_at = 0.0  # When the ping that is echoed came.

    async def run(self, hello: Request, heard_at: float, receive: Receive) -> None:
        self._take_ping(hello, heard_at)
        await self._send(self._beat("welcome", name=self._bus.name, lease_s=self._lease_s))
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self._keep_beating)
            try:
                while True:
                    request = await _read(receive, _SILENT_LEASES * self._lease_s)
                    await self._handle(request, tasks)
            except (_GoneError, *_REFUSALS) as error:
                ending = error  # Raised outside, or the nursery would wrap it in a group.
            tasks.cancel_scope.cancel()
        raise ending

    def _beat(self, op: str, **more: object) -> str:
        """A heartbeat. It echoes the page's last ping, which bounds the age of all earlier frames.

        With `heard_at` the page can convert the times in a report to its own clock.
        """
        beat = {"clock": boottime(), "echo": self._echo, "heard_at": self._heard_at}
        return to_json({"op": op, "daemon": self._bus.connected} | beat | more)

    async def _keep_beating(self) -> None:
        while True:
            await trio.sleep(min(self._lease_s / _BEATS_A_LEASE, _LONGEST_BEAT_S))
            await self._send(self._beat("beat"))

    def _take_ping(self, request: Request, heard_at: float) -> None:
        self._echo = field(request, "at", str, "")[:100].encode(errors="replace").decode()
        self._heard_at = heard_at

    async def _handle(self, request: Request, tasks: trio.Nursery) -> None:
        op = request["op"]
        if op == "ping":
            return self._take_ping(request, boottime())
        number = field(request, "id", int)
        try:
            if op == "invoke":
                self._check_may_invoke(request)
                self._admit_call(request)
                tasks.start_soon(self._answer, number, self._invoke, request)
            elif op == "edit":
                self._check_may_edit(request)
                self._admit_call(request)
                tasks.start_soon(self._answer, number, self._edit, request)
            elif op in ("watch", "subscribe"):
                self._channels[number] = self._new_channel(number, request)
                tasks.start_soon(self._run_channel, number)
            elif op == "confirm":
                self._page.confirm(number)
            elif op not in ("more", "close"):
                raise ValueError(f"there is no op {op[:40]!r}")
            elif channel := self._channels.get(number):  # It may have been refused meanwhile.
                channel.ask_for(field(request, "count", int)) if op == "more" else channel.close()
        except _REFUSALS as error:
            await self._send(error_text(number, error))
        return None

    def _new_channel(self, number: int, request: Request) -> PageChannel:
        if number in self._channels:
            raise ValueError(f"the id {number} is in use")
        if len(self._channels) >= _MAX_CHANNELS:
            self._caller.log_refusal(" (%s) one more watch or subscription", self._bus.name)
            raise odsbus.Refused(f"a page may have {_MAX_CHANNELS} watches and subscriptions")
        kind = SubscriptionChannel if request["op"] == "subscribe" else WatchChannel
        return kind(self._page, request)

    async def _run_channel(self, number: int) -> None:
        try:
            await self._channels[number].run(number, self._send)
        except _REFUSALS as error:
            await self._send(error_text(number, error))
        finally:
            del self._channels[number]

    def _check_may_invoke(self, request: Request) -> None:
        subject = field(request, "subject", str)
        if not self._settings.may_invoke(subject):
            self._caller.log_refusal(" (%s) a call on %.100r", self._bus.name, subject)
            raise odsbus.Refused(f"pages may not invoke {subject[:100]!r}: see --allow-invoke")
        if edited_session(subject.encode(errors="replace")) is not None:
            self._caller.log_refusal(" (%s) an edit that was sent as a call", self._bus.name)
            raise odsbus.Refused("pages may not send an edit as a call: see --allow-edit")

    def _check_may_edit(self, request: Request) -> None:
        key = object_key(field(request, "domain", str), field(request, "tag", str))
        if not self._settings.may_edit(key):
            self._caller.log_refusal(" (%s) an edit of %r", self._bus.name, key.decode())
            raise odsbus.Refused(f"pages may not edit {key.decode()!r}: see --allow-edit")

    def _admit_call(self, request: Request) -> None:
        """An edit counts as a call."""
        # A clearance that was held up on the way must not be given after its page has given up.
        if boottime() - field(request, "clock", float, math.inf) > self._lease_s:
            raise odsbus.Refused("the call took longer than a lease to reach the gateway")
        if self._calls >= _MAX_CALLS:
            self._caller.log_refusal(" (%s) one more call at once", self._bus.name)
            raise odsbus.Refused(f"a page may wait for {_MAX_CALLS} calls at once")
        self._calls += 1

    async def _answer(
        self, number: int, perform: Callable[[Request, float], Awaitable[Any]], request: Request
    ) -> None:
        try:
            timeout = field(request, "timeout", float, 5.0)
            if not 0 <= timeout <= _MAX_CALL_S:
                raise ValueError(f"timeout must be 0 to {_MAX_CALL_S} seconds")
            value = await perform(request, timeout)
            answer = to_json({"op": "result", "id": number, "value": value})
        except (*_REFUSALS, RecursionError) as error:
            answer = error_text(number, error)
        await self._send(answer)
        self._calls -= 1

    async def _invoke(self, request: Request, timeout: float) -> Any:
        arguments = from_json(json.dumps(field(request, "arguments", list, [])))
        subject, method = request["subject"], field(request, "method", str)
        what = f"a call of {method[:100]} on {subject[:255]}"
        self._caller.log_request(self._bus.name, "call", subject[:255], what)
        return await self._bus.invoke(subject, method, *arguments, timeout=timeout)

    async def _edit(self, request: Request, timeout: float) -> str:
        key = f"{request['domain']}.{request['tag']}"
        self._caller.log_request(self._bus.name, "edit", key, f"an edit of {key}")
        revision = await self._bus.domain(request["domain"]).edit(
            request["tag"],
            from_json(json.dumps(field(request, "changes", dict, {}))),
            remove=field(request, "remove", list, None),
            if_revision=revision_field(request, "if_revision"),
            timeout=timeout,
        )
        return str(revision)
