import json
import os

from odsbus._protocol.channel_specs import lookup_spec
from odsbus.transports.security import keys
from tests.commands.helpers import run, terminal
from tests.processes import wait_until


def test_status_shows_hosts_and_clients(site):
    alpha, _ = site.hosts("alpha", "beta")
    bus = alpha.connect("fdps")
    bus.domain("FRA").create("FDS.LH224")
    held = [bus.domain("FRA").watch(tags) for tags in ("FDS.>", "RWY.>")]
    status, lines, stderr = run(alpha, "status")
    assert (status, stderr) == (0, "")
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in lines if line}
    assert rows["host"].startswith("alpha, odsbus ")
    key = keys.load(site.key_options[1])[0].id.hex() if site.key_options else "none"
    assert rows["network"] == f"local only, group {site.group}, key {key}"
    assert rows["beta"].startswith("127.0.0.1 up for ")
    assert rows["fdps"] == f"pid {os.getpid()} {len(held)} watches, 1 object"

    status, [line], _ = run(alpha, "status", "--json")
    report = json.loads(line)
    assert (status, report["host"], report["objects"], report["missing"]) == (0, "alpha", 1, [])
    assert [(one["name"], one["state"]) for one in report["hosts"]] == [("beta", "up")]
    assert [client["name"] for client in report["clients"]] == ["fdps"]


def test_a_missing_host_fails_status_and_snapshots_until_it_is_forgotten(site):
    alpha, beta = site.hosts("alpha", "beta", lease_s=1.5)
    assert run(alpha, "saved", "forget-host", "beta").status == 1
    beta.kill()
    wait_until(lambda: alpha.status()["missing"])

    status, lines, stderr = run(alpha, "status")
    assert status == 1
    assert any("beta" in line and "SILENT" in line for line in lines)
    assert "missing: beta" in stderr and "forget-host" in stderr
    status, [line], _ = run(alpha, "status", "--json")
    assert (status, json.loads(line)["missing"]) == (1, ["beta"])

    assert "forget-host NAME` once, on any host" in "".join(run(alpha, "doctor").lines)

    with terminal() as (screen, device):
        table = alpha.command("watch", "FRA", "--snapshot", stdout=device)
    status, lines, stderr = run(alpha, "watch", "FRA", "--snapshot")
    assert (status, lines) == (1, ["synced, but for beta"])
    assert "nothing came from beta" in stderr
    assert table.wait() == 1
    assert "MISSING: beta" in screen.await_end().text

    assert run(alpha, "saved", "forget-host", "beta") == (0, [], "")
    wait_until(lambda: "on alpha has had every host forget the host beta" in alpha.process.stderr)
    assert alpha.status()["missing"] == []
    assert run(alpha, "watch", "FRA", "--snapshot") == (0, ["synced"], "")


def test_saved_registrations_are_listed_and_removed(host):
    assert run(host, "saved", "list") == (0, [], "")
    with host.connect("taxi") as bus:
        bus.subscribe("WX.>")
        bus.domain("FRA").watch("FDS.>", ["CTD"])
    wait_until(lambda: "taxi" not in [client["name"] for client in host.status()["clients"]])

    listed = run(host, "saved", "list").lines
    assert sorted(listed) == ["taxi subscribe WX.>", "taxi watch FRA FDS.> CTD"]
    specs = [json.loads(line) for line in run(host, "saved", "list", "--json").lines]
    assert {"name": "taxi", "kind": "subscribe", "pattern": "WX.>"} in specs

    assert run(host, "saved", "remove", "taxi") == (0, [], "")
    assert host.connect("taxi").resume() == []
    status, _, stderr = run(host, "saved", "remove", "ghost")
    assert status == 1
    assert "nothing is saved for 'ghost'" in stderr


def test_edits_lookups_and_filters_are_shown_as_what_they_are(host):
    bus = host.connect("fdps")
    fra = bus.domain("FRA")
    fra.create("FDS.LH224", on_edit=lambda _: None)
    with fra.watch(["FDS.>", "RWY.>"], ["CTD"], where={"runway": "18"}, deadband={"kt": 1}):
        bus._driver.perform(bus._driver.core.open, lookup_spec("FRA", "FDS.LH224", "edit"))
        bus.flush()
        assert run(host, "status").lines[-1].endswith(" 1 watch, 1 object, 1 lookup, takes edits")
        assert run(host, "saved", "list").lines == [
            'fdps watch FRA FDS.>,RWY.> CTD where {"runway": ["18"]} deadband {"kt": 1.0}'
        ]
