"""Carries the engine's datagrams over one subject of a NATS cluster.

Core NATS can lose messages as UDP can, as when a server dies, and the engine repairs them in the
same way. nats-py needs asyncio, which runs on a thread of its own.
"""

import asyncio
import contextlib
import itertools
import logging
import threading
from collections.abc import Callable
from typing import NamedTuple

from odsbus._clock import boottime
from odsbus._errors import DecodeError
from odsbus.transports.nats.bundles import DatagramQueue, read_bundle
from odsbus.transports.nats.cluster import Cluster
from odsbus.transports.nats.connection import NatsConnection
from odsbus.transports.pgm.control_packets import NetworkPath
from odsbus.transports.pgm.settings import EngineCounters, EngineLimits

_DATAGRAMS_AT_ONCE = 64
_FINAL_FLUSH_S = 0.5
_MIN_PING_TIMEOUT_S = 0.25


class CarrierState(NamedTuple):
    """Which server the carrier is connected to, or why it has none."""

    server: str | None = None
    own_address: str | None = None
    # Why each server that was tried since the last good connection was given up.
    problems: tuple[tuple[str, str], ...] = ()
    is_searching: bool = False  # There is no server now, but some have yet to be tried.


async def _end_other_tasks() -> None:
    """nats-py leaves a subscription's task behind if it closes with data still unsent."""
    if tasks := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=_FINAL_FLUSH_S / 4)


class NatsCarrier:
    """A `Carrier` that tries the cluster's servers in turn.

    `on_change` is called on the carrier's thread when a server connects or fails.
    """

    def __init__(
        self,
        cluster: Cluster,
        name: str,
        path: NetworkPath,
        limits: EngineLimits,
        buffer_bytes: int,
        counters: EngineCounters,
        on_change: Callable[[CarrierState], None],
    ) -> None:
        self.path = path
        self.heard_at = boottime()  # Of the last bundle, or the last connection.
        self._cluster = cluster
        self._name = name
        self._limits = limits
        self._buffer_bytes = buffer_bytes
        self._counters = counters
        self._on_change = on_change
        self._incoming, self._outgoing = DatagramQueue(buffer_bytes), DatagramQueue(buffer_bytes)
        self._connection: NatsConnection | None = None
        self._is_switching_server = False
        self._loop = asyncio.new_event_loop()
        # Every fault is reported through `on_change`. These would add tracebacks to the log.
        self._loop.set_exception_handler(lambda *_: None)
        for library in ("nats", "asyncio"):
            logging.getLogger(library).setLevel(logging.CRITICAL)
        self._task = self._loop.create_task(self._run())
        self._thread = threading.Thread(target=self._work, name="NATS", daemon=True)
        self._thread.start()

    @property
    def dropped(self) -> int:
        """Datagrams for which a buffer had no room."""
        return self._incoming.dropped + self._outgoing.dropped

    def fileno(self) -> int:
        return self._incoming.fileno()

    def receive(self) -> list[bytes]:
        return self._incoming.take(_DATAGRAMS_AT_ONCE)

    def send(self, datagrams: list[bytes]) -> None:
        if self._connection:
            self._outgoing.put(datagrams)

    def switch_server(self) -> None:
        """Leave the current server, and connect to the next."""
        self._loop.call_soon_threadsafe(self._leave_server)

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._task.cancel)
        self._thread.join(2 * _FINAL_FLUSH_S)
        if not self._thread.is_alive():
            for owned in (self._loop, self._incoming, self._outgoing):
                owned.close()

    def _work(self) -> None:
        with contextlib.suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._task)

    async def _run(self) -> None:
        servers = self._cluster.servers
        problems: dict[str, str] = {}
        tried_at = dict.fromkeys(servers, -self._limits.heartbeat_s)
        for server in itertools.cycle(servers):
            await asyncio.sleep(tried_at[server] + self._limits.heartbeat_s - boottime())
            tried_at[server] = boottime()
            connection, raised = NatsConnection(self._cluster, server, self._handle_bundle), None
            try:
                await connection.open(self._name, self.path.packet_bytes, self._buffer_bytes)
                self._connection, self._is_switching_server = connection, False
                self.heard_at = boottime()
                earlier = tuple(problems.items())
                self._on_change(CarrierState(server, connection.own_address, earlier))
                problems.clear()
                await self._use(connection)
            except Exception as error:  # nats-py lets out whatever a bad server provokes.
                raised = error
            finally:
                self._connection, problem = None, connection.explain(raised)
                await connection.close()
                await _end_other_tasks()
            if not self._is_switching_server:
                problems[server] = problem
            if len(problems) == len(servers):
                self._on_change(
                    CarrierState(problems=tuple((one, problems[one]) for one in servers))
                )
            elif not self._is_switching_server:
                self._on_change(CarrierState(is_searching=True))
            self._is_switching_server = False

    async def _use(self, connection: NatsConnection) -> None:
        jobs = (self._write(connection), self._ping_server(connection), connection.ended.wait())
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        except asyncio.CancelledError:  # The daemon's last heartbeats say that it has left.
            with contextlib.suppress(Exception):
                async with asyncio.timeout(_FINAL_FLUSH_S):
                    await connection.publish(self._outgoing.take(_DATAGRAMS_AT_ONCE))
                    await connection.flush()
            raise
        finally:
            connection.ended.set()
            self._loop.remove_reader(self._outgoing.fileno())
            for task in tasks:
                task.cancel()

    async def _write(self, connection: NatsConnection) -> None:
        readable = asyncio.Event()
        while not connection.ended.is_set():  # nats-py can swallow a cancellation.
            if datagrams := self._outgoing.take(_DATAGRAMS_AT_ONCE):
                await connection.publish(datagrams)
                await asyncio.sleep(0)
            else:
                readable.clear()
                self._loop.add_reader(self._outgoing.fileno(), readable.set)
                await readable.wait()
                self._loop.remove_reader(self._outgoing.fileno())

    async def _ping_server(self, connection: NatsConnection) -> None:
        """Raises if the server is frozen, soon enough that no lease runs out."""
        while not connection.ended.is_set():
            await asyncio.sleep(self._limits.heartbeat_s / 2)
            await connection.check(max(self._limits.lease_s / 4, _MIN_PING_TIMEOUT_S))

    def _leave_server(self) -> None:
        if self._connection:
            self._is_switching_server = True
            self._connection.ended.set()

    def _handle_bundle(self, bundle: bytes) -> None:
        try:
            datagrams = read_bundle(bundle)
        except DecodeError:
            self._counters.dropped_malformed += 1
            return
        if datagrams:
            self.heard_at = boottime()
            self._incoming.put(datagrams)
