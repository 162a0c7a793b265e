"""The certificate authority of `odsbus ca`: a folder with its key, what it has issued, and its
revocation list."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from cryptography.x509.oid import NameOID

from odsbus._text_files import decode_text
from odsbus.transports.security import certificates, revocations
from odsbus.transports.security.certificates import CertificateError, HostCertificate, reading
from odsbus.transports.security.identity import read_private_key
from odsbus.transports.security.secret_file import read_private, write_secret

MAX_NAME_BYTES = 64  # X.509's limit for a common name.
BACKDATED = timedelta(days=1)  # So that a clock that is a little behind causes no warning.
_AUTHORITY_LIFETIME = timedelta(days=30 * 365)
_KEY_USAGES = (
    "digital_signature content_commitment key_encipherment data_encipherment key_agreement "
    "key_cert_sign crl_sign encipher_only decipher_only"
)


class IssuedCertificate(NamedTuple):
    """A certificate that the authority has issued, and whether it has revoked it."""

    certificate: HostCertificate
    is_revoked: bool


def create_authority(folder: Path, name: str) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise CertificateError(f"{folder} is not empty, and an authority is never overwritten")
    key, subject = ec.generate_private_key(ec.SECP256R1()), _subject(name, "odsbus authority")
    certificate = (
        _builder(subject, subject, key, _AUTHORITY_LIFETIME, "key_cert_sign", "crl_sign")
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .sign(key, hashes.SHA256())
    )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_secret(folder / "ca.key", _key_text(key).strip())
    _replace(folder / "ca.pem", certificate.public_bytes(Encoding.PEM))
    _write_list(folder, key, certificate, [], 0)


@contextlib.contextmanager
def open_authority(folder: Path) -> Iterator["AuthorityFolder"]:
    """Locks the folder, since two revocations at once would each leave out the other."""
    if not (folder / "ca.pem").is_file():
        raise CertificateError(
            f"there is no authority in {folder}: give its --dir, or make one with `odsbus ca init`"
        )
    with open(folder / "ca.pem", "rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield AuthorityFolder(folder)


class AuthorityFolder:
    """Issues and revokes. Use it through `open_authority`."""

    def __init__(self, folder: Path) -> None:
        self.list_path = folder / "revoked.crl"
        self._folder = folder
        self._certificate = _read_certificate(folder / "ca.pem")
        self._authority = certificates.read_authority(self._certificate)
        lists = revocations.lists_in_file(self.list_path.read_bytes())
        if len(lists) != 1:
            raise CertificateError(f"{self.list_path} is damaged: restore it from a backup")
        self._serials = revocations.read_list(lists[0], [self._authority]).serials
        self._list = x509.load_der_x509_crl(lists[0])

    def issued(self) -> list[IssuedCertificate]:
        """By name, and the oldest first."""
        found = [
            certificates.read_host_certificate(
                _read_certificate(path).public_bytes(Encoding.DER), [self._authority]
            )
            for path in (self._folder / "issued").glob("*.pem")
        ]
        found.sort(key=lambda one: (one.name, one.starts))
        return [IssuedCertificate(one, one.serial in self._serials) for one in found]

    def issue(self, name: str, days: int, identity_file: Path) -> HostCertificate:
        """Makes a private key too, which only the identity file has."""
        key, subject = (
            ec.generate_private_key(ec.SECP256R1()),
            _subject(name, certificates.HOST_UNIT),
        )
        issuer, authority_key = self._certificate.subject, self._key()
        certificate = (
            _builder(subject, issuer, key, timedelta(days=days), "digital_signature")
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(_key_identifier(authority_key), critical=False)
            .sign(authority_key, hashes.SHA256())
        )
        # The record is written first, so that no certificate exists which cannot be revoked.
        record = self._folder / "issued" / f"{certificate.serial_number:x}.pem"
        record.parent.mkdir(exist_ok=True)
        _replace(record, certificate.public_bytes(Encoding.PEM))
        public = (
            one.public_bytes(Encoding.PEM) for one in (certificate, self._certificate, self._list)
        )
        try:
            write_secret(identity_file, _key_text(key) + b"".join(public).decode().strip())
        except BaseException:
            record.unlink()
            raise
        der = certificate.public_bytes(Encoding.DER)
        return certificates.read_host_certificate(der, [self._authority])

    def revoke(self, serials: list[int]) -> bytes:
        """Returns the new list, in DER. It keeps every certificate that was ever revoked."""
        entries = list(self._list)
        for serial in set(serials) - self._serials:
            entry = x509.RevokedCertificateBuilder().serial_number(serial)
            entries.append(entry.revocation_date(datetime.now(UTC)).build())
        number = self._list.extensions.get_extension_for_class(x509.CRLNumber).value.crl_number
        return _write_list(self._folder, self._key(), self._certificate, entries, number + 1)

    def _key(self) -> ec.EllipticCurvePrivateKey:
        path = self._folder / "ca.key"
        key = read_private_key(read_private(path, "key file"))
        is_ours = key.public_key() == self._certificate.public_key()
        if not (is_ours and isinstance(key, ec.EllipticCurvePrivateKey)):
            raise CertificateError(f"{path} is not the key that `odsbus ca init` made with ca.pem")
        return key


def _read_certificate(path: Path) -> x509.Certificate:
    with reading(str(path)):
        return x509.load_pem_x509_certificate(decode_text(path.read_bytes()).encode())


def _subject(name: str, unit: str) -> x509.Name:
    unit_name = x509.NameAttribute(NameOID.ORGANIZATIONAL_UNIT_NAME, unit)
    return x509.Name([unit_name, x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _builder(
    subject: x509.Name,
    issuer: x509.Name,
    key: ec.EllipticCurvePrivateKey,
    lifetime: timedelta,
    *usages: str,
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(**{name: name in usages for name in _KEY_USAGES.split()})
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - BACKDATED)
        .not_valid_after(now + lifetime)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _key_identifier(key: ec.EllipticCurvePrivateKey) -> x509.AuthorityKeyIdentifier:
    return x509.AuthorityKeyIdentifier.from_issuer_public_key(key.public_key())


def _key_text(key: ec.EllipticCurvePrivateKey) -> str:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def _write_list(
    folder: Path,
    key: ec.EllipticCurvePrivateKey,
    issuer: x509.Certificate,
    entries: list[x509.RevokedCertificate],
    number: int,
) -> bytes:
    now = datetime.now(UTC)
    signed = (
        x509.CertificateRevocationListBuilder(
            issuer.subject, now, now + _AUTHORITY_LIFETIME, [], entries
        )
        .add_extension(x509.CRLNumber(number), critical=False)
        .add_extension(_key_identifier(key), critical=False)
        .sign(key, hashes.SHA256())
    )
    der = signed.public_bytes(Encoding.DER)
    if len(der) > revocations.MAX_LIST_BYTES:
        raise CertificateError("the revocation list is full: move the bus to a new authority")
    _replace(folder / "revoked.crl", signed.public_bytes(Encoding.PEM))
    return der


def _replace(path: Path, data: bytes) -> None:
    """A crash leaves either the old file or the new one."""
    draft = path.with_suffix(".new")
    with open(draft, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
