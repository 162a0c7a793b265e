"""Signs and records the provenance of messages."""

import time

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from odsbus._protocol.values.json_form import from_json, to_json
from odsbus.daemons.link.content.message import MessageContent
from odsbus.transports.curve.keys import KeyPair
from odsbus.transports.datalink import provenance
from odsbus.transports.datalink.packing import Fields
from odsbus.transports.datalink.provenance import Provenance, describe, digest_of, signed_bytes
from odsbus.transports.datalink.store import LinkStore

MAX_RECORDS = 1_000_000
TABLES = """
CREATE TABLE provenance (number INTEGER PRIMARY KEY, id TEXT UNIQUE, client TEXT, record TEXT);
"""


def signing_key(key: KeyPair) -> Ed25519PrivateKey:
    seed = HKDF(SHA256(), 32, None, b"odsbus link provenance 1").derive(key.secret)
    return Ed25519PrivateKey.from_private_bytes(seed)


class ProvenanceSigner:
    """Signs each message's provenance with the gateway's key, and keeps the latest records."""

    def __init__(self, store: LinkStore, key: KeyPair) -> None:
        self._store, self._key = store, signing_key(key)
        self.public = self._key.public_key().public_bytes_raw().hex()

    def sign(
        self, client: str, fields: Fields, content: MessageContent, steps: list[str]
    ) -> Provenance:
        """Returns the fields to send. The client computes the rest from the message."""
        sent: Provenance = {"source": content.source, "time": int(time.time()), "steps": steps}
        digest = digest_of(fields["value"])
        if fields["value"] is not content.value:
            sent["original"] = digest_of(content.value)
        record = {"original": digest} | sent | describe(fields, digest, self.public)
        record["signature"] = sent["signature"] = self._key.sign(signed_bytes(record))
        number = self._store.insert("provenance", None, record["id"], client, to_json(record))
        self._store.run("DELETE FROM provenance WHERE number <= ?", number - MAX_RECORDS)
        return sent

    def lineage(self, id: str) -> str:
        if not (found := self._store.run("SELECT record FROM provenance WHERE id = ?", str(id))):
            raise ValueError(f"no provenance is recorded for {id!r:.80}")
        return provenance.lineage_of(from_json(found[0][0]))
