"""A decoded packet as lines for people."""

from collections.abc import Iterator
from typing import Any

from odsbus._cli.text import counted, listed
from odsbus._protocol.values.json_form import plain, to_json

_MAX_VALUE = 200
_MAX_NUMBERS = 8


def lines_of(packet: dict[str, Any]) -> Iterator[str]:
    time = f"{packet['time']:%H:%M:%S.%f}Z" if packet["time"] else "no time"
    sender = plain(packet["host"] or packet["address"] or packet.get("run") or "unknown")
    yield f"{time} {sender:<15} {packet['type']:<9} {', '.join(_notes(packet))}"
    for record in packet.get("records", ()):
        yield ("      " if "within" in record else "    ") + " ".join(_words(record))


def _notes(packet: dict[str, Any]) -> Iterator[str]:
    if packet["type"] == "heartbeat" and "lead" in packet:
        yield f"sent up to #{packet['lead']}"
        yield from (f"has {plain(one['of'])} before #{one['next']}" for one in packet["acks"])
        for field, verb in ("joins", "joins"), ("polls", "polls"), ("unheard", "DOES NOT HEAR"):
            if packet[field]:
                yield f"{verb} {listed(packet[field])}"
        if packet["welcomes"]:
            yield f"welcomes {counted(packet['welcomes'], 'host')}"
        yield from (flag for flag in ("probe", "final") if packet[flag])
    elif "numbers" in packet:
        numbers = listed((f"#{number}" for number in packet["numbers"]), _MAX_NUMBERS)
        yield f"{numbers} of {plain(packet['of'])}"
    elif "number" in packet:
        yield f"#{packet['number']}"
        if fragment := packet.get("fragment"):
            yield f"from byte {fragment['offset']} of {fragment['total']}"
        if packet["unseen"]:
            yield f"AFTER {counted(packet['unseen'], 'packet').upper()} NOT SEEN"
    yield counted(packet["bytes"], "byte")
    if packet.get("key"):
        closed = packet["type"] in ("data", "repair") and not packet.keys() & {"records", "problem"}
        yield f"key {packet['key']}" + (" (give its --key-file to read it)" if closed else "")
    if "problem" in packet:
        yield f"PROBLEM: {plain(packet['problem'])}"


def _words(record: dict[str, Any]) -> Iterator[str]:
    yield record["kind"]
    yield from (plain(record[field]) for field in ("subject", "method") if record.get(field))
    if record["publisher"]:
        yield f"from {plain(record['publisher'])}"
    if record.get("status", "live") != "live":
        reason = f": {plain(record['reason'])}" if "reason" in record else ""
        yield f"({record['status']}{reason})"
    if "bytes" in record:
        yield f"({counted(record['bytes'], 'byte')})"
    elif record.get("value") is not None or record["kind"] in ("message", "set"):
        value = to_json(record["value"])
        yield value if len(value) <= _MAX_VALUE else f"{value[: _MAX_VALUE - 1]}…"
    if notes := ", ".join(_object_notes(record)):
        yield f"[{notes}]"


def _object_notes(record: dict[str, Any]) -> Iterator[str]:
    if "removed" in record:
        yield f"removes {listed(record['removed'])}"
    if "keeps_status" in record:
        yield "keeps its status"
    if "owner" in record:
        yield f"owner {plain(record['owner'])}"
    if "expect_every" in record:
        yield f"expected every {record['expect_every']:g} s"
    if "revision" in record:
        yield f"revision {record['revision']}"
    if "at" in record:
        yield f"at {record['at']:%Y-%m-%dT%H:%M:%S.%f}Z"
