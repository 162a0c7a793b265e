"""The grammar of subjects, patterns, and the names that an object's subjects are made of.

Each check returns the UTF-8 bytes, or raises TypeError or ValueError with the cause.
"""

import functools
import re
from collections.abc import Iterable

MAX_SUBJECT_BYTES = 255
MAX_NAME_BYTES = 128
MAX_KEY_BYTES = MAX_SUBJECT_BYTES - len("ODS.modify..special")

_CACHED_SUBJECTS = 65536
_FORBIDDEN = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_OBJECT_SUBJECT = re.compile(r"ODS\.[^.]+\.(modify|create)\.")


def _check(text: str, what: str, wildcards: bool = False) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"a {what} must be a str, not {type(text).__name__}")
    problem = _problem(text, wildcards)
    if problem:
        shown = text if len(text) <= 60 else text[:57] + "..."
        raise ValueError(f"bad {what} {shown!r}: {problem}")
    return text.encode()


def _problem(text: str, wildcards: bool) -> str | None:
    if not text:
        return "it is empty"
    if _FORBIDDEN.search(text):
        return "it holds whitespace or a control character"
    if len(text.encode()) > MAX_SUBJECT_BYTES:
        return f"it is longer than {MAX_SUBJECT_BYTES} bytes"
    tokens = text.split(".")
    if "" in tokens:
        return "it has an empty token"
    if "*" not in text and ">" not in text:
        return None
    if not wildcards:
        return "the wildcards * and > are for subscribing and watching"
    if any(len(token) > 1 and ("*" in token or ">" in token) for token in tokens):
        return "a wildcard must be a whole token"
    return "> must be the last token" if ">" in tokens[:-1] else None


def check_subject(subject: str) -> bytes:
    return _check(subject, "subject")


def check_publishable(subject: str) -> bytes:
    encoded = check_subject(subject)
    if subject.startswith("_"):
        raise ValueError(f"bad subject {subject!r}: those that start with _ belong to the bus")
    if _OBJECT_SUBJECT.match(subject):
        raise ValueError(f"bad subject {subject!r}: it belongs to an object; use domain().create()")
    return encoded


@functools.lru_cache(_CACHED_SUBJECTS, typed=True)
def check_publishable_bytes(subject: bytes) -> None:
    check_publishable(subject.decode())


def check_pattern(pattern: str) -> bytes:
    return _check(pattern, "pattern", wildcards=True)


def check_domain(domain: str) -> bytes:
    return _one_token(domain, "domain")


def check_attribute(name: str) -> bytes:
    if name in ("special", "delete"):
        raise ValueError(f"bad attribute name {name!r}: the subjects of objects use that word")
    return _one_token(name, "attribute name")


def _one_token(text: str, what: str) -> bytes:
    encoded = _check(text, what)
    if "." in text:
        raise ValueError(f"bad {what} {text!r}: it holds a dot")
    return encoded


def check_name(name: str) -> bytes:
    """The name of a client or a host, which may hold spaces."""
    if not isinstance(name, str):
        raise TypeError(f"a name must be a str, not {type(name).__name__}")
    if not name.isprintable() or not 0 < len(name.encode()) <= MAX_NAME_BYTES:
        raise ValueError(f"bad name {name[:60]!r}: it must be 1 to 128 bytes of printable text")
    return name.encode()


def check_site(site: str) -> bytes:
    if not isinstance(site, str):
        raise TypeError(f"a site's name must be a str, not {type(site).__name__}")
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,32}", site):
        raise ValueError(f"bad site {site[:60]!r}: it must be 1 to 32 of A-Z, a-z, 0-9, _ and -")
    return site.encode()


def object_key(domain: str, tag: str) -> bytes:
    """`<domain>.<tag>`, by which daemons know an object."""
    key = check_domain(domain) + b"." + _check(tag, "tag")
    if len(key) > MAX_KEY_BYTES:
        raise ValueError(f"bad tag {tag!r}: its subjects would exceed {MAX_SUBJECT_BYTES} bytes")
    return key


def key_pattern(domain: str, tags: str) -> bytes:
    """The pattern over object keys for `tags` in `domain`."""
    return check_pattern(f"{check_domain(domain).decode()}.{check_pattern(tags).decode()}")


def create_subject(key: bytes) -> bytes:
    return b"ODS." + key.replace(b".", b".create.", 1)


def modify_prefix(key: bytes) -> bytes:
    return b"ODS." + key.replace(b".", b".modify.", 1) + b"."


def literal_prefix(pattern: bytes) -> bytes:
    """The pattern up to its first wildcard; all of it if it has none."""
    return pattern.partition(b"*")[0].partition(b">")[0]


def covers(pattern: bytes, other: bytes) -> bool:
    """Whether `pattern` matches every subject that the subject or pattern `other` matches."""
    wide, narrow = pattern.split(b"."), other.split(b".")
    if other.startswith(b"_") and wide[0] != narrow[0]:
        return False
    for token, theirs in zip(wide, narrow, strict=False):
        if token == b">":
            return True
        if token != theirs and (token != b"*" or theirs == b">"):
            return False
    return len(wide) == len(narrow)


def common(pattern: bytes, other: bytes) -> bytes | None:
    """The pattern that matches just what both match, if anything does."""
    ours, theirs = pattern.split(b"."), other.split(b".")
    if (pattern.startswith(b"_") or other.startswith(b"_")) and ours[0] != theirs[0]:
        return None
    both: list[bytes] = []
    for at, (one, two) in enumerate(zip(ours, theirs, strict=False)):
        if b">" in (one, two):
            return b".".join(both + (theirs if one == b">" else ours)[at:])
        if one != two and b"*" not in (one, two):
            return None
        both.append(two if one == b"*" else one)
    return b".".join(both) if len(ours) == len(theirs) else None


class Patterns:
    """Finds those of a list that could meet a pattern, by what precedes their wildcards."""

    def __init__(self, patterns: Iterable[bytes]) -> None:
        self._by_prefix: dict[bytes, list[bytes]] = {}
        for pattern in patterns:
            self._by_prefix.setdefault(literal_prefix(pattern), []).append(pattern)

    def near(self, pattern: bytes) -> list[bytes]:
        own = literal_prefix(pattern)
        prefixes = [b"", *(own[: dot.end()] for dot in re.finditer(rb"\.", own)), own]
        if own != pattern:
            prefixes += [one for one in self._by_prefix if one.startswith(own)]
        return [one for each in dict.fromkeys(prefixes) for one in self._by_prefix.get(each, ())]

    def meets(self, pattern: bytes) -> bool:
        return any(common(pattern, one) for one in self.near(pattern))


def narrowed(patterns: Iterable[bytes], allowed: Iterable[bytes]) -> list[bytes]:
    """Patterns for what one of `patterns` and one of `allowed` both match."""
    others = Patterns(allowed)
    found = (common(one, other) for one in patterns for other in others.near(one))
    return list(dict.fromkeys(one for one in found if one and len(one) <= MAX_SUBJECT_BYTES))
