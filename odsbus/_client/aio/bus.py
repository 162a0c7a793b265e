"""The async client: the threaded client's methods, awaited, under trio or asyncio.

A cancelled `publish`, `set`, `update` or `delete` has sent nothing, and a cancelled `get` has
taken no event. A cancelled `create`, batch, edit, call,
confirmed change or certified message may have happened.
"""

import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Any, Literal

from odsbus._client.aio.driver import AsyncDriver
from odsbus._client.aio.handles import (
    AsyncCollector,
    AsyncEditServer,
    AsyncMember,
    AsyncObjectBatch,
    AsyncOwnedObject,
    AsyncServer,
    AsyncSubscription,
    AsyncTransaction,
    AsyncWatch,
)
from odsbus._client.aio.task_group import connection_tasks
from odsbus._client.core import discovery, waiting_steps
from odsbus._client.core.calls.caller import TIMEOUT_S
from odsbus._client.core.certified.commits import CommitBatch, refuse_certified_options
from odsbus._client.core.discovery import DISCOVERY_S
from odsbus._client.core.frame_dispatch import WELCOME_S
from odsbus._client.core.history.fetching import HISTORY_S, history
from odsbus._client.core.objects import lookups
from odsbus._client.core.objects.writes import checked_options
from odsbus._client.handle_bases import BusBase, DomainBase, OnEdit, check_callback
from odsbus._events import Active, Gap, Message, Model, Standby, WatchEvent
from odsbus._protocol.channel_specs import (
    MaxAge,
    member_spec,
    servant_spec,
    subscription_spec,
    watch_spec,
)
from odsbus._protocol.subjects import key_pattern, object_key
from odsbus._protocol.watch_filters import model_defaults
from odsbus._results import Hole, Listener, PastState, Replies, Servant
from odsbus._socket_path import SocketPath


@asynccontextmanager
async def open_bus(
    name: str | None = None,
    *,
    socket: SocketPath = None,
    timeout: float | None = 0,
    watchdog: float | None = None,
    idl_types: bool = False,
) -> AsyncIterator["AsyncBus"]:
    """Connect for the length of an `async with` block. The arguments are those of `connect()`."""
    driver = AsyncDriver(name, socket, watchdog, idl_types)
    async with connection_tasks(driver.close) as tasks:
        try:
            await driver.start(tasks, timeout)
            yield AsyncBus(driver)
        finally:
            await driver.close()


