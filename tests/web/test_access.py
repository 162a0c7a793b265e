"""The gateway's settings, and whom it lets in."""

import datetime
import http.client
import ipaddress
import os
import signal
import socket
import ssl
import sys
from contextlib import closing

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests import needs
from tests.commands.helpers import finish, run
from tests.processes import PATIENCE_S, wait_until
from tests.web.rig import Gateway, Session, expect


def get(gateway, path="/", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", gateway.port)
    connection.request("GET", path, headers=headers)
    with connection.getresponse() as answer:
        answer.text = answer.read().decode()
    connection.close()
    return answer


def handshake(gateway, query="", **options):
    try:
        with gateway.dial(query, **options):
            return 101
    except needs.module("websockets").InvalidStatus as refusal:
        return refusal.response.status_code


@pytest.fixture
def token(host):
    assert run(host, "keygen", "--token", host.folder / "web.token") == (0, [], "")
    return (host.folder / "web.token").read_text().strip()


def test_it_binds_loopback_and_ends_on_sigterm_with_pages_connected(host):
    gateway = Gateway(host)
    assert gateway.url == f"http://127.0.0.1:{gateway.port}/"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", gateway.port))
    second = run(host, "web", "--port", gateway.port)
    assert (second.status, "Address already in use" in second.stderr) == (1, True)
    with gateway.session() as page:
        assert page.ask("watch", domain="FRA")["op"] == "opened"
        gateway.process.signal(signal.SIGTERM)
        status, output, log = finish(gateway.process)
        assert (status, output) == (0, [])
        assert {line.split()[1] for line in log.splitlines()} == {"INFO"}


def test_host_and_origin_must_be_its_own_or_allowed(host):
    allowed = ["--allow-host", "Tower.example", "--allow-origin", "https://hmi.example:443/"]
    gateway = Gateway(host, *allowed)
    for name in ("localhost", "127.0.0.1:1", "[::1]:80", "tower.example:7590"):
        assert get(gateway, Host=name).status == 200, name
    for name in ("other.example", "localhost.other.example", "127.0.0.1.example", "10.1.2.3", ""):
        for path in ("/", "/odsbus.js", "/console/health"):
            answer = get(gateway, path, Host=name)
            assert (answer.status, "--allow-host" in answer.text) == (403, True), name
    for origin in (None, gateway.url.rstrip("/"), "https://hmi.example"):
        assert handshake(gateway, origin=origin) == 101
    for origin in ("null", "http://127.0.0.1:1", "http://hmi.example", "https://hmi.example.org"):
        assert handshake(gateway, origin=origin) == 403
        assert get(gateway, "/console/health", Origin=origin).status == 403
    policies = get(gateway).headers.get_all("content-security-policy")
    assert "frame-ancestors 'self' https://hmi.example" in policies


def test_with_a_token_nothing_is_served_without_it(host, token):
    gateway = Gateway(host, "--token-file", host.folder / "web.token")
    for path in ("/", "/odsbus.js", "/console/health"):
        assert get(gateway, path).status == 401
        assert get(gateway, f"{path}?token={token}x").status == 401
        assert get(gateway, path, Cookie=f"odsbus-{gateway.port}=\xe9").status == 401
        assert get(gateway, path, Authorization=f"Bearer {token}").status == 200
        assert get(gateway, path, Authorization=f"bearer {token}").status == 200
    assert [handshake(gateway, one) for one in ("", "?token=", f"?token={token}")] == [
        401,
        401,
        101,
    ]
    onward = get(gateway, f"//other.example/?a=1&token={token}", Accept="text/html")
    assert onward.headers["location"] == "/other.example/?a=1"
    cookie = onward.headers["set-cookie"].partition(";")[0]
    assert get(gateway, Cookie=cookie, Authorization="Basic dTpw").status == 200
    assert "HttpOnly" in onward.headers["set-cookie"]
    assert token not in onward.headers["set-cookie"] + gateway.process.stderr


def test_a_browser_is_asked_for_the_token_once(host, token, open_page):
    gateway = Gateway(host, "--token-file", host.folder / "web.token")
    address = f"{gateway.url}?position=%22%3E%3Cb%3E"
    page = open_page(address)
    for typed, answer in ("wrong", "That token is wrong"), (token, "live"):
        page.get_by_label("Token").fill(typed)
        page.get_by_role("button").click()
        expect(page.locator("body")).to_contain_text(answer)
    assert page.url == address
    page.goto(f"{gateway.url}#objects/FRA")
    expect(page.locator("#standing")).to_have_text("● live")
    page.context.clear_cookies()
    gateway.process.kill()
    gateway.start()
    expect(page.locator("#alarm")).to_contain_text("needs its token")


def test_it_speaks_tls(host):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=tower")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    certificate = draft.add_extension(names, False).sign(key, hashes.SHA256()).public_bytes(pem)
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (host.folder / "web.pem").write_bytes(certificate + secret)
    (host.folder / "web.toml").write_text("[web]\ncertificate = 'web.pem'\nprivate_key = 'web.pem'")
    gateway = Gateway(host, "--config", host.folder / "web.toml")
    with gateway.dial(ssl=ssl.create_default_context(cadata=certificate.decode())) as connection:
        assert Session(connection).ask("hello", version=1)["op"] == "welcome"


def test_pages_are_served_from_their_folder_alone_and_the_console_can_be_off(host):
    pages = host.folder / "pages"
    pages.mkdir()
    (pages / "index.html").write_text("mine")
    (pages / ".env").write_text("secret")
    (pages / "link").symlink_to(host.config)
    (host.folder / "web.toml").write_text("[web]\npages = 'pages'\nconsole = false")
    gateway = Gateway(host, "--config", host.folder / "web.toml")
    assert get(gateway, "/pages/").text == "mine"
    assert get(gateway).headers["location"] == "pages/"
    for path in (".env", "link", "../web.toml", "%2e%2e/web.toml", "%00", "../console/health"):
        assert get(gateway, f"/pages/{path}").status == 404, path
    assert get(gateway, "/console/health").status == 404


@pytest.mark.parametrize(
    ("words", "table", "status", "cause"),
    [
        (["--address", "0.0.0.0"], "", 2, "must show a token"),
        ([], "address = '::'", 2, "must show a token"),
        (["--address", "127.0.0.1:80"], "", 2, "with no port"),
        (["--allow-invoke", "a.>.b"], "", 2, "a.>.b"),
        (["--allow-origin", "*"], "", 2, "bad origin"),
        ([], "port = 70000", 1, "web.port: it must be at most 65535"),
        ([], "invoke = 'TOWER.>'", 1, "web.invoke: it must be a list"),
        ([], "hosts = ['a:80']", 1, "web.hosts: bad host"),
        ([], "token-file = 't'", 1, "did you mean token_file?"),
        ([], "token_file = 'short'", 1, "line 1 is not a token"),
        ([], "token_file = 'empty'", 1, "holds no token"),
        ([], "pages = 'nowhere'", 1, "is not a folder"),
        ([], "certificate = 'short'", 1, "web.private_key: it is missing"),
        ([], "certificate = 'short'\nprivate_key = 'short'", 1, "must be PEM files"),
    ],
)
def test_bad_settings_are_named(tmp_path, words, table, status, cause):
    from click.testing import CliRunner

    from odsbus._cli import _odsbus

    for name, text in {
        "short": "letmein",
        "empty": "# none",
        "web.toml": f"[web]\n{table}",
    }.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o600)
    command = ["web", "--check", "--config", str(tmp_path / "web.toml"), *words]
    result = CliRunner().invoke(_odsbus, command)
    assert (result.exit_code, cause in result.output) == (status, True), result.output


