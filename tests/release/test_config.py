"""The release's key files, and a configuration with every key that it documents."""

import http.client
import os
import ssl
from contextlib import closing
from urllib.parse import urlsplit

import pytest

import odsbus
from tests import needs
from tests.processes import PATIENCE_S, Daemon
from tests.release.samples import copy, output
from tests.store.helpers import started

BUS_KEY, NEW_KEY = "f388581e", "b47ee7e6"
ROUTER_KEY = "ca6bb0a2c8218c53b28d35960aeabdd37c0f6b6375ead098a5a17b5d2c5bba49"
LINK_KEY = "1b980e3a54b5b576955b9c9fb82087a21a18f09d0f330b55c0d4baacf2db666f"
SIGNING_KEY = "917db6f9320f84bb1132226ebc84e98563a2454111d453b6f43ed41b704faf3c"


@pytest.fixture
def tower(site):
    """Not yet started. Its flags replace the file's group and socket group, which are not ours."""
    daemon = Daemon(site, "tower", ["--group", site.group, "--socket-group", os.getgid()])
    copy("config", daemon.folder)
    return daemon


def test_a_daemon_has_the_files_key_limits_and_rules(tower):
    bus = tower.start().connect("taxi-1")
    status = bus.status()
    assert (status["keys"], status["lease_s"]) == ([BUS_KEY], 45)
    winds = bus.subscribe("WX.>")
    bus.publish("WX.wind", 12)
    assert winds.get(PATIENCE_S) == odsbus.Message("WX.wind", 12, "taxi-1")
    with pytest.raises(odsbus.Refused):
        bus.subscribe("WF.>")


def test_a_key_file_in_the_middle_of_a_rotation_gives_both_keys_in_order(tower):
    (tower.folder / "rotating.key").replace(tower.folder / "bus.key")
    assert tower.start().status()["keys"] == [NEW_KEY, BUS_KEY]


@pytest.mark.parametrize(
    ("command", "module", "facts"),
    [
        ("router", "zmq", ["FRA", ROUTER_KEY]),
        ("link", "zmq", [LINK_KEY, SIGNING_KEY]),
        ("metrics", "prometheus_client", ["good"]),
    ],
)
def test_each_server_accepts_its_table_and_its_key(tower, command, module, facts):
    needs.module(module)
    said = "\n".join(output(tower, command, "--config", tower.config, "--check"))
    assert [fact for fact in facts if fact not in said] == []


def test_the_web_gateway_takes_each_token_and_no_other(tower):
    needs.module("hypercorn")
    copy("recording", tower.folder)
    gateway = started(tower.start(), "web", "--config", tower.config, "--port", 0)
    port = urlsplit(gateway.ready.split()[1]).port
    trust = ssl.create_default_context(cafile=tower.folder / "web.crt")
    trust.check_hostname = False
    trust.verify_flags = ssl.VERIFY_DEFAULT  # Python 3.13 asks more of a certificate.

    def status_with(token):
        headers = {"Host": "tower.example", "Authorization": f"Bearer {token}"}
        server = http.client.HTTPSConnection("127.0.0.1", port, timeout=PATIENCE_S, context=trust)
        with closing(server):
            server.request("GET", "/pages/index.html", headers=headers)
            return server.getresponse().status

    _, *tokens = (tower.folder / "web.token").read_text().splitlines()
    assert [status_with(one) for one in (*tokens, "odsbus-token-1-wrong")] == [200, 200, 401]
