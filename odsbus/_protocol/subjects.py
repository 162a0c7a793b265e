"""The grammar of subjects, patterns, and the names that an object's subjects are made of.

Each check returns the UTF-8 bytes, or raises TypeError or ValueError with the cause.
"""

import re
from collections.abc import Iterable
from typing import Any

import cython
from cython.cimports.libc.string import memchr, memcmp

MAX_SUBJECT_BYTES = 255
MAX_NAME_BYTES = 128
MAX_KEY_BYTES = MAX_SUBJECT_BYTES - len("ODS.modify..special")

_MAX_BYTES = cython.declare(cython.Py_ssize_t, MAX_SUBJECT_BYTES)
_DOT = cython.declare(cython.uchar, ord("."))
_FORBIDDEN = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def problem_of(
    text: cython.p_const_uchar, size: cython.Py_ssize_t, wildcards: cython.bint
) -> str | None:
    """What is wrong with this UTF-8. Every message comes here, so one pass clears most."""
    if size == 0:
        return "it is empty"
    is_unusual: cython.uchar = 0
    has_wildcard: cython.uchar = 0
    has_empty_token: cython.uchar = text[0] == _DOT or text[size - 1] == _DOT
    index: cython.Py_ssize_t
    for index in range(size):
        is_unusual |= (text[index] <= 0x20) | (text[index] >= 0x7F)
        has_wildcard |= (text[index] == ord("*")) | (text[index] == ord(">"))
    for index in range(size - 1):
        has_empty_token |= (text[index] == _DOT) & (text[index + 1] == _DOT)
    if is_unusual and _FORBIDDEN.search(text[:size].decode("utf-8", "surrogateescape")):
        return "it holds whitespace or a control character"
    if size > _MAX_BYTES:
        return f"it is longer than {MAX_SUBJECT_BYTES} bytes"
    if has_empty_token:
        return "it has an empty token"
    if not has_wildcard:
        return None
    if not wildcards:
        return "the wildcards * and > are for subscribing and watching"
    return _problem_of_wildcards(text[:size].split(b"."))


def _problem_of_wildcards(tokens: list[bytes]) -> str | None:
    if any(len(token) > 1 and (b"*" in token or b">" in token) for token in tokens):
        return "a wildcard must be a whole token"
    return "> must be the last token" if b">" in tokens[:-1] else None


def problem_to_publish(subject: cython.p_const_uchar, size: cython.Py_ssize_t) -> str | None:
    problem = problem_of(subject, size, False)
    if problem is not None:
        return problem
    if subject[0] == ord("_"):
        return "those that start with _ belong to the bus"
    if size > 4 and memcmp(subject, b"ODS.", 4) == 0:
        action = cython.cast(cython.p_const_uchar, memchr(subject + 4, _DOT, size - 4))
        if action and action[: min(8, subject + size - action)] in (b".modify.", b".create."):
            return "it belongs to an object; use domain().create()"
    return None


@cython.cfunc
def _encoded(text: Any, what: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(
            f"{'an' if what[0] == 'a' else 'a'} {what} must be a str, not {type(text).__name__}"
        )
    try:
        return cython.cast(str, text).encode()  # type: ignore[no-any-return]
    except UnicodeEncodeError:
        return text.encode(errors="surrogatepass")  # Which the check then refuses.


def _refusal(what: str, text: Any, problem: str) -> ValueError:
    shown = text if len(text) <= 60 else text[:57] + "..."
    return ValueError(f"bad {what} {shown!r}: {problem}")


@cython.cfunc
def _check(text: object, what: str, wildcards: cython.bint = False) -> bytes:
    encoded = _encoded(text, what)
    if problem := problem_of(encoded, len(encoded), wildcards):
        raise _refusal(what, text, problem)
    return encoded


def check_subject(subject: object) -> bytes:
    return _check(subject, "subject")


def check_publishable(subject: object) -> bytes:
    encoded = _encoded(subject, "subject")
    if problem := problem_to_publish(encoded, len(encoded)):
        raise _refusal("subject", subject, problem)
    return encoded


def check_publishable_bytes(subject: bytes) -> None:
    if problem := problem_to_publish(subject, len(subject)):
        raise _refusal("subject", subject.decode(errors="replace"), problem)


def check_pattern(pattern: object) -> bytes:
    return _check(pattern, "pattern", True)


def check_domain(domain: object) -> bytes:
    return _one_token(domain, "domain")


def check_attribute(name: object) -> bytes:
    if name in ("special", "delete"):
        raise ValueError(f"bad attribute name {name!r}: the subjects of objects use that word")
    return _one_token(name, "attribute name")


def _one_token(text: object, what: str) -> bytes:
    encoded = _check(text, what)
    if b"." in encoded:
        raise ValueError(f"bad {what} {text!r}: it holds a dot")
    return encoded


def check_name(name: object) -> bytes:
    """The name of a client or a host, which may hold spaces."""
    if not isinstance(name, str):
        raise TypeError(f"a name must be a str, not {type(name).__name__}")
    if not name.isprintable() or not 0 < len(name.encode()) <= MAX_NAME_BYTES:
        raise ValueError(f"bad name {name[:60]!r}: it must be 1 to 128 bytes of printable text")
    return name.encode()


def check_host_name(name: str) -> str:
    if b"@" in check_name(name):
        raise ValueError(f"bad name {name!r}: @ marks the hosts of other sites")
    return name


def check_site(site: object) -> bytes:
    if not isinstance(site, str):
        raise TypeError(f"a site's name must be a str, not {type(site).__name__}")
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,32}", site):
        raise ValueError(f"bad site {site[:60]!r}: it must be 1 to 32 of A-Z, a-z, 0-9, _ and -")
    return site.encode()


def object_key(domain: object, tag: object) -> bytes:
    """`<domain>.<tag>`, by which daemons know an object."""
    key = check_domain(domain) + b"." + _check(tag, "tag")
    if len(key) > MAX_KEY_BYTES:
        raise ValueError(f"bad tag {tag!r}: its subjects would exceed {MAX_SUBJECT_BYTES} bytes")
    return key


def key_pattern(domain: object, tags: object) -> bytes:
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