@pytest.mark.parametrize("words", [["web"], ["demo", "--web"]])
def test_a_missing_extra_is_named(site, words):
    code = "import sys, odsbus._cli; sys.modules['hypercorn'] = None; odsbus._cli.main()"
    result = finish(site.spawn([sys.executable, "-c", code, *words]))
    assert (result.status, "pip install 'odsbus[web]'" in result.stderr) == (1, True)


def test_without_a_token_it_serves_only_users_who_could_open_the_daemons_socket(host):
    needs.root()
    gateway = Gateway(host)

    def status_for(user):
        connection = http.client.HTTPConnection("127.0.0.1", gateway.port)
        connection.connect()
        os.fchown(connection.sock.fileno(), user, -1)
        connection.request("GET", "/console/health")
        with closing(connection), connection.getresponse() as answer:
            return answer.status

    os.chown(host.socket, 60001, -1)
    for folder in host.folder, host.folder.parent:
        folder.chmod(0o755)
    assert (status_for(60001), status_for(60002)) == (200, 403)
    wait_until(lambda: "user 60002 may not open" in gateway.process.stderr)


def test_a_connection_that_is_not_kept_alive_is_closed_after_a_file(host):
    gateway = Gateway(host)
    with socket.create_connection(("127.0.0.1", gateway.port), PATIENCE_S) as connection:
        connection.sendall(b"GET /odsbus.js HTTP/1.0\r\nHost: localhost\r\n\r\n")
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 200")
