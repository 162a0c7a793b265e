"""Starts the gateway's parts, runs their periodic work, and stops them on a signal."""

import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import NoReturn

import trio
from omniORB import interceptors

import odsbus
from odsbus._cli import usage_errors
from odsbus.daemons._service import host_name, lifecycle, logs
from odsbus.daemons._service.local_users import LocalUsers
from odsbus.daemons._service.trio_lifecycle import feed_watchdog, stop_signals
from odsbus.daemons.iiop.adapters import ObjectAdapters
from odsbus.daemons.iiop.code_sets import CallerCodeSets
from odsbus.daemons.iiop.errors import StateWriteError, log
from odsbus.daemons.iiop.events.bridge import EventChannelBridge
from odsbus.daemons.iiop.events.connection import check_url
from odsbus.daemons.iiop.naming import NameBinding
from odsbus.daemons.iiop.options import IiopOptions
from odsbus.daemons.iiop.orb import admit_only, start_orb
from odsbus.daemons.iiop.publishers.table import CorbaOwnerTable
from odsbus.daemons.iiop.references import write_ior
from odsbus.daemons.iiop.store import GatewayStore
from odsbus.daemons.iiop.subscribers.table import SubscriberTable

_CLEAN_UP_S = 0.25
_NAMING_S = _DOUBTS_S = 1.0
_STOP_S = 2.0

_in_thread = partial(trio.to_thread.run_sync, abandon_on_cancel=True)


def serve(options: IiopOptions, log_style: logs.LogStyle) -> NoReturn:
    lifecycle.raise_file_limit()  # Each subscriber and owner takes three descriptors.
    with logs.to_stderr(log_style):
        host_name.ask_daemon(options.socket)
        trio.run(IiopGateway(options).run)
    # A call to a hung subscriber cannot be cancelled, and the ORB's own exit would wait for it.
    sys.stderr.flush()
    os._exit(0)


class IiopGateway:
    """Builds the gateway's parts from its options, and runs them."""

    def __init__(self, options: IiopOptions) -> None:
        self._address = options.address
        if not options.insecure:
            admit_only(LocalUsers(options.socket), (options.listen, options.port))
        code_sets = CallerCodeSets()
        interceptors.addServerReceiveRequest(code_sets.note_request, True)
        self._bridge: EventChannelBridge | None = None
        interceptors.addServerSendException(self._note_failed_call)
        has_adapters = threading.Event()
        root = start_orb(options.listen, options.port, has_adapters)
        with usage_errors("--naming: "):
            self._binding = None if options.naming is None else NameBinding(options.naming)
        if options.channel is not None:
            with usage_errors("--channel: "):
                check_url(options.channel)
        self._bus = bus = odsbus.connect(socket=options.socket)
        self._store = store = GatewayStore(options.folder)
        self._owners = CorbaOwnerTable(bus, store, options.drop_after_s)
        self._subscribers = SubscriberTable(bus, store, options)
        self._adapters = ObjectAdapters(
            root, options.address, bus, self._owners, self._subscribers, code_sets
        )
        has_adapters.set()
        if options.ior_file is not None:
            write_ior(self._adapters.registration, options.ior_file)
        if options.channel is not None:
            # A connection of its own, so that a stuck channel's backlog delays nothing else.
            own = odsbus.connect(socket=bus.socket, idl_types=True)
            self._bridge = EventChannelBridge(
                own, options.channel, options.to_channel, options.from_channel
            )

    async def run(self) -> None:
        with stop_signals() as until_stopped:
            self._subscribers.restore()
            self._adapters.open()
            async with trio.open_nursery() as bridging:
                if self._bridge:
                    bridging.start_soon(_in_thread, self._bridge.run)
                async with trio.open_nursery() as serving:
                    serving.start_soon(self._serve)
                    await until_stopped()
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
            nursery.start_soon(_repeat, self._clean_up, _CLEAN_UP_S)
            nursery.start_soon(_repeat, self._owners.settle_doubts, _DOUBTS_S)
            nursery.start_soon(feed_watchdog)
            if self._binding:
                renew = partial(self._binding.renew, self._adapters.registration)
                await _in_thread(renew)
                nursery.start_soon(_repeat, renew, _NAMING_S)
            if self._bridge:
                await _in_thread(self._bridge.tried.wait)
            lifecycle.ready(self._address)

    def _note_failed_call(self, operation: str, contexts: object, exception_id: str) -> None:
        if self._bridge and operation == "push":
            self._bridge.handle_unreadable_event(exception_id)

    def _clean_up(self) -> None:
        self._subscribers.shed_backlogs()
        self._store.check_file()
        try:
            self._owners.expire()
        except (StateWriteError, odsbus.Error) as error:
            log.warning("%s", error)


async def _repeat(work: Callable[[], None], pause_s: float) -> NoReturn:
    while True:
        await trio.sleep(pause_s)
        await _in_thread(work)
