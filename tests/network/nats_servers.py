"""Real NATS servers in namespaces, and the certificates and JWTs that they ask for."""

import base64
import binascii
import datetime
import ipaddress
import json
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests import needs
from tests.processes import Daemon, wait_until


class Server:
    def __init__(self, site, node, port=4222, config=""):
        needs.programs("nats-server")
        needs.module("nats")
        host = f"[{node.address6}]" if node.address6 else node.address
        self.node, self.address = node, f"{host}:{port}"
        self._site = site
        self._config = Path(site.folder) / f"nats-{node.namespace}-{port}.conf"
        self._config.write_text(f"listen: '{self.address}'\n{config}\n")

    def start(self):
        self.process = self._site.spawn([*self.node.prefix, "nats-server", "-c", self._config])
        wait_until(lambda: "Server is ready" in self.process.stderr or self.process.popen.poll())
        assert self.process.popen.poll() is None, self.process.stderr
        return self


def cluster(site, lan, size=3):
    nodes = [lan.node() for _ in range(size)]
    servers = []
    for node in nodes:
        routes = ", ".join(f'"nats://{one.node.address}:6222"' for one in servers)
        config = f"cluster {{ name: test, listen: {node.address}:6222, routes: [{routes}] }}"
        servers.append(Server(site, node, config=config).start())
    wait_until(lambda: all(one.process.stderr.count("Route conn") >= size - 1 for one in servers))
    return servers


def nats_daemon(site, name, node, servers, query="", bus="tower", **limits):
    group = f"nats://{','.join(server.address for server in servers)}/{bus}{query}"
    safety = site.key_options or ["--insecure"]
    daemon = Daemon(site, name, ["--group", group, *safety], node.prefix, limits)
    daemon.node = node
    return daemon


def secret_file(site, name, text):
    path = Path(site.folder) / name
    path.touch(0o600)
    path.write_text(text)
    return path


def certificate(site, name, address):
    """Its own authority. Returns the paths of it and of its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    day = datetime.timedelta(days=1)
    made = (
        x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return (
        secret_file(site, f"{name}.crt", made.public_bytes(pem).decode()),
        secret_file(site, f"{name}.key", private.decode()),
    )


def _nkey(raw):
    checksum = binascii.crc_hqx(raw, 0).to_bytes(2, "little")
    return base64.b32encode(raw + checksum).decode().rstrip("=")


def _url64(raw):
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")


def operator_and_creds():
    """A server's configuration for JWTs, a user's creds file, and the seed in that."""
    prefixes = {"operator": 14 << 3, "account": 0, "user": 20 << 3}
    keys = {role: Ed25519PrivateKey.generate() for role in prefixes}
    names = {
        role: _nkey(bytes([prefixes[role]]) + key.public_key().public_bytes_raw())
        for role, key in keys.items()
    }

    def jwt(role, issuer, **claims):
        body = {"iss": names[issuer], "sub": names[role], "name": role, "iat": 1}
        body["nats"] = {"type": role, "version": 2, **claims}
        parts = [{"typ": "JWT", "alg": "ed25519-nkey"}, body]
        signed = ".".join(_url64(json.dumps(part).encode()) for part in parts)
        return f"{signed}.{_url64(keys[issuer].sign(signed.encode()))}"

    unlimited = {"subs": -1, "data": -1, "payload": -1}
    account = jwt("account", "operator", limits=unlimited | {"conn": -1})
    config = f'operator: "{jwt("operator", "operator")}"\nresolver: MEMORY\n'
    config += f'resolver_preload: {{ {names["account"]}: "{account}" }}'
    seed = _nkey(bytes([18 << 3 | 20 >> 2, 0]) + keys["user"].private_bytes_raw())
    creds = (
        f"-----BEGIN NATS USER JWT-----\n{jwt('user', 'account', **unlimited)}\n"
        "------END NATS USER JWT------\n\n"
        f"-----BEGIN USER NKEY SEED-----\n{seed}\n------END USER NKEY SEED------\n"
    )
    return config, creds, seed
