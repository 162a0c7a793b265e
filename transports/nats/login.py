"""TLS and credentials for a NATS cluster, from the files that its group names."""

import base64
import binascii
import re
import ssl
from pathlib import Path
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from odsbus.transports.nats.cluster import Cluster
from odsbus.transports.security.secret_file import KeyFileError, read_private

_JWT = re.compile(r"BEGIN NATS USER JWT-+\s+([\w-]+\.[\w-]+\.[\w-]+)\s", re.ASCII)
_SEED = re.compile(r"BEGIN USER NKEY SEED-+\s+(SU[A-Z2-7]{56})\s")


def read_login(cluster: Cluster) -> dict[str, Any]:
    """Arguments for nats-py's `connect`. Raises ValueError, which never quotes a file."""
    options = cluster.options
    login: dict[str, Any] = {"tls": _tls_context(options)} if cluster.tls else {}
    if "user" in options:
        login |= {"user": options["user"], "password": _read_line(options, "password_file")}
    elif "token_file" in options:
        login["token"] = _read_line(options, "token_file")
    elif "creds_file" in options:
        login |= _read_creds(options)
    return login


def _read_secret(options: dict[str, str], key: str) -> str:
    try:
        return read_private(Path(options[key]), f"NATS {key}")
    except KeyFileError as error:
        raise ValueError(str(error)) from None


def _read_line(options: dict[str, str], key: str) -> str:
    lines = _read_secret(options, key).strip("\ufeff\r\n").splitlines()
    if len(lines) != 1:
        raise ValueError(f"the NATS {key} {options[key]} must hold the secret alone, on one line")
    if "\N{REPLACEMENT CHARACTER}" in lines[0]:
        raise ValueError(f"the NATS {key} {options[key]} is not UTF-8: save the file as UTF-8")
    return lines[0]


def _read_creds(options: dict[str, str]) -> dict[str, Any]:
    text = _read_secret(options, "creds_file")
    jwt, seed = _JWT.search(text), _SEED.search(text)
    raw = base64.b32decode(seed[1] + "======") if seed else b""  # Prefix, seed and checksum.
    if not (jwt and raw and binascii.crc_hqx(raw[:-2], 0).to_bytes(2, "little") == raw[-2:]):
        raise ValueError(
            f"the NATS creds_file {options['creds_file']} lacks a user's JWT and seed, or is "
            "damaged: make one with `nsc generate creds`"
        )
    signer, token = Ed25519PrivateKey.from_private_bytes(raw[2:-2]), jwt[1].encode()
    return {
        "user_jwt_cb": lambda: token,
        "signature_cb": lambda nonce: base64.b64encode(signer.sign(nonce.encode())),
    }


def _tls_context(options: dict[str, str]) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=options.get("ca_file"))
    except OSError as error:
        why = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise ValueError(f"cannot use the NATS ca_file {options['ca_file']}: {why}") from None
    if "cert_file" in options:
        _read_secret(options, "key_file")
        try:
            # With no password at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(options["cert_file"], options["key_file"], password=b"")
        except OSError as error:
            pem = "they must be a PEM certificate and its own key, without a passphrase"
            why = pem if isinstance(error, ssl.SSLError) else error.strerror
            raise ValueError(
                f"cannot use the NATS cert_file {options['cert_file']} with its key_file: {why}"
            ) from None
    return context
