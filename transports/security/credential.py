"""A daemon's credential: an HPKE key, new at each start, that is signed with its certificate.

A sender key is sealed from one credential to another. The recipient's HPKE key is new, so a grant
that opens was made since the recipient started, by the holder of the sender's certificate. Neither
HPKE key is ever stored, so a host's identity file opens no recording.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from odsbus.transports.msgpack_messages import decode
from odsbus.transports.security import certificates, hpke
from odsbus.transports.security.certificates import Authority, CertificateError, HostCertificate
from odsbus.transports.security.identity import HostIdentity
from odsbus.transports.security.key_messages import GrantedKey, KeyGrant, SignedCredential


@dataclass(frozen=True, slots=True)
class Credential:
    """A credential whose certificate and signature have been checked."""

    signed: SignedCredential
    certificate: HostCertificate
    digest: bytes  # SHA-256, of which messages carry only the start, as its `id`.

    @property
    def id(self) -> bytes:
        return self.digest[:8]


def digest_of_credential(signed: SignedCredential) -> bytes:
    """Without the signature, which anyone can change into another valid one with ECDSA."""
    return hashlib.sha256(_signed_part(signed)).digest()


def _signed_part(signed: SignedCredential) -> bytes:
    incarnation = signed.incarnation.to_bytes(8)
    return b"odsbus 1 credential" + incarnation + signed.public_key + signed.certificate


class ForgedCredential(CertificateError):
    """Its signature is wrong, which says nothing about the daemon that it names."""


def check_credential(signed: SignedCredential, authorities: Sequence[Authority]) -> Credential:
    certificate = certificates.read_host_certificate(signed.certificate, authorities)
    if not certificate.has_signed(_signed_part(signed), signed.signature):
        raise ForgedCredential("the credential is not signed with the key of its certificate")
    return Credential(signed, certificate, digest_of_credential(signed))


class OwnCredential:
    """This daemon's credential, with its private HPKE key."""

    def __init__(self, identity: HostIdentity, incarnation: int, rng: Random) -> None:
        self._private_key = hpke.derive_key(rng.randbytes(32))
        self._rng = rng
        fields = identity.certificate.der, incarnation, hpke.public_bytes(self._private_key)
        part = _signed_part(SignedCredential(*fields, b""))
        signed = SignedCredential(*fields, certificates.sign(identity.private_key, part))
        self.public = Credential(signed, identity.certificate, digest_of_credential(signed))

    def seal_for(self, recipient: Credential, key: GrantedKey) -> KeyGrant | None:
        """None if the recipient's HPKE key is unusable."""
        info, plain = _info(self.public, recipient), key.encode()
        # With the content, because two copies of a virtual machine may draw the same random bytes.
        ikm = self._rng.randbytes(32) + info + plain
        try:
            public_key = recipient.signed.public_key
            sealed = hpke.seal_auth(public_key, self._private_key, info, b"", plain, ikm)
        except ValueError:
            return None
        return KeyGrant(self.public.id, recipient.id, sealed)

    def open_from(self, sender: Credential, grant: KeyGrant) -> GrantedKey | None:
        """None if the grant is forged."""
        info, public_key = _info(sender, self.public), sender.signed.public_key
        plain = hpke.open_auth(self._private_key, public_key, info, b"", grant.sealed)
        return None if plain is None else decode(plain, GrantedKey)


def _info(sender: Credential, recipient: Credential) -> bytes:
    """Binds a grant to both certificates, so that no host can pass off another's HPKE key."""
    return b"odsbus 1 sender key" + sender.digest + recipient.digest
