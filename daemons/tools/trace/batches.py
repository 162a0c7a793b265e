"""Puts a batch's fragments together, and reads its records."""

import zlib
from collections.abc import Iterator
from typing import Any

from odsbus._errors import DecodeError
from odsbus._protocol import kinds, stamps
from odsbus._protocol.kinds import BATCH_PREFIX, MAX_PACKED_BYTES
from odsbus._protocol.records import Cursor
from odsbus._protocol.values.decode import decode
from odsbus.transports.pgm.packets import Packet
from odsbus.transports.pgm.receive_window import MAX_PAYLOAD_BYTES

_MAX_WAITING_BYTES = 64 * 1024 * 1024  # Past it the oldest batch that lacks a fragment is given up.
_OVERHEAD_BYTES = 400
# Scripts read these words, so some differ from the kind's name. docs/wire.md lists those.
_KINDS = {
    getattr(kinds, name): name.lower()
    for name in """
    MESSAGE SET UPDATE CREATE DELETE ONEWAY CALL REPLY CANCEL CERTIFIED STATE STATUS RESTORED
    LOSS PACKED PURGE OFFERS FETCH ACKED SURVEY REPORT RELAYED ROUTE FAR_AGES HOSTS UNMERGED
    ATOMIC_BEGIN ATOMIC_END UNSERVED WHOLE_FOR
    """.split()  # noqa: SIM905
} | {
    kinds.HIGHER_CLAIM: "rival",
    kinds.SNAPSHOT_REQUEST: "ask",
    kinds.SNAPSHOT_BEGIN: "begin",
    kinds.SNAPSHOT_END: "end",
    kinds.SNAPSHOT_PART: "part",
    kinds.OFFERS_REQUEST: "who",
    kinds.BARRIER_REQUEST: "keep",
    kinds.BARRIER_REPLY: "kept",
    kinds.LAST_OWED: "owed",
    kinds.ACKS_STORED: "settled",
    kinds.FAR_HOST: "far",
    kinds.INTEREST: "wants",
    kinds.INTEREST_APPLIED: "wanted",
    kinds.LAST_KNOWN: "remembered",
    kinds.TAKEOVER_QUERY: "takeover",
    kinds.TAKEOVER_REPLY: "witnessed",
}
_MAX_DEPTH = 3


class Fragments:
    """Reassembles fragmented batches, whose packets may come in any order."""

    def __init__(self) -> None:
        self._pieces: dict[tuple[int, int], dict[int, bytes]] = {}
        self._sizes: dict[tuple[int, int], int] = {}
        self._waiting_bytes = 0

    def add(self, batch: tuple[int, int], packet: Packet) -> bytes | None:
        """Returns the batch if this packet completes it. `batch` is incarnation, first packet."""
        if not packet.offset + len(packet.payload) <= packet.total <= MAX_PAYLOAD_BYTES:
            raise DecodeError("a fragment lies outside its batch")
        pieces = self._pieces.setdefault(batch, {})
        if packet.offset not in pieces:
            pieces[packet.offset] = packet.payload
            self._sizes[batch] = self._sizes.get(batch, 0) + len(packet.payload)
            self._waiting_bytes += len(packet.payload) + _OVERHEAD_BYTES
        if self._sizes[batch] >= packet.total:
            self._drop(batch)
            return b"".join(pieces[offset] for offset in sorted(pieces))
        while self._waiting_bytes > _MAX_WAITING_BYTES:
            self._drop(next(iter(self._pieces)))
        return None

    def _drop(self, batch: tuple[int, int]) -> None:
        count = len(self._pieces.pop(batch))
        self._waiting_bytes -= self._sizes.pop(batch) + count * _OVERHEAD_BYTES


def records_of(batch: bytes) -> Iterator[dict[str, Any]]:
    """A record that wraps others comes before them, and they give its kind as `within`."""
    return _records(_unprefixed(batch), [])


def _unprefixed(batch: bytes) -> bytes:
    if batch and not batch.startswith(BATCH_PREFIX):
        raise DecodeError(f"its batch is of version {batch[0]}, which this release cannot read")
    return batch[len(BATCH_PREFIX) :]


def _records(records: bytes, within: list[str]) -> Iterator[dict[str, Any]]:
    if len(within) > _MAX_DEPTH or within.count("packed") > 1:
        raise DecodeError("its records are nested too deeply")
    record = Cursor(records)
    record.flatten(True)
    while record.next():
        kind = _KINDS.get(record.kind, f"kind {record.kind}")
        shown: dict[str, Any] = {
            "kind": kind,
            "subject": record.subject().decode(errors="replace"),
            "publisher": record.publisher.decode(errors="replace"),
        }
        shown |= {"within": within[-1]} if within else {}
        if record.kind in (kinds.CERTIFIED, kinds.RELAYED):
            yield shown
            wrapped = record.wrapped()
            inner = _unprefixed(wrapped) if record.kind == kinds.RELAYED else wrapped
            yield from _records(inner, [*within, kind])
        elif record.kind == kinds.PACKED:
            yield shown
            yield from _records(_inflated(record.value()), [*within, kind])
        elif record.kind in (kinds.ATOMIC_BEGIN, kinds.ATOMIC_END):  # They have no data.
            yield shown | {"publisher": ""}
        elif record.kind in (kinds.REPORT, kinds.SNAPSHOT_PART) or record.kind not in _KINDS:
            yield shown | {"bytes": record.data_size}
        else:
            yield shown | _contexts(record) | _stamp(record) | {"value": record.value()}


def _contexts(record: Cursor) -> dict[str, Any]:
    shown: dict[str, Any] = {}
    for name, number in ("method", kinds.METHOD_CONTEXT), ("id", kinds.ID_CONTEXT):
        if text := record.context(number):
            shown[name] = text.decode(errors="replace")
    if headers := record.context(kinds.HEADERS_CONTEXT):
        shown["headers"] = decode(headers)
    if record.context(kinds.CLAIM_CONTEXT):
        claim = record.claim()
        shown["epoch"] = claim.epoch
        shown["status"] = kinds.reason(claim.status) if claim.status else "live"
        details = {"owner": claim.owner, "reason": claim.reason, "expect_every": claim.interval_s}
        shown |= {name: one for name, one in details.items() if one}
    if removed := record.removed():
        shown["removed"] = removed
    if record.keeps_status():
        shown["keeps_status"] = True
    return shown


def _stamp(record: Cursor) -> dict[str, Any]:
    """The revision, and `at` if all attributes have one time, or else `times` by attribute."""
    revision, *times = stamps.unpack(record.stamp())
    shown: dict[str, Any] = {"revision": revision} if revision else {}
    if len(times) == 1:
        return shown | stamps.datetimes([("at", times[0])])
    if times and type(attributes := record.value()) is dict:
        shown["times"] = stamps.datetimes(zip(attributes, times, strict=False))
    return shown


def _inflated(packed: Any) -> bytes:
    try:
        return zlib.decompressobj().decompress(packed, MAX_PACKED_BYTES)
    except (zlib.error, TypeError) as error:
        raise DecodeError(f"packed records are damaged: {error}") from None
