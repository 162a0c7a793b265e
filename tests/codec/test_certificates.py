"""Identity files, certificates, revocation lists and HPKE."""

from datetime import UTC, datetime, timedelta
from itertools import permutations
from random import Random

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from msgspec.structs import replace

from odsbus.daemons.host.io.key_reports import date_problem
from odsbus.transports.security import hpke, key_messages, revocations
from odsbus.transports.security.certificates import CertificateError
from odsbus.transports.security.credential import OwnCredential, check_credential
from odsbus.transports.security.identity import load_identity, parse_identity
from odsbus.transports.security.key_messages import GrantedKey, RevocationMessage
from odsbus.transports.security.revocations import Revocations
from tests.authorities import SiteAuthority, fixed_key, key_text, pem

SITE, OTHER = SiteAuthority(1), SiteAuthority(2)
GRANTED = GrantedKey(bytes(range(32)), 1, {}, False)


def test_hpke_gives_the_test_vector_of_rfc_9180():
    """Appendix A.2.3, sequence number 0."""
    ikm_e, ikm_r, ikm_s, enc, ciphertext = map(
        bytes.fromhex,
        [
            "938d3daa5a8904540bc24f48ae90eed3f4f7f11839560597b55e7c9598c996c0",
            "64835d5ee64aa7aad57c6f2e4f758f7696617f8829e70bc9ac7a5ef95d1c756c",
            "9d8f94537d5a3ddef71234c0baedfad4ca6861634d0b94c3007fed557ad17df6",
            "f7674cc8cd7baa5872d1f33dbaffe3314239f6197ddf5ded1746760bfc847e0e",
            "ab1a13c9d4f01a87ec3440dbd756e2677bd2ecf9df0ce7ed73869b98e00c09be"
            "111cb9fdf077347aeb88e61bdf",
        ],
    )
    recipient, sender = hpke.derive_key(ikm_r), hpke.derive_key(ikm_s)
    info, aad, plain = b"Ode on a Grecian Urn", b"Count-0", b"Beauty is truth, truth beauty"
    sealed = hpke.seal_auth(hpke.public_bytes(recipient), sender, info, aad, plain, ikm_e)
    assert sealed == enc + ciphertext
    assert hpke.open_auth(recipient, hpke.public_bytes(sender), info, aad, sealed) == plain
    assert hpke.open_auth(recipient, hpke.public_bytes(recipient), info, aad, sealed) is None
    assert hpke.open_auth(recipient, bytes(32), info, aad, sealed) is None


def credential(name, seed):
    return OwnCredential(SITE.identity(name), seed, Random(seed))


def test_a_grant_opens_only_between_the_two_credentials_that_it_was_made_for():
    alice, bob, carol = (credential(name, seed) for seed, name in enumerate("abc"))
    grant = alice.seal_for(bob.public, GRANTED)
    assert bob.open_from(alice.public, grant) == GRANTED
    assert carol.open_from(alice.public, grant) is None
    assert bob.open_from(carol.public, grant) is None
    # This one has the same HPKE key as the first, under another certificate.
    assert bob.open_from(credential("mallory", 0).public, grant) is None


@pytest.mark.parametrize(
    "make_key",
    [
        lambda: fixed_key(77),
        lambda: ec.generate_private_key(ec.SECP384R1()),
        lambda: rsa.generate_private_key(65537, 2048),
    ],
    ids=["ed25519", "ecdsa", "rsa"],
)
def test_a_credential_needs_the_key_of_its_certificate(make_key):
    site = SiteAuthority(3, make_key())
    identity = site.identity("tower", key=make_key() if hasattr(site.key, "key_size") else None)
    signed = OwnCredential(identity, 5, Random(0)).public.signed
    assert check_credential(signed, identity.authorities).certificate.name == "tower"
    for change in (
        {"incarnation": 6},
        {"public_key": bytes(32)},
        {"certificate": site.identity("fdps").certificate.der},
    ):
        with pytest.raises(CertificateError, match="not signed with the key"):
            check_credential(replace(signed, **change), identity.authorities)


def test_an_authority_of_the_same_name_with_another_key_admits_nobody():
    false = SiteAuthority(1, fixed_key(99))
    signed = OwnCredential(false.identity("tower"), 5, Random(0)).public.signed
    with pytest.raises(CertificateError, match="not signed by any authority"):
        check_credential(signed, SITE.identity("fdps").authorities)


def test_a_host_cannot_issue_certificates():
    host = SiteAuthority(4)
    host.certificate = SITE.sign("CN=authority 4,OU=odsbus", host.key)
    with pytest.raises(CertificateError, match="neither this host's nor an authority's"):
        host.identity("fdps", also_trusted=[SITE])


def without(text, index):
    blocks = text.split("-----BEGIN")[1:]
    return "".join("-----BEGIN" + block for at, block in enumerate(blocks) if at != index)


