"""`odsbus metrics`, scraped over HTTP and read with Prometheus's own parser."""

import contextlib
import http.client
import json
import signal
import socket
from pathlib import Path

import pytest
from click.testing import CliRunner

from odsbus._cli import _odsbus
from odsbus._protocol.kinds import ANY_OTHER_HOST
from tests import needs
from tests.commands.helpers import ODSBUS, finish
from tests.processes import PATIENCE_S, wait_until

AWKWARD = 'a"} 1 \\n b{x="'


def get(port, path):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, PATIENCE_S)) as server:
        server.request("GET", path)
        response = server.getresponse()
        return response.status, response.read().decode()


def scrape(port):
    parser = needs.module("prometheus_client.parser")
    status, text = get(port, "/metrics")
    samples = [
        one for family in parser.text_string_to_metric_families(text) for one in family.samples
    ]
    values = {
        (one.name.removeprefix("odsbus_"), *one.labels.values()): one.value for one in samples
    }
    assert (status, len(values)) == (200, len(samples))
    return values


def test_metrics_and_health_follow_the_daemon(site):
    needs.module("prometheus_client")
    alpha, beta = site.daemon("alpha"), site.daemon("beta")
    config = Path(site.folder) / "odsbus.toml"
    config.write_text(f'[daemon]\nsocket = "{alpha.socket}"\n[metrics]\nlisten = "0"\n')
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"{site.folder}/notify")
        systemd.settimeout(PATIENCE_S)
        env = {"NOTIFY_SOCKET": systemd.getsockname(), "WATCHDOG_USEC": "300000"}
        words = ["metrics", "--config", config, "--log-format", "json"]
        server = site.spawn([*ODSBUS, *words], env | {"ODSBUS_SOCKET": ""})
        address = server.line().removeprefix("ready http://").partition("/")[0]
        assert systemd.recv(1000).startswith(b"READY=1")
        assert systemd.recv(1000) == b"WATCHDOG=1"
    host, port = address.split(":")
    assert host == "127.0.0.1"
    assert scrape(port) == {("up",): 0, ("healthy",): 0}
    assert get(port, "/health")[0] == 503
    assert get(port, "/")[0] == 404
    taken = site.spawn([*ODSBUS, "metrics", "--listen", address])

    site.start(alpha, beta)
    twins, _ = [alpha.connect(AWKWARD) for _ in range(2)], alpha.connect()
    twins[0].certify("WF.>", listeners=[AWKWARD])
    for bus in twins:
        bus.domain("FRA").create(f"RWY.{id(bus)}")
        bus.publish("WF.step", 1, certified=True)
    with contextlib.ExitStack() as idle:
        for _ in range(40):
            idle.enter_context(socket.create_connection((host, port)))
        values = scrape(port)
    assert values["up",] == values["healthy",] == values["peer_up", "beta"] == 1
    assert values["objects",] == values["client_objects", AWKWARD] == 2
    assert values["listener_backlog", AWKWARD] == 2
    assert values["client_published_total", AWKWARD] == values["records_published_total",] >= 4
    assert {key[1] for key in values if key[0] == "client_backlog_bytes"} == {AWKWARD, ""}
    assert get(port, "/health") == (200, '{"healthy": true, "problems": []}\n')
    manual = (Path(__file__).parents[2] / "docs/diagnosis.md").read_text()
    assert [name for name, *_ in values if f"`{name}`" not in manual] == []

    beta.connect().domain("FRA").create("WX")
    beta.stop()
    wait_until(lambda: alpha.status()["missing"])
    status, text = get(port, "/health")
    assert (status, json.loads(text)["problems"][0]) == (503, "missing: beta")
    values = scrape(port)
    assert (values["up",], values["healthy",], values["peer_up", "beta"]) == (1, 0, 0)
    assert values["advisories_total", "host.down"] >= 1

    status, _, stderr = finish(taken)
    assert status == 1 and f"cannot listen on {address}: Address already in use" in stderr
    server.signal(signal.SIGTERM)
    assert server.wait() == 0
    log = [json.loads(line)["text"] for line in server.stderr.splitlines()]
    assert "healthy again" in log and log[-2].startswith("unhealthy: missing: beta")
    assert log[-1] == "stopping on SIGTERM"


@pytest.mark.parametrize(
    ("text", "status", "words"),
    [
        ('listen = "[::1]:9000"', 0, "is good"),
        ('listn = "9000"', 1, "metrics.listn: unknown key: did you mean listen?"),
        ('listen = "tower:9000"', 1, "metrics.listen: bad address"),
    ],
)
def test_the_configuration_is_checked(tmp_path, text, status, words):
    needs.module("prometheus_client")
    (config := tmp_path / "odsbus.toml").write_text(f"[metrics]\n{text}\n")
    result = CliRunner().invoke(_odsbus, ["metrics", "--check", "--config", str(config)])
    assert result.exit_code == status and words in result.output


def test_a_host_that_never_heard_another_counts_as_missing_one_but_names_no_peer(host):
    families = needs.module("prometheus_client") and needs.module(
        "odsbus.daemons.tools.metrics.families"
    )
    status = host.status() | {"missing": [ANY_OTHER_HOST], "ledger": None}
    text = families.exposition(status, healthy=False).decode()
    assert "odsbus_hosts_missing 1.0" in text and "odsbus_peer_up{" not in text
