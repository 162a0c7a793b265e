"""Signs the claims of ownership that a page keeps for its objects, and sends back on reconnecting.

The daemon uses claims to tell a deleted object from one that has only lost its owner. A forged
claim could hide an object from other displays, so claims are signed. The key is the host's id,
which no page is told and which outlives the gateway.
"""

import contextlib
import hmac
from base64 import b64decode, b64encode

_SIGNATURE_BYTES = 12


class ClaimSigner:
    """Signs and verifies claims with one host's key."""

    def __init__(self, host_id: str) -> None:
        self._key = f"odsbus web claim 1 {host_id}".encode()

    def signed(self, domain: str, tag: str, claim: bytes) -> str:
        return b64encode(claim + self._signature(domain, tag, claim)).decode()

    def verified(self, domain: str, pairs: list[object]) -> dict[str, bytes]:
        """The valid claims, by tag. An object without one stays stale, or is sent again."""
        claims = {}
        for pair in pairs:
            match pair:
                case [str() as tag, str() as text]:
                    with contextlib.suppress(ValueError):
                        data = b64decode(text)
                        claim, signature = data[:-_SIGNATURE_BYTES], data[-_SIGNATURE_BYTES:]
                        if hmac.compare_digest(signature, self._signature(domain, tag, claim)):
                            claims[tag] = claim
                case _:
                    raise TypeError("claims must be a list of pairs of texts")
        return claims

    def _signature(self, domain: str, tag: str, claim: bytes) -> bytes:
        signed = repr((domain, tag, claim)).encode()
        return hmac.digest(self._key, signed, "sha256")[:_SIGNATURE_BYTES]
