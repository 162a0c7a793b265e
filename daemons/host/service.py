"""Runs the daemon's process under trio: start-up, signals, the disk, the log and the network."""

import gc
import hashlib
import logging
import os
import random
import signal
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import trio

from odsbus._clock import boottime
from odsbus._socket_path import SYSTEM_SOCKET, socket_path, user_folder
from odsbus.daemons._service import lifecycle, restore_notes
from odsbus.daemons._service.trio_lifecycle import feed_watchdog, stop_signals
from odsbus.daemons.host.config.configuration import Configuration
from odsbus.daemons.host.config.reloading import Reloader, round_trip
from odsbus.daemons.host.core import Host
from odsbus.daemons.host.io.disk_watch import watch_disk
from odsbus.daemons.host.io.displaced_files import watch_files
from odsbus.daemons.host.io.event_loop import EventLoop
from odsbus.daemons.host.io.key_history import KeyHistory
from odsbus.daemons.host.io.keyring import HostSecrets, Keyring
from odsbus.daemons.host.io.ledger_thread import LedgerThread
from odsbus.daemons.host.io.network import Network
from odsbus.daemons.host.io.socket_file import ListenError, SocketFile
from odsbus.daemons.host.io.state_file import StateFile
from odsbus.daemons.host.io.state_writer import StateWriter
from odsbus.transports.network_stack import NetworkStack
from odsbus.transports.udp.carrier import unattached_path

_SOCKET_CHECK_S = 0.5
_LEVELS = logging.getLevelNamesMapping()

_log = logging.getLogger("odsbus.daemon")


def describe(network: Network | None, secrets: HostSecrets) -> str:
    return network.describe(secrets.describe()) if network else "local only, no network"


def serve(
    configuration: Configuration,
    network: Network | None,
    secrets: HostSecrets,
    ends_with_stdin: bool,
) -> str | None:
    """Runs until SIGTERM or SIGINT. If another daemon has its host id, it stops and returns why."""
    lifecycle.raise_file_limit()
    # A full collection takes tens of milliseconds with many objects, and little here is cyclic.
    gc.freeze()
    gc.set_threshold(20_000, 20, 100)
    with ExitStack() as files:
        service = _Service(configuration, network, secrets, files)
        trio.run(service.run, ends_with_stdin)
    return service.host.roster.fatal


def _default_state_dir(path: str) -> Path:
    """One for each socket, so that several daemons can share a machine."""
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "odsbus"
    digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:12]
    return home / ("default" if path == f"{user_folder()}/bus.sock" else digest)


