"""An identity file, a host's certificate or a revocation list. The first byte says which."""

from cryptography import x509

from odsbus.transports.security import certificates, revocations
from odsbus.transports.security.certificates import CertificateError
from odsbus.transports.security.identity import parse_identity
from tests.authorities import SiteAuthority, pem
from tests.fuzz.mutation import changed_bytes

_IDENTITY, _CERTIFICATE, _LIST_FILE, _SIGNED_CERTIFICATE, _SIGNED_LIST = range(5)
_SITE = SiteAuthority()
_EXTENSIONS = [
    x509.BasicConstraints(ca=False, path_length=None),
    x509.KeyUsage(True, *[False] * 8),
    x509.SubjectAlternativeName([x509.DNSName("tower.example")]),
]
_TEXT = _SITE.identity_text("tower", extensions=_EXTENSIONS)
_TOWER = parse_identity(_TEXT)
_CRL = x509.load_der_x509_crl(_SITE.revocation_list(1, 2**100))
_ED25519 = bytes.fromhex("300506032b6570")


def seeds():
    certificate = x509.load_der_x509_certificate(_TOWER.certificate.der)
    bodies = [
        (_IDENTITY, (_TEXT + pem(_CRL)).encode()),
        (_CERTIFICATE, _TOWER.certificate.der),
        (_LIST_FILE, pem(_CRL).encode()),
        (_LIST_FILE, _SITE.revocation_list(1, 2**100)),
        (_SIGNED_CERTIFICATE, certificate.tbs_certificate_bytes),
        (_SIGNED_LIST, _CRL.tbs_certlist_bytes),
    ]
    return [bytes([kind]) + body for kind, body in bodies]


def mutate(data, rng):
    """DER has lengths at every level, so half of the changes keep the size."""
    if len(data) < 2 or rng.random() < 0.5:
        return data[:1] + changed_bytes(data[1:], rng)
    at = rng.randrange(1, len(data))
    return data[:at] + rng.randbytes(1) + data[at + 1 :]


def _signed(content):
    """As a careless authority would, so that the checks behind the signature are reached."""
    body = content + _ED25519 + b"\x03\x41\x00" + _SITE.key.sign(content)
    size = len(body).to_bytes(1 if len(body) < 256 else 2)
    return b"\x30" + bytes([0x80 + len(size)]) * (len(body) > 127) + size + body


def run(data):
    if not data:
        return False
    kind, body, authorities = data[0] % 5, data[1:], _TOWER.authorities
    try:
        if kind == _IDENTITY:
            assert parse_identity(body.decode(errors="replace")).certificate.name == "tower"
        elif kind == _CERTIFICATE:
            found = certificates.read_host_certificate(body, authorities)
            assert (found.name, found.serial) == ("tower", _TOWER.certificate.serial)
        elif kind == _SIGNED_CERTIFICATE:
            found = certificates.read_host_certificate(_signed(body), authorities)
            assert found.name.isprintable() and not found.has_signed(b"data", bytes(64))
        elif kind == _SIGNED_LIST:
            revocations.Revocations(authorities, []).add(_signed(body))
        else:
            lists = [
                revocations.read_list(der, authorities) for der in revocations.lists_in_file(body)
            ]
            assert all(one.serials == {1, 2**100} for one in lists)
            return bool(lists)
    except CertificateError:
        return False
    return True