GOOD = SITE.identity_text("tower", key=fixed_key(50))
USAGE = x509.KeyUsage(False, False, True, False, False, False, False, False, False)
UNKNOWN = x509.UnrecognizedExtension(x509.ObjectIdentifier("1.2.3.4"), b"\5\0")
LOCKED = key_text(fixed_key(50), serialization.BestAvailableEncryption(b"secret"))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("odsbus-key-1 AAAA", "0 private keys"),
        (GOOD + GOOD.replace("MC4", "MC5"), "2 private keys"),
        (GOOD[:60] + GOOD[70:], "private key is cut short"),
        (GOOD.replace("K2VwBCIE", "K2VxBCIE", 1), "private key is cut short"),  # Called Ed448.
        (GOOD + pem(OTHER.certificate).encode("utf-16-le").decode(), "in one encoding"),
        (LOCKED + without(GOOD, 0), "has a passphrase"),
        (without(GOOD, 1), "0 certificates for its private key"),
        (without(GOOD, 2), "add that of the authority"),
        (GOOD[:-100], "a certificate is damaged"),
        (without(GOOD, 2) + pem(OTHER.certificate), "not signed by any authority"),
        (GOOD + pem(x509.load_der_x509_crl(OTHER.revocation_list(1))), "not signed by an auth"),
        (SITE.identity_text("", subject="CN=laptop,OU=staff"), "must have OU=odsbus"),
        (SITE.identity_text("", subject="OU=odsbus"), "must have one CN"),
        (SITE.identity_text("a@b"), "no host's name"),
        (SITE.identity_text("a", extensions=[USAGE]), "lacks digitalSignature"),
        (SITE.identity_text("a", extensions=[UNKNOWN]), "unknown critical extension 1.2.3.4"),
        (SITE.identity_text("a", key=ec.generate_private_key(ec.SECP224R1())), "another key"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_a_bad_identity_is_refused_with_its_cause(text, said):
    with pytest.raises(CertificateError, match=said):
        parse_identity(text)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_identity_file_opens_however_it_was_put_together(tmp_path, encoding):
    blocks = ["-----BEGIN" + block for block in GOOD.split("-----BEGIN")[1:]]
    path = tmp_path / "tower.pem"
    path.touch(0o600)
    for order in permutations(blocks):
        for joint in ("", "\nBag Attributes\n  subject=Zürich\n\n"):
            text = joint.join(block.strip() for block in (*order, blocks[2]))
            path.write_text(text.replace("\n", "\r\n"), encoding, newline="")
            assert load_identity(path).certificate.name == "tower"


def test_dates_refuse_nothing_and_warn_weeks_ahead():
    end = datetime(2024, 6, 1, tzinfo=UTC)
    identity = SITE.identity("tower", end=end)
    assert date_problem(identity, end - timedelta(days=46)) is None
    assert "expires on 2024-06-01" in date_problem(identity, end - timedelta(days=44))
    assert "has expired" in date_problem(identity, end + timedelta(days=1))
    assert "check the clock" in date_problem(identity, datetime(1970, 1, 1, tzinfo=UTC))


def test_lists_in_any_order_give_one_state_and_a_later_list_lifts_nothing():
    authorities = SITE.identity("tower").authorities
    lists = [SITE.revocation_list(*serials) for serials in ([1], [1, 2], [2, 3], [])]
    known = [Revocations(authorities, order) for order in permutations(lists)]
    assert {one.count for one in known} == {3}
    assert all(one.state == known[0].state and len(one.lists) == 2 for one in known)
    behind = Revocations(authorities, lists[:1])
    assert behind.is_behind(known[0].state) and not behind.agrees_with(known[0].state)
    assert behind.lacking_from(known[0].state) == []
    assert set(known[0].lacking_from(behind.state)) == set(lists[1:3])


def test_the_lists_that_a_host_keeps_are_bounded():
    lists = [SITE.revocation_list(serial) for serial in range(1, revocations.MAX_LISTS + 2)]
    known = Revocations(SITE.identity("tower").authorities, lists[:-1])
    with pytest.raises(CertificateError, match="at most 64"):
        known.add(lists[-1])
    with pytest.raises(CertificateError, match="over 60000 bytes"):
        known.add(SITE.revocation_list(*range(1, 4000)))
    assert known.add(SITE.revocation_list(*range(1, 66))) == {65}
    assert len(known.lists) == 1


def test_a_large_message_arrives_from_the_pieces_of_several_sendings():
    message = RevocationMessage(Random(0).randbytes(revocations.MAX_LIST_BYTES))
    payloads, reassembler = key_messages.write_payloads([message]), key_messages.Reassembler()
    assert max(map(len, payloads)) <= 548 - 24
    read = [reassembler.read_payload(one) for one in payloads[1::2] + payloads[::2]]
    assert read == [[]] * (len(payloads) - 1) + [[message]]
