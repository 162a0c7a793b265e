"""What every host stores about listeners, and how it is written in a record."""

from dataclasses import asdict, dataclass
from typing import Any

from odsbus._errors import DecodeError
from odsbus._protocol.frames import field, list_field
from odsbus._protocol.subjects import check_name, check_pattern
from odsbus.transports.certified.ranges import Ranges, flattened, paired

MAX_LISTENERS = 1000

# What each listener has acknowledged, by its name and the ledger.
Acks = dict[tuple[str, int], Ranges]


@dataclass(frozen=True, slots=True)
class ListenerRecord:
    """A listener's registration or, without patterns, its retirement. The later one holds."""

    name: str
    patterns: list[str]
    takes_calls: bool
    epoch: int
    host: int

    def supersedes(self, other: "ListenerRecord | None") -> bool:
        return other is None or (self.epoch, self.host) > (other.epoch, other.host)

    def fields(self) -> dict[str, Any]:
        return asdict(self)


def read_listener_record(fields: object) -> ListenerRecord:
    return ListenerRecord(
        read_name(fields, "name"),
        read_patterns(fields),
        field(fields, "takes_calls", bool),
        read_number(fields, "epoch", 62),
        read_number(fields, "host"),
    )


def write_acks(acks: Acks) -> list[dict[str, Any]]:
    return [
        {"listener": listener, "ledger": ledger, "ranges": flattened(ranges)}
        for (listener, ledger), ranges in acks.items()
    ]


def read_acks(fields: object) -> Acks:
    return {
        (read_name(one, "listener"), read_number(one, "ledger")): paired(one.get("ranges"))
        for one in list_field(fields, "acks", dict)
    }


def read_name(fields: object, key: str) -> str:
    try:
        return check_name(field(fields, key, str)).decode()
    except ValueError as error:
        raise DecodeError(str(error)) from None


def read_patterns(fields: object) -> list[str]:
    try:
        patterns = list_field(fields, "patterns", str)
        return list(dict.fromkeys(check_pattern(one).decode() for one in patterns))
    except ValueError as error:
        raise DecodeError(str(error)) from None


def read_number(fields: object, key: str, bits: int = 63) -> int:
    number: int = field(fields, key, int)
    if number >> bits:
        raise DecodeError(f"the field {key!r} is out of range")
    return number
