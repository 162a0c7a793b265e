"""Certificate authorities for tests, in memory, as a site's own might be."""

from datetime import UTC, datetime, timedelta
from itertools import count

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from odsbus.transports.security.identity import parse_identity

PEM, DER = serialization.Encoding.PEM, serialization.Encoding.DER
_START = datetime(2020, 1, 1, tzinfo=UTC)
_END = _START + timedelta(days=100 * 365)


def fixed_key(number):
    """Ed25519 signs without randomness, so a seeded run repeats byte for byte."""
    return ed25519.Ed25519PrivateKey.from_private_bytes(number.to_bytes(32))


def key_text(key, encryption=None):
    form = serialization.PrivateFormat.PKCS8
    return key.private_bytes(PEM, form, encryption or serialization.NoEncryption()).decode()


def pem(signed):
    return signed.public_bytes(PEM).decode()


class SiteAuthority:
    def __init__(self, number=1, key=None):
        self.key = key or fixed_key(number)
        self.name = x509.Name.from_rfc4514_string(f"CN=authority {number}")
        self.serials = {}  # The latest, by the host's name.
        self._numbers = count(1000 * number)
        constraints = x509.BasicConstraints(ca=True, path_length=None)
        self.certificate = self.sign(self.name.rfc4514_string(), self.key, [constraints])

    def sign(self, subject, key, extensions=(), start=_START, end=_END):
        name, serial = x509.Name.from_rfc4514_string(subject), next(self._numbers)
        builder = x509.CertificateBuilder(self.name, name, key.public_key(), serial, start, end)
        for extension in extensions:
            builder = builder.add_extension(extension, critical=True)
        return builder.sign(self.key, self._hash)

    def identity_text(self, name, key=None, also_trusted=(), subject=None, **terms):
        key = key or fixed_key(next(self._numbers))
        certificate = self.sign(subject or f"CN={name},OU=odsbus", key, **terms)
        self.serials[name] = certificate.serial_number
        authorities = [one.certificate for one in (self, *also_trusted)]
        return key_text(key) + "".join(map(pem, [certificate, *authorities]))

    def identity(self, name, **terms):
        return parse_identity(self.identity_text(name, **terms))

    def revocation_list(self, *revoked):
        """In DER. It has only these: hosts' names, or serial numbers."""
        entries = [
            x509.RevokedCertificateBuilder(self.serials.get(one, one), _START).build()
            for one in revoked
        ]
        builder = x509.CertificateRevocationListBuilder(self.name, _START, _END, [], entries)
        return builder.sign(self.key, self._hash).public_bytes(DER)

    @property
    def _hash(self):
        return None if isinstance(self.key, ed25519.Ed25519PrivateKey) else hashes.SHA256()
