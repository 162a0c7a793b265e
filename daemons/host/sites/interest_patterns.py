"""Interest: subscribed and watched patterns, each prefixed with a letter that says which it is."""

from collections import Counter
from collections.abc import Iterable

from odsbus._errors import DecodeError
from odsbus._protocol.messages.name_checks import checked_pattern
from odsbus._protocol.subject_trie import Trie

MESSAGES, OBJECTS = b"m", b"o"
MAX_INTEREST_PATTERNS = 20_000  # Beyond this, the interest is in everything that may be routed.
_EVERYTHING = {MESSAGES + b">", OBJECTS + b">"}


def read_interest(texts: list[str]) -> list[bytes]:
    patterns = [one[:1].encode() + checked_pattern(one[1:]) for one in texts]
    if any(pattern[:1] not in (MESSAGES, OBJECTS) for pattern in patterns):
        raise DecodeError("a pattern of interest is of an unknown kind")
    return patterns


def written(patterns: Iterable[bytes]) -> list[str]:
    return [pattern.decode() for pattern in patterns]


class InterestCounter:
    """Counts the holders of each pattern, and gives the changes since the patterns last `sent`."""

    def __init__(self, linger_s: float) -> None:
        self.sent: dict[bytes, None] = {}
        self._linger_s = linger_s
        self._counts: Counter[bytes] = Counter()
        self._touched: dict[bytes, None] = {}
        self._lingering: dict[bytes, float] = {}  # Sent, but without a holder since that time.
        self._overflowing = False

    def add(self, pattern: bytes) -> None:
        self._counts[pattern] += 1
        self._touched[pattern] = None

    def remove(self, pattern: bytes) -> None:
        self._counts[pattern] -= 1
        if not self._counts[pattern]:
            del self._counts[pattern]
            if pattern in self.sent:
                self._touched[pattern] = None
            else:
                self._touched.pop(pattern, None)

    def poll(self, now: float, may_remove: bool = True) -> tuple[list[bytes], list[bytes]]:
        """The patterns to add, and those to remove."""
        overflowing = len(self._counts) > MAX_INTEREST_PATTERNS
        if overflowing != self._overflowing:
            self._overflowing = overflowing
            self._touched = dict.fromkeys([*self.sent, *self._counts, *sorted(_EVERYTHING)])
        added, removed = list[bytes](), list[bytes]()
        for pattern in self._touched:
            if pattern in (_EVERYTHING if overflowing else self._counts):
                self._lingering.pop(pattern, None)
                added += [pattern] * (pattern not in self.sent)
                self.sent[pattern] = None
            elif pattern in self.sent:
                self._lingering.setdefault(pattern, now)
        self._touched = {}
        for pattern, since in self._lingering.items() if may_remove else ():
            has_room = len(self.sent) - len(removed) <= 2 * MAX_INTEREST_PATTERNS
            if has_room and now - since < self._linger_s:
                break
            removed.append(pattern)
        for pattern in removed:
            del self._lingering[pattern], self.sent[pattern]
        return added, removed


class Interest:
    """The patterns that are in effect on a circuit, in one direction."""

    def __init__(self) -> None:
        self._patterns: set[bytes] = set()
        self._tries = {MESSAGES: Trie(), OBJECTS: Trie()}

    def change(self, added: list[bytes], removed: list[bytes]) -> None:
        for pattern in self._patterns.intersection(removed):
            self._patterns.remove(pattern)
            self._tries[pattern[:1]].remove(pattern[1:], True)
        for pattern in added:
            self._patterns.add(pattern)
            self._tries[pattern[:1]].add(pattern[1:], True)
        if len(self._patterns) > 2 * MAX_INTEREST_PATTERNS:
            raise DecodeError("its interest has too many patterns")

    def subscribes(self, subject: bytes) -> bool:
        return bool(self._tries[MESSAGES].match(subject))

    def subscribes_to_any(self) -> bool:
        return bool(self._tries[MESSAGES])

    def watches(self, key: bytes) -> bool:
        return bool(self._tries[OBJECTS].match(key))
