"""The gateway's loop. In each turn it takes what has come, commits, and only then answers."""

import logging
import signal
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

import zmq

import odsbus
from odsbus._cli.text import counted, print_line
from odsbus.daemons._service import systemd
from odsbus.daemons._service.leases import boottime
from odsbus.daemons.link import notary, sources
from odsbus.daemons.link.commons import Commons
from odsbus.daemons.link.control import Control
from odsbus.daemons.link.door import Door
from odsbus.daemons.link.sessions import Sessions
from odsbus.daemons.link.settings import Settings
from odsbus.transports.datalink.store import GATEWAY, LinkStore

_TICK_MS = 100
_SLICE_S = 0.05
_NEED_A_RESTART = ("name", "key", "state", "links", "dictionaries", "socket", "log")

_log = logging.getLogger("odsbus.link")


def serve(
    settings: Settings, read: Callable[[], Settings], socket: str | None, stopping: threading.Event
) -> None:
    asked_to_reload: list[object] = []
    signal.signal(signal.SIGHUP, lambda *_: asked_to_reload.append(None))
    try:
        with (
            closing(LinkStore(settings.state, GATEWAY, notary.TABLES + sources.TABLES)) as store,
            odsbus.connect(settings.name, socket=socket) as bus,
        ):
            commons = Commons(settings, store, bus)
            sessions = Sessions(commons)
            with closing(commons.errands), closing(Door(sessions)) as door:
                bus.serve(f"{settings.prefix}.control", Control(sessions))
                is_ready = False
                while not stopping.is_set():
                    if asked_to_reload:
                        asked_to_reload.clear()
                        _reload(read, sessions, door)
                    _turn(sessions, door)
                    if not is_ready and (is_ready := commons.feeds.is_ready):
                        _announce(commons)
    except sqlite3.Error as error:
        raise odsbus.Error(
            f"{settings.state}: {error}. Nothing that was acknowledged is lost"
        ) from None


def _turn(sessions: Sessions, door: Door) -> None:
    commons, errands = sessions.commons, sessions.commons.errands
    awaited: list[Any] = [errands.fd, *door.sockets]
    zmq.zmq_poll([(one, zmq.POLLIN) for one in awaited], _TICK_MS)
    systemd.alive()
    until = time.monotonic() + _SLICE_S
    while time.monotonic() < until and (step := errands.take()):
        step()
    errands.rearm()
    now, wall = boottime(), time.time()
    door.read(now)
    sessions.attend(wall)
    door.collect(now, wall)
    commons.store.commit()
    door.send()
    commons.feeds.go(now)
    for courier in commons.couriers.values():
        courier.go(now)
    while commons.after_commit:
        commons.after_commit.pop(0)()


def _announce(commons: Commons) -> None:
    settings = commons.settings
    links = ", ".join(f"{name} on {one.listen}" for name, one in settings.links.items())
    line = f"{links}, {counted(len(settings.clients), 'client')}, public key {settings.key.public}"
    print_line(f"ready {line}")
    systemd.ready(line)


def _reload(read: Callable[[], Settings], sessions: Sessions, door: Door) -> None:
    before = sessions.commons.settings
    try:
        after = read()
    except odsbus.Error as error:
        _log.error("the configuration stays as it was: %s", error)
        return
    if changed := [
        name for name in _NEED_A_RESTART if getattr(before, name) != getattr(after, name)
    ]:
        _log.warning("a change of %s needs a restart", ", ".join(changed))
    sessions.commons.settings = replace(
        after, **{name: getattr(before, name) for name in _NEED_A_RESTART}
    )
    sessions.follow_settings()
    door.follow_settings()
    _log.info("it has read its configuration again: %s", counted(len(after.clients), "client"))
