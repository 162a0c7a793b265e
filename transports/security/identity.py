"""A host's identity file: its private key, its certificate, the authorities' certificates and any
revocation lists, as PEM blocks in any order."""

from dataclasses import dataclass, field
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, load_pem_private_key

from odsbus.transports.security import certificates, revocations
from odsbus.transports.security.certificates import (
    Authority,
    CertificateError,
    HostCertificate,
    PrivateKey,
    reading,
)
from odsbus.transports.security.key_messages import MAX_AUTHORITIES
from odsbus.transports.security.pem import pem_blocks
from odsbus.transports.security.secret_file import KeyFileError, read_private

_CURE = "make one with `odsbus ca issue`"
_MAX_FILE_BYTES = 1024 * 1024


@dataclass(frozen=True, slots=True)
class HostIdentity:
    """The checked content of an identity file."""

    private_key: PrivateKey = field(repr=False)
    certificate: HostCertificate
    authorities: list[Authority]
    revocation_lists: list[bytes]


def load_identity(path: Path) -> HostIdentity:
    try:
        return parse_identity(read_private(path, "identity file", _CURE, _MAX_FILE_BYTES))
    except CertificateError as error:
        raise KeyFileError(f"{path}: {error}") from None


def parse_identity(text: str) -> HostIdentity:
    if "\0" in text:  # Its other parts would load, and this one be left out unnoticed.
        raise CertificateError(
            "it is not all text in one encoding. Convert a .pfx or .p12 with `openssl pkcs12 "
            "-nodes`, DER with `openssl x509`, and a part in UTF-16 with `iconv`"
        )
    private_key = read_private_key(text)
    with reading("a certificate"):
        found = dict.fromkeys(
            x509.load_pem_x509_certificate(block)
            for label, block in pem_blocks(text)
            if label == "CERTIFICATE"
        )
        own = [one for one in found if one.public_key() == private_key.public_key()]
    if len(own) != 1:
        raise CertificateError(f"it has {len(own)} certificates for its private key, and needs one")
    # Of two certificates of one authority, the one that expires later is the renewal.
    others = [certificates.read_authority(one) for one in found if one not in own]
    authorities = list({one.id: one for one in sorted(others, key=lambda a: a.expires)}.values())
    der = own[0].public_bytes(Encoding.DER)
    if not 0 < len(authorities) <= MAX_AUTHORITIES:
        raise CertificateError(
            f"it needs the certificates of 1 to {MAX_AUTHORITIES} authorities, and has "
            f"{len(authorities)}: add that of the authority which has issued this host's"
        )
    certificate = certificates.read_host_certificate(der, authorities)
    lists = revocations.lists_in_file(text.encode(errors="replace"))
    for one in lists:
        revocations.read_list(one, authorities)
    return HostIdentity(private_key, certificate, authorities, lists)


def read_private_key(text: str) -> PrivateKey:
    """No error quotes the library's, which may show a part of the key."""
    blocks = [block for label, block in pem_blocks(text) if label.endswith("PRIVATE KEY")]
    if len(blocks) != 1:
        raise CertificateError(f"it has {len(blocks)} private keys in PEM, and needs one: {_CURE}")
    if b"ENCRYPTED" in blocks[0]:
        raise CertificateError("its private key has a passphrase: remove it with `openssl pkey`")
    try:
        with reading("the key"):
            key = load_pem_private_key(blocks[0], None)
    except CertificateError:
        raise CertificateError("its private key is cut short or damaged") from None
    if not isinstance(key, PrivateKey):
        raise CertificateError("its private key must be one of Ed25519, ECDSA or RSA")
    return key
