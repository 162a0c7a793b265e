"""Finds the channels for a subject: those of subscriptions, or those of servants."""

from typing import Any

import cython
from cython.cimports.odsbus._protocol.subjects import problem_of

from odsbus._protocol import kinds
from odsbus._protocol.subject_trie import Trie
from odsbus._protocol.subjects import Patterns

_CACHED_SUBJECTS = cython.declare(cython.Py_ssize_t, 65536)


class Subscriptions:
    """A trie of channels' patterns, with a cache. `odsbus why` adds its counters as if they were
    channels."""

    def __init__(self) -> None:
        self.channels: dict[Any, list[bytes]] = {}
        self._cache: dict[bytes, tuple[Any, ...]] = {}  # Each recent subject's channels.
        # Subjects share equal results, which then stay in the processor's cache.
        self._results: dict[tuple[Any, ...], tuple[Any, ...]] = {}
        # How many could match the subjects of objects, which are otherwise not looked up.
        self.on_objects = 0
        self._trie = Trie()

    def add(self, channel: Any) -> None:
        self.channels[channel] = [one.encode() for one in channel.spec["pattern"].split()]
        for pattern in self.channels[channel]:
            self._trie.add(pattern, channel)
            self._changed(pattern, 1)

    def remove(self, channel: Any) -> None:
        for pattern in self.channels.pop(channel):
            self._trie.remove(pattern, channel)
            self._changed(pattern, -1)

    def find(self, subject: bytes) -> tuple[Any, ...]:
        """Each channel once, however many of its patterns match."""
        found: tuple[Any, ...] | None = self._cache.get(subject)
        if found is None:
            is_subject = problem_of(subject, len(subject), False) is None
            matches = self._trie.match(subject) if is_subject else ()
            found = tuple(dict.fromkeys(matches) if len(matches) > 1 else matches)
            if len(self._cache) >= _CACHED_SUBJECTS:
                self._forget()
            found = self._cache[subject] = self._results.setdefault(found, found)
        return found

    def report_gap(self, reason: str, lost: list[bytes] | None = None) -> None:
        """Tell the channels that could get a subject of the patterns `lost`, or else all."""
        index = None if lost is None else Patterns(lost)
        for channel, patterns in self.channels.items():
            if patterns[0].startswith(b"_"):  # Advisories are made here, and never lost.
                continue
            if index is None or any(map(index.meets, patterns)):
                channel.add(kinds.GAP, b"", reason)

    def _forget(self) -> None:
        self._cache.clear()
        self._results.clear()

    def _changed(self, pattern: bytes, step: int) -> None:
        self._forget()
        if pattern.partition(b".")[0] in (b"ODS", b"*", b">"):
            self.on_objects += step
