"""Sets of sequence numbers, as sorted ranges that exclude their start and include their end."""

from collections.abc import Iterable

from odsbus._errors import DecodeError

Ranges = list[tuple[int, int]]


def merged(ranges: Iterable[tuple[int, int]]) -> Ranges:
    out: Ranges = []
    for after, upto in sorted(ranges):
        if out and after <= out[-1][1]:
            out[-1] = (out[-1][0], max(out[-1][1], upto))
        elif after < upto:
            out.append((after, upto))
    return out


def without(ranges: Ranges, holes: Ranges) -> Ranges:
    out: Ranges = []
    first = 0
    for after, upto in ranges:
        while first < len(holes) and holes[first][1] <= after:
            first += 1
        index = first
        while index < len(holes) and holes[index][0] < upto:
            if holes[index][0] > after:
                out.append((after, holes[index][0]))
            after = holes[index][1]
            index += 1
        if after < upto:
            out.append((after, upto))
    return out


def flattened(ranges: Ranges) -> list[int]:
    return [number for pair in ranges for number in pair]


def paired(numbers: list[int]) -> Ranges:
    if len(numbers) % 2:
        raise DecodeError("ranges are not pairs of numbers")
    return merged(zip(numbers[::2], numbers[1::2], strict=True))
