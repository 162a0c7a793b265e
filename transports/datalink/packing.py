"""An item's bytes: its fields and its value, compressed or not."""

import gzip
import hashlib
import zlib
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any

import zstandard

from odsbus._protocol.values.json_form import from_json, to_json

METHODS = ("none", "gzip", "zstd")
MAX_ITEM_BYTES = 24 << 20
MAX_DICTIONARY_BYTES = 4 << 20
_NONE, _GZIP, _ZSTD, _DICTIONARY = (bytes([number]) for number in range(4))
_ID_BYTES = 8

Fields = dict[str, Any]


def value_bytes(value: Any) -> bytes:
    """Text and bytes are not escaped, or a document would no longer match a zstd dictionary."""
    if type(value) is str:
        return b"t" + value.encode()
    return b"b" + value if type(value) is bytes else b"j" + to_json(value).encode()


def _read_value(kind: bytes, data: bytes) -> Any:
    if kind == b"b":
        return data
    return data.decode() if kind == b"t" else from_json(data.decode())


def pack(fields: Fields) -> bytes:
    """Encodes an item without compression. Raises ValueError."""
    head = to_json({name: one for name, one in fields.items() if name != "value"}).encode()
    body = value_bytes(fields["value"]) if "value" in fields else b""
    data = b"".join([_NONE, head, b"\n", body])
    if len(data) > MAX_ITEM_BYTES:
        raise ValueError(f"written as JSON, it has over {MAX_ITEM_BYTES >> 20} MB")
    return data


def dictionary_id(content: bytes) -> str:
    return hashlib.sha256(content).digest()[:_ID_BYTES].hex()


class Codecs:
    """Compresses and decodes items, with the zstd dictionaries that this end has."""

    def __init__(self, dictionaries: Iterable[bytes] = ()) -> None:
        self.dictionaries = {
            dictionary_id(one): zstandard.ZstdCompressionDict(one, zstandard.DICT_TYPE_RAWCONTENT)
            for one in dictionaries
        }
        self._compressor = cache(partial(zstandard.ZstdCompressor, write_dict_id=False))

    def compress(self, packed: bytes, method: str) -> bytes:
        """`method` may be a dictionary's id. An item that would not shrink is left as it is."""
        if method == "none" or not packed.startswith(_NONE):
            return packed
        # A large item gets a fast level, or compressing it would delay all others.
        plain = packed[1:]
        is_small = len(packed) <= 256 << 10
        if method == "gzip":
            return min(packed, _GZIP + gzip.compress(plain, 9 if is_small else 1, mtime=0), key=len)
        dictionary = self.dictionaries.get(method)
        compressor = self._compressor(19 if is_small else 3, dictionary)
        head = _ZSTD if dictionary is None else _DICTIONARY + bytes.fromhex(method)
        return min(packed, head + compressor.compress(plain), key=len)

    def unpack(self, data: bytes) -> Fields:
        """Raises ValueError."""
        try:
            head, _, body = self._expand(data[:1], data[1:]).partition(b"\n")
            fields = from_json(head.decode())
            if body:
                fields["value"] = _read_value(body[:1], body[1:])
        except (zlib.error, zstandard.ZstdError, TypeError) as error:
            raise ValueError(str(error)) from None
        if type(fields) is not dict:
            raise ValueError("it has no fields")
        return fields

    def _expand(self, method: bytes, data: bytes) -> bytes:
        if method == _NONE:
            return data
        if method == _GZIP:
            stream = zlib.decompressobj(31)
            plain = stream.decompress(data, MAX_ITEM_BYTES)
            if not stream.eof:
                raise ValueError("it is cut short, or too large")
            return plain
        dictionary = None
        if method == _DICTIONARY:
            dictionary, data = self.dictionaries.get(data[:_ID_BYTES].hex()), data[_ID_BYTES:]
        if dictionary is None and method != _ZSTD:
            raise ValueError("its compression or dictionary is unknown")
        if not 0 <= zstandard.frame_content_size(data) <= MAX_ITEM_BYTES:
            raise ValueError("it is too large")
        return zstandard.ZstdDecompressor(dictionary).decompress(data)


def read_dictionary(path: Path) -> bytes:
    with path.open("rb") as file:
        content = file.read(MAX_DICTIONARY_BYTES + 1)
    if not 8 <= len(content) <= MAX_DICTIONARY_BYTES:
        raise ValueError(f"{path} cannot be a dictionary, which has from 8 bytes to 4 MB")
    return content
