"""Converts what hosts store about listeners to and from its form in messages."""

from msgspec.structs import replace

from odsbus._protocol.messages.certified import AckedRanges
from odsbus._protocol.messages.directory import ListenerRecord
from odsbus._protocol.messages.name_checks import checked_name, checked_patterns
from odsbus.transports.certified.ranges import Ranges, flattened, paired

MAX_LISTENERS = 1000

# What each listener has acknowledged, by its name and the ledger.
Acks = dict[tuple[str, int], Ranges]


def checked_listener(record: ListenerRecord) -> ListenerRecord:
    checked_name(record.name)
    return replace(record, patterns=checked_patterns(record.patterns))


def write_acks(acks: Acks) -> list[AckedRanges]:
    return [AckedRanges(name, ledger, flattened(ranges)) for (name, ledger), ranges in acks.items()]


def read_acks(listed: list[AckedRanges]) -> Acks:
    return {(checked_name(one.listener), one.ledger): paired(one.ranges) for one in listed}
