"""Tracks listeners' acknowledgements until they are on a disk.

Usually that is the ledger's disk. If the ledger's host is out of reach, every live host stores them
instead, so that the listener need not wait, and can move to another host without getting the
messages again.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from odsbus._errors import DecodeError
from odsbus._protocol import kinds
from odsbus._protocol.messages.certified import AckList
from odsbus._protocol.messages.name_checks import checked_name
from odsbus._protocol.messages.to_daemon import AckRequest
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.directory.listener_registry import ListenerRegistry
from odsbus.daemons.host.hosts.source_host import SourceHost
from odsbus.daemons.host.subsystem_base import Subsystem
from odsbus.transports.certified.listener_wire_form import Acks, read_acks, write_acks
from odsbus.transports.certified.ranges import merged, without

# Requests whose client has gone. Beyond this the oldest is dropped, and its messages come again.
_MAX_ORPHANS = 1000


@dataclass(slots=True, eq=False)
class _Request:
    """The ranges of a client's `ack` request that are not yet stored."""

    connection: Connection
    number: int
    acks: Acks
    came_at: float
    repeat_at: float = 0.0
    replicate_at: float = 0.0


@dataclass(eq=False)
class AckTracker(Subsystem):
    """Repeats each client's acknowledgements until they are stored, and then replies to it."""

    _registry: ListenerRegistry
    _hosts_of: Callable[[int], list[SourceHost]]  # Those that have a ledger.
    _requests: dict[Connection, _Request] = field(default_factory=dict)

    @property
    def is_idle(self) -> bool:
        return not self._requests

    def handle_ack(self, connection: Connection, number: int, fields: dict[str, Any]) -> None:
        if connection in self._requests:
            raise DecodeError("it acknowledged more before the last was answered")
        if len(self._requests) >= self._settings.max_clients + _MAX_ORPHANS:
            del self._requests[next(one for one in self._requests if one.closed)]
        acks = _read_ranges(AckRequest.read(fields))
        request = self._requests[connection] = _Request(connection, number, acks, self._clock.now)
        self._advance(request)
        self._finish_if_stored(request)

    def handle_stored(self, source: SourceHost, stored: AckList) -> None:
        acks = read_acks(stored.acks)
        self._note_stored(acks)
        self._registry.handle_acks_stored(acks)

    def _note_stored(self, acks: Acks) -> None:
        for request in list(self._requests.values()):
            for key in acks.keys() & request.acks.keys():
                request.acks[key] = without(request.acks[key], acks[key])
            self._finish_if_stored(request)

    def step(self) -> None:
        for request in list(self._requests.values()):
            self._advance(request)

    def _advance(self, request: _Request) -> None:
        if self._clock.now >= request.repeat_at:
            request.repeat_at = self._clock.now + self._lease_s / 3
            self._stream.add_message(kinds.ACKED, AckList(write_acks(request.acks)))
        if self._clock.now < request.replicate_at:
            return
        overdue = self._clock.now - request.came_at >= self._lease_s
        acks = {key: one for key, one in request.acks.items() if overdue or self._is_down(key[1])}
        if acks:
            request.replicate_at = float("inf")
            self._registry.barrier(partial(self._handle_replicated, request, acks), acks)

    def _handle_replicated(self, request: _Request, acks: Acks, problem: str | None) -> None:
        request.replicate_at = self._clock.now + (self._lease_s / 3 if problem else 0)
        if not problem:
            self._note_stored(acks)

    def _finish_if_stored(self, request: _Request) -> None:
        request.acks = {key: ranges for key, ranges in request.acks.items() if ranges}
        if not request.acks:
            del self._requests[request.connection]
            request.connection.reply(request.number)

    def _is_down(self, ledger: int) -> bool:
        return not any(host.is_up for host in self._hosts_of(ledger))


def _read_ranges(request: AckRequest) -> Acks:
    acks: Acks = {}
    for name, ledger, after, upto in request.ranges:
        acks.setdefault((checked_name(name), ledger), []).append((after, upto))
    return {key: merged(ranges) for key, ranges in acks.items()}
