"""Decodes the text files that users write, whichever editor or shell saved them."""

import json


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Decodes UTF-8, UTF-16 or UTF-32, with or without a byte order mark, and drops the mark.

    `errors` is as for `bytes.decode`. A legacy code page is never guessed, because a wrong
    guess would silently change a name or a password.
    """
    return data.decode(text_encoding(data), errors)


def text_encoding(head: bytes) -> str:
    """The codec for a file that starts with `head`, for callers that read it as a stream."""
    # A log that was truncated while it was open starts with zeros, which are not UTF-32.
    return "utf-8" if head.startswith(bytes(4)) else json.detect_encoding(head)
