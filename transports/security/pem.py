"""Splits a PEM file (RFC 7468) into its blocks, since `cryptography` reads one kind at a time."""

import re

_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----(?:(?!-----).)*(?:-----END \1-----)?", re.DOTALL)


def pem_blocks(text: str) -> list[tuple[str, bytes]]:
    """The label and the text of each. A block that is cut short is included, and fails to load."""
    return [(found[1], found[0].encode(errors="replace")) for found in _BLOCK.finditer(text)]