class AsyncBus(BusBase):
    """See `Bus`. Get one from `open_bus()`."""

    _driver: AsyncDriver

    def __init__(self, driver: AsyncDriver) -> None:
        self._driver = driver
        self._edits = AsyncEditServer(driver)

    async def publish(
        self,
        subject: str,
        value: Any,
        *,
        headers: dict[str, Any] | None = None,
        certified: bool = False,
        id: str | None = None,
        expires: float | None = None,
        timeout: float | None = None,
        require_listener: bool = True,
    ) -> None:
        if certified:
            self._driver.check_outside_transaction()
            batch = CommitBatch().publish(subject, value, headers, id, expires, require_listener)
            await self._driver.run(self._driver.core.commits.commit(batch, timeout))
        elif id is None and expires is None and timeout is None:
            await self._driver.before_publishing()
            self._driver.outbox.publish(subject, value, headers)
            self._driver.after_publishing()
        else:
            refuse_certified_options(id=id, expires=expires, timeout=timeout)

    async def flush(self, timeout: float | None = None) -> None:
        await self._driver.run(waiting_steps.flush(self._driver.core, timeout))

    async def subscribe(
        self,
        pattern: str,
        *,
        callback: Callable[[Message[Model] | Gap], object] | None = None,
        durable: str | None = None,
        bounded: bool = False,
        model: type[Model] | None = None,
    ) -> AsyncSubscription[Model]:
        """`callback` may be an async function. It runs in a task of its own."""
        spec = subscription_spec(pattern, durable, bounded)
        return await AsyncSubscription[Model](self._driver)._open(spec, callback, model=model)

    def transaction(self, *, timeout: float | None = None) -> AsyncTransaction:
        return AsyncTransaction(self._driver, timeout)

    async def certify(
        self, pattern: str, listeners: Iterable[str], *, timeout: float | None = None
    ) -> None:
        await self._driver.run(self._driver.core.commits.certify(pattern, listeners, timeout))

    async def listeners(self, *, timeout: float | None = None) -> list[Listener]:
        return await self._driver.run(self._driver.core.commits.listeners(timeout))

    async def drain(self, timeout: float | None = None) -> int:
        return await self._driver.run(self._driver.core.commits.drain(timeout))

    async def serve(
        self,
        patterns: str | Iterable[str],
        servant: object,
        *,
        reply: Literal["always", "never"] = "always",
        durable: str | None = None,
        interface: type | None = None,
        on_gap: Callable[[Gap], object] | None = None,
    ) -> AsyncServer:
        spec = servant_spec(patterns, reply, durable)
        return await AsyncServer(self._driver, servant, interface, on_gap)._open(spec)

    async def invoke(
        self, subject: str, method: str, *arguments: Any, timeout: float | None = TIMEOUT_S
    ) -> Any:
        steps = self._driver.core.calls.invoke(subject, method, arguments, timeout)
        return await self._driver.run(steps)

    async def invoke_all(
        self,
        subject: str,
        method: str,
        *arguments: Any,
        expect: Iterable[str] | None = None,
        timeout: float | None = TIMEOUT_S,
    ) -> Replies:
        steps = self._driver.core.calls.invoke_all(subject, method, arguments, expect, timeout)
        return await self._driver.run(steps)

    async def invoke_each(
        self,
        subject: str,
        method: str,
        *arguments: Any,
        expect: Iterable[str] | None = None,
        timeout: float | None = TIMEOUT_S,
    ) -> AsyncCollector:
        steps = self._driver.core.calls.invoke_each(subject, method, arguments, expect, timeout)
        return AsyncCollector(self._driver, await self._driver.run(steps))

    async def invoke_oneway(
        self,
        subject: str,
        method: str,
        *arguments: Any,
        certified: bool = False,
        id: str | None = None,
        expires: float | None = None,
        timeout: float | None = None,
        require_listener: bool = True,
    ) -> None:
        driver = self._driver
        if certified:
            driver.check_outside_transaction()
            batch = CommitBatch().invoke(subject, method, arguments, id, expires, require_listener)
            await driver.run(driver.core.commits.commit(batch, timeout))
        else:
            refuse_certified_options(id=id, timeout=timeout)
            await driver.change(
                driver.core.calls.invoke_oneway, subject, method, arguments, expires
            )

    def domain(self, name: str) -> "AsyncDomain":
        return AsyncDomain(self, name)

    async def domains(self, *, timeout: float | None = DISCOVERY_S) -> list[str]:
        return sorted(await self._driver.run(discovery.domains(self._driver.core, timeout)))

    async def servants(
        self, pattern: str = ">", *, timeout: float | None = DISCOVERY_S
    ) -> list[Servant]:
        return await self._driver.run(discovery.servants(self._driver.core, pattern, timeout))

    async def resume(
        self, *, callback: Callable[[Any], object] | None = None
    ) -> list[AsyncSubscription | AsyncWatch]:
        resumed: list[AsyncSubscription | AsyncWatch] = []
        for spec in await self._request("resume"):
            events = (AsyncWatch if spec["kind"] == "watch" else AsyncSubscription)(self._driver)
            resumed.append(await events._open(spec, callback))
        return resumed

    async def status(self) -> dict[str, Any]:
        status: dict[str, Any] = await self._request("status")
        return status

    async def close(self) -> None:
        await self._driver.close()

    async def _request(self, op: str) -> Any:
        return await self._driver.run(self._driver.core.requests.ask(op, WELCOME_S))


