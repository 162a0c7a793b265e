"""The subjects and objects that routers let through a circuit in one direction."""

from odsbus._protocol.subject_trie import Trie
from odsbus._protocol.subjects import Patterns, narrowed

CACHED_SUBJECTS = 65536  # For which a relay remembers whether they are routed.
_CREATIONS = b"ODS.*.create.>"


def changed_key(subject: bytes) -> bytes:
    """The object that a SET or an UPDATE is of, or else a key that nothing matches."""
    match subject.split(b".", 3):
        case [b"ODS", domain, b"modify", rest] if b"." in rest:
            return domain + b"." + rest.rpartition(b".")[0]
    return b"_"


class RouteScope:
    """Patterns of subjects. An object is in it if the subject of its creation is."""

    def __init__(self, patterns: str) -> None:
        self.text = patterns
        self.subjects = patterns.encode().split()
        creations = [one.split(b".", 3) for one in narrowed(self.subjects, [_CREATIONS])]
        self.keys = [domain + b"." + tags for _, domain, _, tags in creations]
        events = [b"ODS." + domain + b".>" for _, domain, _, _ in creations]
        self._subject_patterns = Patterns(self.subjects + events)
        self._key_patterns = Patterns(self.keys)
        self._subjects, self._keys = Trie(), Trie()
        for trie, listed in ((self._subjects, self.subjects), (self._keys, self.keys)):
            for pattern in listed:
                trie.add(pattern, True)

    def has_subject(self, subject: bytes) -> bool:
        return bool(self._subjects.match(subject))

    def has_key(self, key: bytes) -> bool:
        return bool(self._keys.match(key))

    def meets_subjects(self, pattern: bytes) -> bool:
        """Whether a subscription could get anything, be it the raw events of an object."""
        return self._subject_patterns.meets(pattern)

    def meets_keys(self, pattern: bytes) -> bool:
        return self._key_patterns.meets(pattern)
