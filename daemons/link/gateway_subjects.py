"""Recognises the subjects that datalink gateways share with their dispatchers."""

import re

from odsbus.transports.datalink.terms import matches

# Other gateways' names are not known here, so their subjects are told by their form.
_OF_ANY_GATEWAY = re.compile(
    r"[A-Z0-9][A-Z0-9_-]*\."
    r"(control|to\.[^.]+\.[^.]+\.(summary|copy|unreachable|reachable|ended))"
)


def is_gateway_subject(subject: str, own_prefix: str) -> bool:
    return subject.partition(".")[0] == own_prefix or bool(_OF_ANY_GATEWAY.fullmatch(subject))


def is_hidden_from(pattern: str, subject: str, own_prefix: str) -> bool:
    """Whether it is a gateway's subject, and the pattern does not start with that one's name."""
    is_named = pattern.partition(".")[0] == subject.partition(".")[0]
    return not is_named and is_gateway_subject(subject, own_prefix)


def grants(patterns: list[str], subject: str, own_prefix: str) -> bool:
    """Whether a client's rules cover the subject, which may be a pattern."""
    return any(
        matches(one, subject) and not is_hidden_from(one, subject, own_prefix) for one in patterns
    )
