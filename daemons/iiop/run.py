"""One run of the gateway, from its `ready` line to the signal that ends it."""

import os
import resource
import signal
import sys
from collections.abc import Callable
from functools import partial
from typing import NoReturn

import click
import trio

import odsbus
from odsbus._cli import usage_errors
from odsbus.daemons._service import logs, systemd
from odsbus.daemons.iiop.adapters import Adapters
from odsbus.daemons.iiop.bridge import Bridge
from odsbus.daemons.iiop.channel import check_url
from odsbus.daemons.iiop.errors import StoreError, log
from odsbus.daemons.iiop.naming import Binding
from odsbus.daemons.iiop.options import Options
from odsbus.daemons.iiop.orb import start_orb
from odsbus.daemons.iiop.owners import Owners
from odsbus.daemons.iiop.store import Store
from odsbus.daemons.iiop.subscribers import Subscribers

_TEND_S = 0.25
_NAMING_S = 1.0
_STOP_S = 2.0

_in_thread = partial(trio.to_thread.run_sync, abandon_on_cancel=True)


def serve(options: Options, log_style: logs.Style) -> NoReturn:
    # Each subscriber and owner takes three descriptors, and the usual limit is 1,024.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with logs.to_stderr(log_style):
        trio.run(Gateway(options).run)
    # A call to a hung subscriber cannot be cancelled, and the ORB's own exit would wait for it.
    sys.stderr.flush()
    os._exit(0)


class Gateway:
    def __init__(self, options: Options) -> None:
        self._address = options.address
        root = start_orb(options.listen, options.port)
        with usage_errors("--naming: "):
            self._binding = None if options.naming is None else Binding(options.naming)
        if options.channel is not None:
            with usage_errors("--channel: "):
                check_url(options.channel)
        self._bus = bus = odsbus.connect(socket=options.socket)
        self._store = store = Store(options.folder)
        self._owners = Owners(bus, store, options.drop_after_s)
        self._subscribers = Subscribers(bus, store, options.drop_after_s)
        self._adapters = Adapters(root, options.address, bus, self._owners, self._subscribers)
        self._bridge = None
        if options.channel is not None:
            # Its own connection, so that a stuck channel's backlog is nobody else's.
            own = odsbus.connect(socket=bus.socket, idl_types=True)
            self._bridge = Bridge(own, options.channel, options.to_channel, options.from_channel)

    async def run(self) -> None:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            self._subscribers.restore()
            self._adapters.open()
            async with trio.open_nursery() as bridging:
                if self._bridge:
                    bridging.start_soon(_in_thread, self._bridge.run)
                async with trio.open_nursery() as serving:
                    serving.start_soon(self._serve)
                    await anext(signals)
                    systemd.stopping()
                    serving.cancel_scope.cancel()
                bridging.cancel_scope.relative_deadline = _STOP_S
                if self._bridge:
                    self._bridge.stop()
                self._adapters.close()
                bridging.start_soon(_in_thread, self._owners.stop)
                bridging.start_soon(_in_thread, self._subscribers.stop)
            self._bus.close()
            self._store.close()

    async def _serve(self) -> None:
        """The naming service and the channel are tried once before `ready`, and then for ever."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_repeat, self._tend, _TEND_S)
            if watchdog_s := systemd.watchdog_s():
                nursery.start_soon(_repeat, systemd.alive, watchdog_s)
            if self._binding:
                renew = partial(self._binding.renew, self._adapters.registration)
                await _in_thread(renew)
                nursery.start_soon(_repeat, renew, _NAMING_S)
            if self._bridge:
                await _in_thread(self._bridge.tried.wait)
            try:
                click.echo(f"ready {self._address}")
            except OSError as error:
                log.warning("cannot write to standard output: %s", error.strerror)
            systemd.ready(self._address)

    def _tend(self) -> None:
        self._subscribers.shed_backlogs()
        try:
            self._owners.tend()
        except (StoreError, odsbus.Error) as error:
            log.warning("%s", error)


async def _repeat(work: Callable[[], None], pause_s: float) -> NoReturn:
    while True:
        await trio.sleep(pause_s)
        await _in_thread(work)