class _Service:
    """Builds the core, and runs its event loop on a thread beside the tasks that may block.

    It opens the socket and the state folder, and leaves it to `files` to close them.
    """

    def __init__(
        self,
        configuration: Configuration,
        network: Network | None,
        secrets: HostSecrets,
        files: ExitStack,
    ) -> None:
        options, settings = configuration.options, configuration.settings
        address = socket_path(options.socket)
        self._folder = folder = options.state_dir or _default_state_dir(address)
        self._socket_file = files.enter_context(closing(SocketFile(address)))
        self._store = files.enter_context(closing(StateFile(folder, settings.remember_s)))
        self._ledger = ledger = files.enter_context(closing(LedgerThread(folder, settings)))
        listening = self._socket_file.listening(options.socket_mode, options.socket_group)
        listener = files.enter_context(listening)

        saved_state, rng = self._store.saved_state, random.SystemRandom()
        given_name = secrets.identity.certificate.name if secrets.identity else options.name
        name = given_name or socket.gethostname()
        if not given_name and address not in (SYSTEM_SOCKET, f"{user_folder()}/bus.sock"):
            name += f"-{saved_state.host & 0xFFFF:04x}"
        path = network.first_path if network else unattached_path(None)
        self.host = host = Host(name, saved_state, ledger.summary, path, settings, rng, boottime())
        host.server.use_rules(configuration.rules)
        expected = options.expect_hosts
        is_alone = options.alone or not (network and network.exposure)
        host.roster.expect(expected or (), needs_peer=not is_alone and expected is None)
        host.network.update(interface=None, address=None, group=None, local_only=True)
        host.network["state_dir"] = os.fsencode(folder.resolve()).decode(errors="replace")

        stack = NetworkStack(host.engine, settings, rng)
        self._event_loop = EventLoop(host, stack, listener, self._report, ledger.submit)
        self._network = network
        self._attachment = network.attach(self._event_loop) if network else None
        history = KeyHistory(host, self._store.held_keys)
        self._keyring = Keyring(self._event_loop, secrets, history, saved_state.revocation_lists)
        self._reloader = Reloader(configuration, self._event_loop, self._keyring)
        restore_notes.log_and_remove(folder)
        self._writer = StateWriter(self._store)
        self._ready = trio.Event()

    async def run(self, ends_with_stdin: bool) -> None:
        self._token = trio.lowlevel.current_trio_token()
        if self._attachment:
            self._attachment.start()
        self.host.ready_at += self._keyring.delay_s
        # With nothing to reload, SIGHUP means that the terminal has closed.
        also_stopping = [] if self._reloader.has_files else [signal.SIGHUP]
        with (
            trio.open_signal_receiver(signal.SIGHUP) as hangups,
            stop_signals(*also_stopping) as until_stopped,
        ):
            async with trio.open_nursery() as tasks:
                tasks.start_soon(self._stop_on, until_stopped)
                tasks.start_soon(self._reload_on, hangups)
                tasks.start_soon(self._work_on_ledger)
                tasks.start_soon(self._write_to_disk)
                if self._attachment:
                    tasks.start_soon(self._attachment.maintain)
                    tasks.start_soon(self._keyring.maintain)
                tasks.start_soon(self._announce)
                tasks.start_soon(self._keep_socket_file)
                tasks.start_soon(watch_disk, self._event_loop, self._folder)
                tasks.start_soon(self._event_loop.open_files.maintain, self._event_loop.call)
                tasks.start_soon(watch_files, self._event_loop, self._writer, self._ledger)
                tasks.start_soon(feed_watchdog, partial(round_trip, self._event_loop))
                if ends_with_stdin:
                    tasks.start_soon(self._stop_on, partial(trio.lowlevel.wait_readable, 0))
                try:
                    await trio.to_thread.run_sync(self._event_loop.run, thread_name="event loop")
                finally:
                    self._ledger.stop()
                    self._writer.stop()
                    tasks.cancel_scope.cancel()

    async def _stop_on(self, event: Callable[[], Awaitable[object]]) -> None:
        try:
            await event()
        finally:  # Also if another task has failed: the event loop cannot be cancelled.
            self._event_loop.call(self._event_loop.stop)

    async def _reload_on(self, hangups: AsyncIterator[int]) -> None:
        await self._ready.wait()
        async for _ in hangups:
            await self._reloader.reload()

    async def _keep_socket_file(self) -> None:
        """A cleaner of temporary files, or an operator, may remove it while the daemon runs."""
        path, advisories, call = self._socket_file.path, self.host.advisories, self._event_loop.call
        is_lost = False
        while True:
            await trio.sleep(_SOCKET_CHECK_S)
            try:
                listener = self._socket_file.restore()
            except ListenError as error:
                is_lost = True
                text = f"new clients cannot reach this daemon, which keeps trying: {error}"
                call(partial(advisories.begin, "socket", "socket.lost", text, path=path))
            else:
                if listener or is_lost:
                    call(partial(self._handle_rebound, listener))
                is_lost = False

    def _handle_rebound(self, listener: socket.socket | None) -> None:
        """Without a new listener, the old file has come back, as when its folder was renamed."""
        path = self._socket_file.path
        text = f"the socket file {path} leads to this daemon again"
        if listener:
            self._event_loop.use_listener(listener)
            text = f"the socket file {path} was removed or replaced, and has been bound again"
        self.host.advisories.clear("socket")
        self.host.advisories.tell("socket.rebound", text, path=path)

    async def _work_on_ledger(self) -> None:
        def report(results: list[object]) -> None:
            self._event_loop.call(partial(self.host.ledger_queue.handle_results, results))

        await trio.to_thread.run_sync(self._ledger.run, report, thread_name="ledger")

    def _report(self) -> None:
        """Runs on the event loop's thread: logs the advisories, and hands over the writes."""
        host = self.host
        while host.advisories.log:
            level, text, topic, fields = host.advisories.log.popleft()
            _log.log(_LEVELS[level], "%s", text, extra={"topic": topic, "fields": fields})
        if host.disk.writes:
            writes, host.disk.writes = host.disk.writes, []
            self._writer.submit(writes)
        if host.ready and not self._ready.is_set():
            self._token.run_sync_soon(self._ready.set)

    async def _announce(self) -> None:
        await self._ready.wait()
        where = describe(self._network, self._keyring.secrets)
        status = f"host {self.host.roster.own.name}, {where}"
        line = f"{self._socket_file.path} {status}"
        # On a thread, so that an output that is stuck can stop neither the bus nor its exit.
        await trio.to_thread.run_sync(lifecycle.ready, line, status, abandon_on_cancel=True)

    async def _write_to_disk(self) -> None:
        def report(count: int, problem: str | None) -> None:
            self._event_loop.call(partial(self._handle_written, count, problem))

        await trio.to_thread.run_sync(self._writer.run, report, thread_name="state file")

    def _handle_written(self, count: int, problem: str | None) -> None:
        if problem:
            self.host.advisories.begin("disk", "disk.failed", problem)
        else:
            self.host.advisories.clear("disk")
        self.host.disk.handle_written(count)
