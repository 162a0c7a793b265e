"""The parts of relayed records that relays and all other hosts share."""

import struct
from typing import NamedTuple

from odsbus._errors import DecodeError
from odsbus._protocol import kinds
from odsbus._protocol.frames import field, list_field, typed
from odsbus._protocol.records import Cursor, context
from odsbus.daemons.host.hosts.host_facts import MAX_DOMAINS
from odsbus.daemons.host.hosts.source import FarHost
from odsbus.transports.certified.listener_records import read_name, read_number
from odsbus.transports.pgm.freshness import Freshness

_ORIGIN = struct.Struct("<QQII?")
MAX_FAR_HOSTS = 1000

# What has become of a far host.
UP, LOST, SILENT, LEFT, RESTARTED, FORGOTTEN = (
    "up",
    "lost",
    "silent",
    "left",
    "restarted",
    "forgotten",
)


class Origin(NamedTuple):
    """Where a relayed batch comes from, and its place in that host's stream."""

    route: int
    host: int
    end: int  # The PGM sequence number after its last packet.
    records: int
    is_answer: bool  # Initial state, as of that place. Any other batch has a place of its own.

    def context(self) -> bytes:
        return context(kinds.ORIGIN_CONTEXT, _ORIGIN.pack(*self))


def read_origin(record: Cursor) -> Origin:
    data = record.context(kinds.ORIGIN_CONTEXT)
    if data is None or len(data) < _ORIGIN.size:
        raise DecodeError("a relayed batch lacks its origin")
    return Origin(*_ORIGIN.unpack_from(data))


def read_far_host(fields: object) -> FarHost:
    host, incarnation = read_number(fields, "host"), read_number(fields, "run")
    state = field(fields, "state", str)
    state = state if state in (UP, LOST, LEFT, RESTARTED, FORGOTTEN) else SILENT
    has = field(fields, "has_published", bool), field(fields, "has_objects", bool)
    domains = None
    if typed(fields, dict).get("domains") is not None:
        domains = list_field(fields, "domains", str)[: MAX_DOMAINS + 1]
    return FarHost(host, incarnation, read_name(fields, "name"), state, *has, domains)


def read_far_hosts(fields: object) -> list[FarHost]:
    listed = list_field(fields, "hosts", dict)
    if len(listed) > MAX_FAR_HOSTS:
        raise DecodeError(f"a site has more than {MAX_FAR_HOSTS} hosts")
    return [read_far_host(one) for one in listed]


def written_ages(freshness: Freshness, now: float) -> list[int]:
    return [number for pair in freshness.ages(now, MAX_FAR_HOSTS) for number in pair]


def read_freshness(fields: object, then: float) -> Freshness:
    """`ages` lists ids and milliseconds in turn, as of the time `then`."""
    numbers = list_field(fields, "ages", int)
    if len(numbers) > 2 * (MAX_FAR_HOSTS + 1) or min(numbers, default=0) < 0:
        raise DecodeError("a list of ages is too long, or has a negative number")
    return Freshness.from_ages(zip(numbers[::2], numbers[1::2], strict=False), then)


def note(hosts: dict[int, FarHost], news: FarHost) -> None:
    """Keep a site's roster up with the news."""
    if news.state == FORGOTTEN:
        hosts.pop(news.host, None)
    elif news.state != LOST:
        if news.host not in hosts and len(hosts) >= MAX_FAR_HOSTS:
            raise DecodeError(f"a site has more than {MAX_FAR_HOSTS} hosts")
        hosts[news.host] = news
