"""The daemon's life under trio: start-up, signals, the disk, the log and the interface."""

import contextlib
import gc
import hashlib
import math
import os
import random
import resource
import signal
import socket
import sqlite3
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import trio

from odsbus._address import SYSTEM_SOCKET, user_folder
from odsbus.daemons.host.core import Host
from odsbus.daemons.host.keyring import Keyring
from odsbus.daemons.host.ledger_worker import LedgerWorker
from odsbus.daemons.host.listener import claimed, listening
from odsbus.daemons.host.memory import Write
from odsbus.daemons.host.network import Attachment, Network, first_path
from odsbus.daemons.host.plane import DataPlane
from odsbus.daemons.host.settings import Settings
from odsbus.daemons.host.store import Store
from odsbus.transports import keys
from odsbus.transports.sealing import Sealer

_QUEUED_LOG_LINES = 1000
_LAST_OUTPUT_S = 1.0


class Fatal(Exception):
    pass


@dataclass(frozen=True, slots=True)
class Options:
    socket: str
    state_dir: Path | None
    name: str | None
    network: Network | None
    settings: Settings
    ends_with_stdin: bool
    key_file: Path | None


def serve(options: Options) -> None:
    """Run until SIGTERM or SIGINT."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # A full collection takes tens of milliseconds with many objects, and little here is cyclic.
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)
    bus_keys = keys.load(options.key_file) if options.key_file else []
    folder = options.state_dir or _default_state_dir(options.socket)
    with (
        claimed(options.socket),
        contextlib.closing(Store(folder, options.settings.remember_s)) as store,
        contextlib.closing(LedgerWorker(folder, options.settings)) as ledger,
        listening(options.socket) as listener,
    ):
        service = _Service(options, bus_keys, store, ledger, listener)
        trio.run(service.run)
    if service.host.roster.fatal:
        raise Fatal(service.host.roster.fatal)


def _is_usual(socket_path: str) -> bool:
    return socket_path in (SYSTEM_SOCKET, f"{user_folder()}/bus.sock")


def _default_state_dir(socket_path: str) -> Path:
    """One for each socket, so that several daemons can share a machine."""
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "odsbus"
    digest = hashlib.sha256(os.fsencode(socket_path)).hexdigest()[:12]
    return home / ("default" if socket_path == f"{user_folder()}/bus.sock" else digest)


async def _print(descriptor: int, line: str) -> None:
    """Holds no lock, so an output that is stuck or closed can neither stop the bus nor its exit."""
    with contextlib.suppress(OSError):
        data = line.encode(errors="surrogateescape")
        await trio.to_thread.run_sync(os.write, descriptor, data + b"\n", abandon_on_cancel=True)


class _Service:
    def __init__(
        self,
        options: Options,
        bus_keys: list[keys.BusKey],
        store: Store,
        ledger: LedgerWorker,
        listener: socket.socket,
    ) -> None:
        self._options = options
        self._store = store
        self._ledger = ledger
        remembered, network = store.remembered, options.network
        name = options.name or socket.gethostname()
        if not options.name and not _is_usual(options.socket):
            name += f"-{remembered.host & 0xFFFF:04x}"
        rng = random.SystemRandom()
        path = first_path(network)
        self.host = Host(
            name, remembered, ledger.opened, path, options.settings, rng, time.monotonic()
        )
        self.host.network = {
            "interface": None,
            "address": None,
            "group": None,
            "local_only": True,
            "keys": [],
        }
        engine, settings = self.host.engine, options.settings
        sealer = Sealer(bus_keys, engine.counters, settings.max_hosts, rng)
        engine.path = sealer.inner_path(path)
        self._keyring = Keyring(sealer, self.host.advisories, settings.lease_s)
        self._plane = DataPlane(self.host, sealer, listener, self._report, ledger.submit)
        self._attachment = Attachment(network, self._plane, self._keyring) if network else None
        # Writes are bounded by their clients, each of which waits for its own.
        self._writes, self._queued_writes = trio.open_memory_channel[list[Write]](math.inf)
        self._lines, self._queued_lines = trio.open_memory_channel[str](_QUEUED_LOG_LINES)
        self._ready = trio.Event()

    async def run(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        if self._attachment:
            self._attachment.start()
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            async with trio.open_nursery() as outputs, self._writes, self._lines:
                outputs.start_soon(self._write_to_disk)
                outputs.start_soon(self._write_lines)
                async with trio.open_nursery() as inputs:
                    inputs.start_soon(self._stop_on, signals.__anext__)
                    inputs.start_soon(self._reload_keys_on_hangup)
                    inputs.start_soon(self._work_on_ledger)
                    if self._attachment:
                        inputs.start_soon(self._attachment.maintain)
                    inputs.start_soon(self._announce)
                    if self._options.ends_with_stdin:
                        inputs.start_soon(self._stop_on, partial(trio.lowlevel.wait_readable, 0))
                    try:
                        await trio.to_thread.run_sync(self._plane.run, thread_name="data plane")
                    finally:
                        self._ledger.stop()
                        inputs.cancel_scope.cancel()
                outputs.cancel_scope.deadline = trio.current_time() + _LAST_OUTPUT_S

    async def _stop_on(self, event: Callable[[], Awaitable[object]]) -> None:
        try:
            await event()
        finally:  # Also if another task has failed: the plane's thread cannot be cancelled.
            self._plane.call(self._plane.stop)

    async def _reload_keys_on_hangup(self) -> None:
        if not (self._options.key_file and self._attachment):
            return
        with trio.open_signal_receiver(signal.SIGHUP) as hangups:
            async for _ in hangups:
                try:
                    loaded = await trio.to_thread.run_sync(keys.load, self._options.key_file)
                    self._plane.call(partial(self._attachment.use_keys, loaded))
                except keys.KeyFileError as error:
                    self._plane.call(partial(self._keyring.handle_unreadable, str(error)))

    async def _work_on_ledger(self) -> None:
        def report(results: list[object]) -> None:
            self._plane.call(partial(self.host.desk.handle_results, results))

        await trio.to_thread.run_sync(self._ledger.run, report, thread_name="ledger")

    def _report(self) -> None:
        """Runs on the data plane's thread, and hands its news to trio's."""
        host = self.host
        lines = list(host.advisories.log)
        host.advisories.log.clear()
        writes, host.disk.writes = host.disk.writes, []
        self._token.run_sync_soon(self._queue, writes, lines, host.ready)

    def _queue(self, writes: list[Write], lines: list[tuple[str, str]], ready: bool) -> None:
        if ready:
            self._ready.set()
        with contextlib.suppress(trio.WouldBlock, trio.ClosedResourceError):
            if writes:
                self._writes.send_nowait(writes)
            for level, text in lines:  # If nobody reads the log, lines are dropped.
                self._lines.send_nowait(f"{time.strftime('%Y-%m-%dT%H:%M:%S%z')} {level} {text}")

    async def _announce(self) -> None:
        await self._ready.wait()
        network = self._options.network
        keyed = self._plane.sealer.fingerprints
        where = network.describe(keyed) if network else "local only, no network"
        await _print(1, f"ready {self._options.socket} host {self.host.roster.own.name}, {where}")

    async def _write_lines(self) -> None:
        async for line in self._queued_lines:
            await _print(2, line)

    async def _write_to_disk(self) -> None:
        async for writes in self._queued_writes:
            with contextlib.suppress(trio.WouldBlock, trio.EndOfChannel):
                while True:
                    writes += self._queued_writes.receive_nowait()
            problem = None
            try:
                await trio.to_thread.run_sync(self._store.apply, writes)
            except sqlite3.Error as error:
                problem = f"the state folder cannot be written, so nothing new is saved: {error}"
            self._plane.call(partial(self._handle_written, len(writes), problem))

    def _handle_written(self, count: int, problem: str | None) -> None:
        if problem:
            self.host.advisories.begin("disk", "disk.failed", problem)
        else:
            self.host.advisories.troubles.pop("disk", None)
        self.host.disk.handle_written(count)
