"""Where a message came from and what was done to it, under the gateway's signature."""

import hashlib
import json
import re
from datetime import UTC, datetime
from typing import Any
from xml.etree import ElementTree

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from odsbus._events import Message
from odsbus.transports.datalink.packing import Fields, value_bytes

Provenance = dict[str, Any]

_SIGNED = ("id", "subject", "digest", "original", "source", "publisher", "time", "steps")
_NAMESPACES = {f"xmlns:{name}": f"http://www.isotc211.org/2005/{name}" for name in ("gmd", "gco")}
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def digest_of(value: Any) -> str:
    return hashlib.sha256(value_bytes(value)).hexdigest()


def describe(message: Fields, digest: str, key: str) -> Provenance:
    """The part of a record that is not sent, since the client can tell it from the message."""
    named = {name: message[name] for name in ("id", "subject", "publisher")}
    return named | {"digest": digest, "key": key}


def signed_bytes(record: Provenance) -> bytes:
    return b"odsbus provenance 1\n" + json.dumps([record[name] for name in _SIGNED]).encode()


def verified(sent: Provenance, fields: Fields, key: str) -> Provenance:
    """Completes the record from the message, and checks its signature. Raises ValueError."""
    try:
        digest = digest_of(fields["value"])
        record: Provenance = {"original": digest} | sent | describe(fields, digest, key)
        public = Ed25519PublicKey.from_public_bytes(bytes.fromhex(key))
        public.verify(record["signature"], signed_bytes(record))
    except (InvalidSignature, KeyError, TypeError):
        raise ValueError("its provenance does not bear the gateway's signature") from None
    return record


def lineage(message: Message) -> str:
    """A message's provenance as an `LI_Lineage` of ISO 19139."""
    if "provenance" not in message.headers:
        raise ValueError("this message has no provenance: ask for it with a rule")
    return lineage_of(message.headers["provenance"])


def lineage_of(record: Provenance) -> str:
    def add(parent: ElementTree.Element, path: str, text: str | None = None) -> ElementTree.Element:
        for name in path.split("/"):
            parent = ElementTree.SubElement(parent, name if ":" in name else f"gmd:{name}")
        parent.text = text and _NOT_XML.sub("\ufffd", text)
        return parent

    root = ElementTree.Element("gmd:LI_Lineage", _NAMESPACES)
    statement = (
        f"Message {record['id']} on {record['subject']}, published by {record['publisher']}. "
        f"SHA-256 as published {record['original']}, as delivered {record['digest']}. "
        f"Ed25519 key {record['key']}, signature {record['signature'].hex()}."
    )
    add(root, "statement/gco:CharacterString", statement)
    moment = datetime.fromtimestamp(record["time"], UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    for description in record["steps"]:
        step = add(root, "processStep/LI_ProcessStep")
        add(step, "description/gco:CharacterString", description)
        add(step, "dateTime/gco:DateTime", moment)
    add(root, "source/LI_Source/description/gco:CharacterString", record["source"])
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode")
