"""The certificates that have been revoked, and the signed lists (CRLs) that prove it.

The set only grows. An authority may drop an expired certificate from its next list, but hosts do
not refuse a certificate for its dates, so they keep the earlier list too. Hosts that have seen the
same lists, in any order, then agree without a clock.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from odsbus._text_files import decode_text
from odsbus.transports.security.certificates import (
    Authority,
    CertificateError,
    HostCertificate,
    reading,
)
from odsbus.transports.security.key_messages import RevocationState
from odsbus.transports.security.pem import pem_blocks

MAX_LIST_BYTES = 60_000
MAX_LISTS = 64

_DER_STARTS = (b"\x30\x81", b"\x30\x82", b"\x30\x83")  # A SEQUENCE, and the size of its length.


class RevocationList(NamedTuple):
    """A list whose signature has been checked."""

    der: bytes
    authority: Authority
    serials: frozenset[int]


def lists_in_file(data: bytes) -> list[bytes]:
    """The DER of each list in a file of either PEM or DER."""
    with reading("the revocation list"):
        if data[:2] in _DER_STARTS:
            return [x509.load_der_x509_crl(data).public_bytes(Encoding.DER)]
        text = decode_text(data, errors="replace")
        blocks = [block for label, block in pem_blocks(text) if label == "X509 CRL"]
        return [x509.load_pem_x509_crl(block).public_bytes(Encoding.DER) for block in blocks]


def read_list(der: bytes, authorities: Sequence[Authority]) -> RevocationList:
    if len(der) > MAX_LIST_BYTES:
        raise CertificateError(
            f"the revocation list has over {MAX_LIST_BYTES} bytes: give the bus an issuing "
            "authority of its own"
        )
    with reading("the revocation list"):
        crl = x509.load_der_x509_crl(der)
        for authority in authorities:
            issuer = authority.certificate
            if crl.issuer == issuer.subject and crl.is_signature_valid(issuer.public_key()):  # type: ignore[arg-type]
                serials = [entry.serial_number for entry in crl if not _lifts_a_hold(entry)]
                return RevocationList(der, authority, frozenset(serials))
        raise CertificateError(
            f"the revocation list of {crl.issuer.rfc4514_string()[:100]!a} is not signed by an "
            "authority in this host's identity file"
        )


def _lifts_a_hold(entry: x509.RevokedCertificate) -> bool:
    lifted = x509.CRLReason(x509.ReasonFlags.remove_from_crl)
    return any(extension.value == lifted for extension in entry.extensions)


class Revocations:
    """Keeps each list that has a certificate which no other list has."""

    def __init__(self, authorities: Sequence[Authority], lists: Iterable[bytes]) -> None:
        """Of `lists`, those of other authorities are left out."""
        self.lists: list[RevocationList] = []
        self._authorities = authorities
        self._serials: dict[bytes, set[int]] = {one.id: set() for one in authorities}
        self.state = self._summarise()
        for der in lists:
            try:
                self.add(der)
            except CertificateError:
                continue

    @property
    def count(self) -> int:
        return sum(map(len, self._serials.values()))

    def covers(self, certificate: HostCertificate) -> bool:
        return certificate.serial in self._serials[certificate.authority.id]

    def includes(self, der: bytes) -> bool:
        """Whether the list is of one of the authorities, and adds nothing."""
        try:
            other = read_list(der, self._authorities)
        except CertificateError:
            return False
        return other.serials <= self._serials[other.authority.id]

    def add(self, der: bytes) -> frozenset[int]:
        """Returns the serial numbers that were not revoked before."""
        if any(one.der == der for one in self.lists):
            return frozenset()
        new = read_list(der, self._authorities)
        added = new.serials - self._serials[new.authority.id]
        if added:
            kept = [
                one
                for one in self.lists
                if one.authority.id != new.authority.id or not one.serials <= new.serials
            ]
            if len(kept) >= MAX_LISTS:
                raise CertificateError(
                    f"hosts keep at most {MAX_LISTS} revocation lists: have the authority sign "
                    "one with every certificate that it has ever revoked"
                )
            self.lists = [*kept, new]
            self._serials[new.authority.id] |= added
            self.state = self._summarise()
        return added

    def agrees_with(self, state: RevocationState) -> bool:
        """Only authorities that both hosts trust count, so that one can be added host by host."""
        return all(
            self.state.get(authority, theirs) == theirs for authority, theirs in state.items()
        )

    def is_behind(self, state: RevocationState) -> bool:
        return any(count > self.state.get(one, (count,))[0] for one, (count, _) in state.items())

    def lacking_from(self, state: RevocationState) -> list[bytes]:
        """The lists to send to a host with that state. The one that knows more goes first."""
        return [
            one.der
            for one in self.lists
            if (theirs := state.get(one.authority.id))
            and theirs != (ours := self.state[one.authority.id])
            and theirs[0] <= ours[0]
        ]

    def _summarise(self) -> RevocationState:
        return {
            authority: (len(serials), _digest(serials))
            for authority, serials in self._serials.items()
        }


def _digest(serials: set[int]) -> bytes:
    text = " ".join(f"{serial:x}" for serial in sorted(serials))
    return hashlib.sha256(text.encode()).digest()[:8]
