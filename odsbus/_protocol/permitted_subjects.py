"""The subjects that a rule permits. A client and its daemon judge by the same code."""

from collections.abc import Iterable

from odsbus._protocol.subject_trie import Trie
from odsbus._protocol.subjects import covers


class PermittedSubjects:
    """A list of patterns, indexed to test subjects and other patterns against it."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self.patterns = list(dict.fromkeys(patterns))
        self._trie = Trie()
        for pattern in map(str.encode, self.patterns):
            self._trie.add(pattern, pattern)

    def covers(self, wanted: bytes) -> bool:
        """Whether one of the patterns matches all that the subject or pattern `wanted` does."""
        found = self._trie.match(wanted)
        if wanted.endswith(b">"):  # The trie takes it for one token.
            return any(covers(pattern, wanted) for pattern in found)
        return bool(found)
