"""Reads a file of rules or JSON as text, up to a size limit."""

import re
from pathlib import Path

from odsbus._text_files import decode_text


def read_text(path: Path, max_bytes: int) -> str:
    """Returns the text with Unix line ends. Raises OSError or ValueError."""
    with path.open("rb") as file:
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise ValueError(f"it has over {max_bytes >> 20} MB")
    try:
        text = decode_text(data)
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ValueError("it is not text in UTF-8. Save it in that encoding")
    return re.sub(r"\r\n?", "\n", text.replace("\ufeff", ""))
