"""Checks a host's X.509 certificate against the bus's authorities.

No date is checked: a wrong clock or an expiry must not stop a bus. Only revocation excludes a host.
"""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from cryptography import x509
from cryptography.exceptions import InternalError, InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from cryptography.x509.oid import ExtensionOID, NameOID

from odsbus._errors import Error
from odsbus._protocol.subjects import check_host_name

# A site's authority may also issue to laptops and web servers, which must not get on the bus.
HOST_UNIT = "odsbus"
MAX_CERTIFICATE_BYTES = 8192

PrivateKey = ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey | rsa.RSAPrivateKey
_PublicKey = ec.EllipticCurvePublicKey | ed25519.Ed25519PublicKey | rsa.RSAPublicKey
_PSS = padding.PSS(padding.MGF1(hashes.SHA256()), padding.PSS.DIGEST_LENGTH)
_UNDERSTOOD = {
    ExtensionOID.BASIC_CONSTRAINTS,
    ExtensionOID.KEY_USAGE,
    ExtensionOID.EXTENDED_KEY_USAGE,
    ExtensionOID.SUBJECT_ALTERNATIVE_NAME,
}


class CertificateError(Error):
    """A certificate or a revocation list cannot be used. The text says why."""


@contextmanager
def reading(what: str) -> Iterator[None]:
    """`cryptography` parses lazily, so any access to a field can find damage."""
    try:
        yield
    except (
        InternalError,
        KeyError,
        TypeError,
        ValueError,
        UnsupportedAlgorithm,
        x509.DuplicateExtension,
        x509.InvalidVersion,
        x509.UnsupportedGeneralNameType,
    ) as error:
        problem = f"{what} is damaged or of an unsupported kind: {str(error)[:100]!a}"
        raise CertificateError(problem) from None


@dataclass(frozen=True, slots=True)
class Authority:
    """An authority whose hosts may join. Its `id` depends only on its key, and so outlasts a
    renewal of its certificate."""

    certificate: x509.Certificate
    id: bytes
    name: str  # With the start of its id, since two authorities can have one subject.
    expires: datetime


@dataclass(frozen=True, slots=True)
class HostCertificate:
    """A certificate that one of the bus's authorities has issued to a host."""

    der: bytes
    name: str
    authority: Authority
    serial: int
    starts: datetime
    expires: datetime
    public_key: _PublicKey

    def has_signed(self, data: bytes, signature: bytes) -> bool:
        key = self.public_key
        try:
            if isinstance(key, rsa.RSAPublicKey):
                key.verify(signature, data, _PSS, hashes.SHA256())
            elif isinstance(key, ec.EllipticCurvePublicKey):
                key.verify(signature, data, ec.ECDSA(hashes.SHA256()))
            else:
                key.verify(signature, data)
        except InvalidSignature:
            return False
        return True


def sign(key: PrivateKey, data: bytes) -> bytes:
    if isinstance(key, rsa.RSAPrivateKey):
        return key.sign(data, _PSS, hashes.SHA256())
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return key.sign(data, ec.ECDSA(hashes.SHA256()))
    return key.sign(data)


def read_authority(certificate: x509.Certificate) -> Authority:
    with reading("an authority's certificate"):
        name = certificate.subject.rfc4514_string()
        if not _is_authority(certificate):
            raise CertificateError(
                f"the certificate of {name!a} is neither this host's nor an authority's"
            )
        key = _strong_key(certificate, f"the authority {name!a}")
        encoded = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        key_id = hashlib.sha256(encoded).digest()[:8]
        return Authority(
            certificate,
            key_id,
            f"{ascii(name)[1:-1]} ({key_id[:4].hex()})",
            certificate.not_valid_after_utc,
        )


def read_host_certificate(der: bytes, authorities: Sequence[Authority]) -> HostCertificate:
    with reading("the certificate"):
        if len(der) > MAX_CERTIFICATE_BYTES:
            raise CertificateError(f"the certificate has over {MAX_CERTIFICATE_BYTES} bytes")
        certificate = x509.load_der_x509_certificate(der)
        authority = next((one for one in authorities if _has_issued(one, certificate)), None)
        if authority is None:
            raise CertificateError(
                f"the certificate is from {certificate.issuer.rfc4514_string()[:100]!a}, "
                "and is not signed by any authority in this host's identity file"
            )
        _check_use(certificate)
        return HostCertificate(
            der,
            _host_name(certificate),
            authority,
            certificate.serial_number,
            certificate.not_valid_before_utc,
            certificate.not_valid_after_utc,
            _strong_key(certificate, "the certificate"),
        )


def _has_issued(authority: Authority, certificate: x509.Certificate) -> bool:
    if certificate.issuer != authority.certificate.subject:
        return False
    if isinstance(certificate.signature_hash_algorithm, hashes.MD5 | hashes.SHA1):
        raise CertificateError("the certificate is signed with MD5 or SHA-1: use SHA-256")
    try:
        certificate.verify_directly_issued_by(authority.certificate)
    except (InvalidSignature, ValueError):  # Two authorities can have one name.
        return False
    return True


def _is_authority(certificate: x509.Certificate) -> bool:
    values = [extension.value for extension in certificate.extensions]
    return any(isinstance(one, x509.BasicConstraints) and one.ca for one in values)


def _check_use(certificate: x509.Certificate) -> None:
    units = certificate.subject.get_attributes_for_oid(NameOID.ORGANIZATIONAL_UNIT_NAME)
    if _is_authority(certificate) or HOST_UNIT not in [unit.value for unit in units]:
        raise CertificateError(
            f"the certificate is not a host's: its subject must have OU={HOST_UNIT}, "
            "and it must not be an authority's"
        )
    for extension in certificate.extensions:
        if extension.critical and extension.oid not in _UNDERSTOOD:
            oid = extension.oid.dotted_string[:60]
            raise CertificateError(f"the certificate has the unknown critical extension {oid}")
        if isinstance(extension.value, x509.KeyUsage) and not extension.value.digital_signature:
            raise CertificateError("the certificate's key usage lacks digitalSignature")


def _host_name(certificate: x509.Certificate) -> str:
    names = certificate.subject.get_attributes_for_oid(NameOID.COMMON_NAME)
    if len(names) != 1:
        raise CertificateError("the certificate's subject must have one CN: the host's name")
    try:
        return check_host_name(str(names[0].value))
    except ValueError as error:
        raise CertificateError(f"the certificate's CN is no host's name: {error}") from None


def _strong_key(certificate: x509.Certificate, whose: str) -> _PublicKey:
    key = certificate.public_key()
    if (
        isinstance(key, ed25519.Ed25519PublicKey)
        or (isinstance(key, ec.EllipticCurvePublicKey) and key.key_size >= 256)
        or (isinstance(key, rsa.RSAPublicKey) and 2048 <= key.key_size <= 8192)
    ):
        return key
    raise CertificateError(
        f"{whose} needs another key: Ed25519, ECDSA of 256 bits or more, or RSA of 2048 to 8192"
    )
