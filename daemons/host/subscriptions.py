"""Finds the channels for a subject: those of subscriptions, or those of servants."""

import contextlib

from odsbus._codec import kinds
from odsbus._subjects import check_subject
from odsbus._trie import Trie
from odsbus.daemons.host.channels import Channel

_CACHED_SUBJECTS = 65536


class Subscriptions:
    def __init__(self) -> None:
        self.channels: dict[Channel, list[bytes]] = {}
        # Each recent subject's channels. The data path looks here first, and calls `find` if not.
        self.cache: dict[bytes, list[Channel]] = {}
        # How many could match the subjects of objects, which are otherwise not looked up.
        self.on_objects = 0
        self._trie = Trie()

    def add(self, channel: Channel) -> None:
        self.channels[channel] = [one.encode() for one in channel.spec["pattern"].split()]
        for pattern in self.channels[channel]:
            self._trie.add(pattern, channel)
            self._changed(pattern, 1)

    def remove(self, channel: Channel) -> None:
        for pattern in self.channels.pop(channel):
            self._trie.remove(pattern, channel)
            self._changed(pattern, -1)

    def find(self, subject: bytes) -> list[Channel]:
        """Each channel once, however many of its patterns match."""
        if subject not in self.cache:
            if len(self.cache) >= _CACHED_SUBJECTS:
                self.cache.clear()
            found: list[Channel] = []
            with contextlib.suppress(ValueError):  # Nothing matches what is not a subject.
                found = self._trie.match(check_subject(subject.decode()))
            self.cache[subject] = list(dict.fromkeys(found))
        return self.cache[subject]

    def report_gap(self, reason: str) -> None:
        for channel, patterns in self.channels.items():
            if not patterns[0].startswith(b"_"):  # Advisories are made here, and never lost.
                channel.add(kinds.GAP, b"", reason)

    def _changed(self, pattern: bytes, step: int) -> None:
        self.cache.clear()
        if pattern.partition(b".")[0] in (b"ODS", b"*", b">"):
            self.on_objects += step
