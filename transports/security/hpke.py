"""Hybrid Public Key Encryption (RFC 9180): single-shot, in the mode that authenticates the sender.

The suite is DHKEM(X25519, HKDF-SHA256), HKDF-SHA256 and ChaCha20Poly1305. `cryptography` has every
primitive, but not this mode. The names are the RFC's.
"""

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

_KEM_SUITE = b"KEM\x00\x20"
_SUITE = b"HPKE\x00\x20\x00\x01\x00\x03"
_MODE_AUTH = b"\x02"
_ENC_BYTES = 32


def derive_key(ikm: bytes) -> X25519PrivateKey:
    prk = _extract(_KEM_SUITE, b"", b"dkp_prk", ikm)
    return X25519PrivateKey.from_private_bytes(_expand(_KEM_SUITE, prk, b"sk", b"", 32))


def public_bytes(key: X25519PrivateKey) -> bytes:
    return key.public_key().public_bytes_raw()


def seal_auth(
    recipient: bytes, sender: X25519PrivateKey, info: bytes, aad: bytes, plain: bytes, ikm: bytes
) -> bytes:
    """Returns `enc` and then the ciphertext. `ikm` gives the ephemeral key, and must be secret.

    Raises ValueError if `recipient` is no usable public key.
    """
    ephemeral, public = derive_key(ikm), X25519PublicKey.from_public_bytes(recipient)
    enc, dh = public_bytes(ephemeral), ephemeral.exchange(public) + sender.exchange(public)
    cipher, nonce = _key_schedule(dh, enc + recipient + public_bytes(sender), info)
    return enc + cipher.encrypt(nonce, plain, aad)


def open_auth(
    recipient: X25519PrivateKey, sender: bytes, info: bytes, aad: bytes, sealed: bytes
) -> bytes | None:
    """None unless the holder of the `sender` key has sealed it for this recipient."""
    enc, ciphertext = sealed[:_ENC_BYTES], sealed[_ENC_BYTES:]
    try:
        dh = b"".join(
            recipient.exchange(X25519PublicKey.from_public_bytes(key)) for key in (enc, sender)
        )
        cipher, nonce = _key_schedule(dh, enc + public_bytes(recipient) + sender, info)
        return cipher.decrypt(nonce, ciphertext, aad)
    except (InvalidTag, ValueError):
        return None


def _key_schedule(dh: bytes, kem_context: bytes, info: bytes) -> tuple[ChaCha20Poly1305, bytes]:
    eae_prk = _extract(_KEM_SUITE, b"", b"eae_prk", dh)
    shared_secret = _expand(_KEM_SUITE, eae_prk, b"shared_secret", kem_context, 32)
    psk_id_hash = _extract(_SUITE, b"", b"psk_id_hash", b"")
    context = _MODE_AUTH + psk_id_hash + _extract(_SUITE, b"", b"info_hash", info)
    secret = _extract(_SUITE, shared_secret, b"secret", b"")
    key = _expand(_SUITE, secret, b"key", context, 32)
    return ChaCha20Poly1305(key), _expand(_SUITE, secret, b"base_nonce", context, 12)


def _extract(suite: bytes, salt: bytes, label: bytes, ikm: bytes) -> bytes:
    mac = HMAC(salt or bytes(32), SHA256())
    mac.update(b"HPKE-v1" + suite + label + ikm)
    return mac.finalize()


def _expand(suite: bytes, prk: bytes, label: bytes, info: bytes, size: int) -> bytes:
    labeled_info = size.to_bytes(2) + b"HPKE-v1" + suite + label + info
    return HKDFExpand(SHA256(), size, labeled_info).derive(prk)
