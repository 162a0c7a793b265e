"""The gateway's loop. Each turn handles input, commits the store, and only then sends output."""

import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, replace
from typing import Any
from urllib.parse import urlsplit
from zlib import crc32

import zmq

import odsbus
from odsbus._cli.text import counted
from odsbus._clock import boottime
from odsbus._sqlite_guard import FileGuard
from odsbus.daemons._service import audit, lifecycle, systemd
from odsbus.daemons.link.control import ControlServant
from odsbus.daemons.link.listener import ClientListener
from odsbus.daemons.link.processing import multi_source, signing
from odsbus.daemons.link.sessions.context import GatewayContext
from odsbus.daemons.link.sessions.table import SessionTable
from odsbus.daemons.link.settings import LinkSettings
from odsbus.transports.datalink.store import GATEWAY, LinkStore

_TICK_MS = 100
_SLICE_S = 0.05
_TABLES = signing.TABLES + multi_source.TABLES
_NEED_A_RESTART = ("name", "key", "state", "links", "dictionaries", "preload", "socket", "log")

_log = logging.getLogger("odsbus.link")


def serve(
    settings: LinkSettings,
    read: Callable[[], LinkSettings],
    socket: str | None,
    stopping: threading.Event,
) -> None:
    reload_requests = lifecycle.ReloadRequests()
    try:
        with (
            closing(LinkStore(settings.state, GATEWAY, _TABLES)) as store,
            odsbus.connect(settings.name, socket=socket) as bus,
        ):
            context = GatewayContext(settings, store, bus)
            sessions = SessionTable(context)
            with closing(context.work_queue), closing(ClientListener(sessions)) as listener:
                bus.serve(f"{settings.prefix}.control", ControlServant(sessions))
                reload_requests.audit_settings(lambda: _in_force(context.settings))
                guard, is_ready = FileGuard(settings.state, store.connection), False
                while not stopping.is_set():
                    if problem := guard.check():
                        raise odsbus.Error(f"{problem}: start the gateway again")
                    reload_requests.handle(lambda: _reload(read(), sessions, listener))
                    _turn(sessions, listener)
                    if not is_ready and (is_ready := context.subscriptions.is_ready):
                        _announce(context)
    except sqlite3.Error as error:
        raise odsbus.Error(
            f"{settings.state}: {error}. Nothing that was acknowledged is lost"
        ) from None


def _turn(sessions: SessionTable, listener: ClientListener) -> None:
    context, work_queue = sessions.context, sessions.context.work_queue
    awaited: list[Any] = [work_queue.fd, *listener.sockets]
    zmq.zmq_poll([(one, zmq.POLLIN) for one in awaited], _TICK_MS)
    systemd.alive()
    until = time.monotonic() + _SLICE_S
    while time.monotonic() < until and (step := work_queue.take()):
        step()
    work_queue.rearm()
    now, wall = boottime(), time.time()
    listener.read(now)
    sessions.tick(wall)
    listener.collect(now, wall)
    context.store.commit()
    listener.send()
    context.subscriptions.start_pending(now)
    for bus_publisher in context.bus_publishers.values():
        bus_publisher.start_pending(now)
    while context.after_commit:
        context.after_commit.pop(0)()


def _announce(context: GatewayContext) -> None:
    settings = context.settings
    links = ", ".join(f"{name} on {one.listen}" for name, one in settings.links.items())
    line = f"{links}, {counted(len(settings.clients), 'client')}, public key {settings.key.public}"
    lifecycle.ready(line)


def _in_force(settings: LinkSettings) -> Iterator[str]:
    """What a reload can change. A URL can hold a password, so only its host is shown."""
    for client in settings.clients.values():
        yield audit.describe("client", asdict(client))
    for name, service in settings.services.items():
        where = {"host": urlsplit(service.url).hostname, "url_crc32": crc32(service.url.encode())}
        yield audit.describe(f"service {name}", where | {"post": service.post})
    for name in "modules", "levels", "lease_s", "unreachable_s", "forget_s", "queue_bytes":
        yield f"{name} {getattr(settings, name)}"


def _reload(after: LinkSettings, sessions: SessionTable, listener: ClientListener) -> None:
    kept = {name: getattr(sessions.context.settings, name) for name in _NEED_A_RESTART}
    if changed := [name for name, value in kept.items() if value != getattr(after, name)]:
        _log.warning("a change of %s needs a restart", ", ".join(changed))
    sessions.context.settings = replace(after, **kept)
    sessions.apply_settings()
    listener.apply_settings()
    _log.info("it has read its configuration again: %s", counted(len(after.clients), "client"))
