"""The formats that relays and all other hosts share: a batch's origin, far hosts and their ages."""

import struct
from typing import NamedTuple

from msgspec.structs import replace

from odsbus._errors import DecodeError
from odsbus._protocol import kinds
from odsbus._protocol.messages.hosts import MAX_DOMAINS
from odsbus._protocol.messages.name_checks import checked_name
from odsbus._protocol.messages.sites import MAX_FAR_HOSTS, FarHost
from odsbus._protocol.records import Cursor, context
from odsbus.transports.pgm.events import PeerChange
from odsbus.transports.pgm.freshness import Freshness

_ORIGIN = struct.Struct("<QQII?")

# What has become of a far host.
UP, LOST, SILENT = "up", "lost", "silent"
LEFT, RESTARTED, FORGOTTEN = "left", "restarted", "forgotten"
# The states that break a far host's stream, and what its own site's engine calls them.
BREAKS = {
    LOST: PeerChange.LOST,
    SILENT: PeerChange.LAPSED,
    LEFT: PeerChange.LEFT,
    RESTARTED: PeerChange.ENDED,
}


class BatchOrigin(NamedTuple):
    """Where a relayed batch comes from, and its place in that host's stream."""

    route: int
    host: int
    end: int  # The PGM sequence number after its last packet.
    records: int
    is_snapshot: bool  # Initial state, as of that place. Any other batch has a place of its own.

    def context(self) -> bytes:
        return context(kinds.ORIGIN_CONTEXT, _ORIGIN.pack(*self))


def read_origin(record: Cursor) -> BatchOrigin:
    data = record.context(kinds.ORIGIN_CONTEXT)
    if data is None or len(data) < _ORIGIN.size:
        raise DecodeError("a relayed batch lacks its origin")
    return BatchOrigin(*_ORIGIN.unpack_from(data))


def checked_far_host(far: FarHost) -> FarHost:
    """A state from a later release counts as silent."""
    checked_name(far.name)
    state = far.state if far.state in (UP, LOST, LEFT, RESTARTED, FORGOTTEN) else SILENT
    return replace(far, state=state, domains=far.domains and far.domains[: MAX_DOMAINS + 1])


def written_ages(freshness: Freshness, now: float) -> list[int]:
    return [number for pair in freshness.ages(now, MAX_FAR_HOSTS) for number in pair]


def read_freshness(ages: list[int], then: float) -> Freshness:
    """`ages` lists ids and milliseconds in turn, as of the time `then`."""
    return Freshness.from_ages(zip(ages[::2], ages[1::2], strict=False), then)


def note(hosts: dict[int, FarHost], news: FarHost) -> None:
    """Apply a change of one far host to its site's table of hosts."""
    if news.state == FORGOTTEN:
        hosts.pop(news.host, None)
    elif news.state != LOST:
        if news.host not in hosts and len(hosts) >= MAX_FAR_HOSTS:
            raise DecodeError(f"a site has more than {MAX_FAR_HOSTS} hosts")
        hosts[news.host] = news