class AsyncDomain(DomainBase):
    """See `Domain`."""

    _bus: AsyncBus
    _driver: AsyncDriver

    async def create(
        self,
        tag: str,
        attributes: object = None,
        *,
        stale: bool | str = False,
        at: datetime | None = None,
        expect_every: float | None = None,
        on_edit: OnEdit = None,
        take_over: bool = True,
    ) -> AsyncOwnedObject:
        """`on_edit` may be an async function."""
        driver, key = self._driver, object_key(self.name, tag)
        creation = self._creation(attributes, stale, at, expect_every, on_edit)
        driver.check_outside_transaction()
        if on_edit:
            await self._bus._edits.open()
        if take_over:
            owned, pending = await driver.change(driver.core.create, key, creation)
        else:
            steps = lookups.create_unless_owned(driver.core, self.name, tag, creation)
            owned, pending = await driver.run(steps)
        await driver.wait(pending.ready)
        pending.result()
        return AsyncOwnedObject(driver, owned)

    async def create_all(
        self,
        objects: Mapping[str, object],
        *,
        expect_every: float | None = None,
        on_edit: OnEdit = None,
    ) -> dict[str, AsyncOwnedObject]:
        driver, common = self._driver, self._creation(None, False, None, expect_every, on_edit)
        driver.check_outside_transaction()
        if on_edit:
            await self._bus._edits.open()
        made = await driver.run(waiting_steps.create_all(driver.core, self.name, objects, common))
        return {owned.tag: AsyncOwnedObject(driver, owned) for owned in made}

    def batch(self) -> AsyncObjectBatch:
        return AsyncObjectBatch(self, self._driver, self._bus._edits)

    async def edit(
        self,
        tag: str,
        changes: object = None,
        *,
        remove: Iterable[str] | None = None,
        if_revision: int | None = None,
        timeout: float | None = TIMEOUT_S,
    ) -> int:
        driver, options = self._driver, checked_options(None, remove, False, if_revision)
        driver.check_outside_transaction()
        return await driver.run(
            lookups.edit(driver.core, self.name, tag, changes, options, timeout)
        )

    async def watch(
        self,
        tags: str | Iterable[str] = ">",
        attributes: Iterable[str] | None = None,
        *,
        callback: Callable[[WatchEvent], object] | None = None,
        max_rate: float | None = None,
        max_age: MaxAge = "lease",
        where: Mapping[str, object] | None = None,
        deadband: Mapping[str, float] | None = None,
        model: type[Model] | None = None,
    ) -> AsyncWatch[Model]:
        filters = where, deadband, model_defaults(model, where, deadband)
        spec = watch_spec(self.name, tags, attributes, max_rate, max_age, *filters)
        return await AsyncWatch[Model](self._driver)._open(spec, callback, model=model)

    async def history(
        self,
        tag: str,
        *,
        seconds: float,
        watch: AsyncWatch | None = None,
        timeout: float | None = HISTORY_S,
    ) -> list[PastState | Hole]:
        steps = history(self._driver.core, time.time, self.name, tag, seconds, watch, timeout)
        return await self._driver.run(steps)

    async def standby(
        self,
        group: str,
        tags: str,
        *,
        weight: int = 0,
        callback: Callable[[Active[AsyncOwnedObject] | Standby], object] | None = None,
        on_edit: OnEdit = None,
    ) -> AsyncMember:
        spec = member_spec(self.name, tags, group, weight)
        check_callback(on_edit, "on_edit")
        if on_edit:
            await self._bus._edits.open()
        return await AsyncMember(self._driver)._open(spec, callback, on_edit=on_edit)

    async def purge(self, tags: str) -> None:
        await self._driver.change(self._driver.core.purge, key_pattern(self.name, tags))
