"""Wants: the patterns that are subscribed to or watched, each behind a letter that says which."""

from collections import Counter
from collections.abc import Iterable

from odsbus._errors import DecodeError
from odsbus._protocol.messages.names import checked_pattern
from odsbus._protocol.subject_trie import Trie

MESSAGES, OBJECTS = b"m", b"o"
MAX_WANTS = 20_000  # Past it, all that may cross is wanted.
_EVERYTHING = {MESSAGES + b">", OBJECTS + b">"}


def read_wants(texts: list[str]) -> list[bytes]:
    wants = [one[:1].encode() + checked_pattern(one[1:]) for one in texts]
    if any(want[:1] not in (MESSAGES, OBJECTS) for want in wants):
        raise DecodeError("a want is of an unknown kind")
    return wants


def written(wants: Iterable[bytes]) -> list[str]:
    return [want.decode() for want in wants]


class Tally:
    """Counts who has each want, and gives the changes to what has been `told`."""

    def __init__(self, linger_s: float) -> None:
        self.told: dict[bytes, None] = {}
        self._linger_s = linger_s
        self._counts: Counter[bytes] = Counter()
        self._touched: dict[bytes, None] = {}
        self._unwanted: dict[bytes, float] = {}  # Still told, and since when.
        self._overflowing = False

    def add(self, want: bytes) -> None:
        self._counts[want] += 1
        self._touched[want] = None

    def remove(self, want: bytes) -> None:
        self._counts[want] -= 1
        if not self._counts[want]:
            del self._counts[want]
            if want in self.told:
                self._touched[want] = None
            else:
                self._touched.pop(want, None)

    def poll(self, now: float, may_remove: bool = True) -> tuple[list[bytes], list[bytes]]:
        """What is newly wanted, and what no longer is."""
        overflowing = len(self._counts) > MAX_WANTS
        if overflowing != self._overflowing:
            self._overflowing = overflowing
            self._touched = dict.fromkeys([*self.told, *self._counts, *sorted(_EVERYTHING)])
        added, removed = list[bytes](), list[bytes]()
        for want in self._touched:
            if want in (_EVERYTHING if overflowing else self._counts):
                self._unwanted.pop(want, None)
                added += [want] * (want not in self.told)
                self.told[want] = None
            elif want in self.told:
                self._unwanted.setdefault(want, now)
        self._touched = {}
        for want, since in self._unwanted.items() if may_remove else ():
            if now - since < self._linger_s and len(self.told) - len(removed) <= 2 * MAX_WANTS:
                break
            removed.append(want)
        for want in removed:
            del self._unwanted[want], self.told[want]
        return added, removed


class Interest:
    """The wants that are in effect on a circuit, in one direction."""

    def __init__(self) -> None:
        self._wants: set[bytes] = set()
        self._tries = {MESSAGES: Trie(), OBJECTS: Trie()}

    def change(self, added: list[bytes], removed: list[bytes]) -> None:
        for want in self._wants.intersection(removed):
            self._wants.remove(want)
            self._tries[want[:1]].remove(want[1:], True)
        for want in added:
            self._wants.add(want)
            self._tries[want[:1]].add(want[1:], True)
        if len(self._wants) > 2 * MAX_WANTS:
            raise DecodeError("it wants too many patterns")

    def subscribes(self, subject: bytes) -> bool:
        return bool(self._tries[MESSAGES].match(subject))

    def subscribes_to_any(self) -> bool:
        return bool(self._tries[MESSAGES])

    def watches(self, key: bytes) -> bool:
        return bool(self._tries[OBJECTS].match(key))
