"""Faults of one host, set up on real daemons: the cause that the commands give, and their cure."""

import json
import os
import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest

import odsbus
from odsbus.daemons.tools.doctor.diagnosis import diagnose
from odsbus.transports.security import keys
from tests import needs
from tests.commands.helpers import finish, run
from tests.commands.test_metrics import get, scrape
from tests.processes import PATIENCE_S, Daemon, wait_until


def topics(status):
    """A small receive buffer depends on the machine."""
    return sorted({one["topic"] for one in status["conditions"]} - {"interface.buffers"})


def findings(host, level="fault"):
    found = diagnose(host.socket, search=False)
    return [one for one in found if one.level == level and one.cure and one.check != "buffers"]


def metrics_port(host):
    needs.module("prometheus_client")
    return host.command("metrics", "--listen", "0").line().split(":")[2].partition("/")[0]


def test_a_reader_that_is_behind_is_named_with_its_lag_by_every_command(site):
    alpha, beta = site.hosts("alpha", "beta", lag_warning_s=1)
    port, met = metrics_port(beta), alpha.connect("met")
    messages = beta.connect("atis").subscribe("WX.>")
    for number in range(10):
        met.publish("WX.wind", number)
    assert [messages.get(PATIENCE_S).value for _ in range(5)] == [*range(5)]
    wait_until(lambda: topics(beta.status()) == ["consumer.lagging"])
    asked = [
        beta.command("status"),
        alpha.command("top", "--interval", "0.2"),
        alpha.command("why", "WX.wind", "--seconds", "0"),
        alpha.command("doctor"),
    ]
    status, top, why, doctor = results = [finish(process) for process in asked]
    for result, wanted in zip(
        results,
        [
            r"atis .* LAGGING \d+ s behind",
            r"atis +beta +LAGGING .* [1-9][\d.]* s ",
            r"it is not being read in time by atis, \d+ s behind",
            r"FAULT +troubles +on beta: atis is \d+ s behind in reading WX.>\n +cure: make that",
        ],
        strict=True,
    ):
        assert re.search(wanted, "\n".join(result.lines)), result
    assert (status.status, top.status, why.status, doctor.status) == (0, 0, 0, 1)
    values = scrape(port)
    assert values["client_lag_seconds", "atis"] >= 1 == values["client_lagging", "atis"]
    assert values["healthy",] == 1

    assert [messages.get(PATIENCE_S).value for _ in range(5)] == [*range(5, 10)]
    wait_until(lambda: topics(beta.status()) == [])
    assert scrape(port)["client_lag_seconds", "atis"] == 0


@pytest.fixture
def small_host(site):
    """A daemon whose state folder is a filesystem of 8 MB."""
    needs.root()
    needs.programs("mount", "umount")
    host = site.daemon("alpha")
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "small", host.folder]).returncode:
        needs.unavailable("needs to mount a tmpfs")
    yield host.start()
    host.kill()
    subprocess.run(["umount", "--lazy", host.folder], check=True)


def test_a_disk_is_named_as_it_fills_and_the_cure_is_to_free_space(small_host):
    host, bus, port = small_host, small_host.connect("fdps"), metrics_port(small_host)
    bus.certify("WF.>", ["engine"])
    filler, disk = host.folder / "filler", os.statvfs(host.folder)
    filler.write_bytes(bytes(disk.f_bavail * disk.f_frsize - 600_000))
    wait_until(lambda: topics(bus.status()) == ["disk.low"])
    (low,) = findings(host)
    assert f"nearly full: {host.folder} has" in low.text and low.cure.startswith("free space")
    values = scrape(port)
    assert values["state_disk_free_bytes",] <= 600_000 and values["healthy",] == 1

    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(9_000_000))
    wait_until(lambda: topics(bus.status()) == ["disk.full"])  # Before any write has failed.
    assert get(port, "/health")[0] == 503
    with pytest.raises(odsbus.LedgerFull):
        bus.publish("WF.step", 1, certified=True)
    for number in range(20):
        bus.subscribe(f"WX.{number}.{'x' * 200}")
    assert topics(bus.status()) == ["disk.failed", "disk.full", "ledger.full"]
    cures = [one.cure for one in findings(host)]
    assert len(cures) == 3 and all(re.match("free space(?!.*listener)", cure) for cure in cures)

    filler.unlink()
    wait_until(lambda: topics(bus.status()) == [])
    bus._driver.close(timeout=0)
    host.kill()
    assert len(host.start().connect("fdps").resume()) == 20  # The failed writes were repeated.


def test_nobody_is_told_to_give_the_key_to_a_host_that_was_shut_out(site):
    old, new, other = (Path(site.folder) / f"{name}.key" for name in ("old", "new", "other"))
    for path in old, new, other:
        keys.generate(path)

    def with_key(name, *paths):
        own = Path(site.folder) / f"{name}.keys"
        own.touch(0o600)
        own.write_bytes(b"".join(path.read_bytes() for path in paths))
        return ["--group", site.group, "--key-file", own]

    def change(*paths):
        wanted = [keys.load(path)[0].id.hex() for path in paths]
        for host in staying:
            with_key(host.name, *paths)
            host.process.signal(signal.SIGHUP)
        wait_until(lambda: all(host.status()["keys"] == wanted for host in staying))

    def cure_for(name, host):
        wait_until(lambda: f"wrong key: {name}" in "".join(host.status()["troubles"]))
        return next(one.cure for one in findings(host) if f"wrong key: {name}" in one.text)

    names = "alpha", "beta", "stolen"
    *staying, stolen = site.start(
        *(Daemon(site, name, with_key(name, old), limits={"lease_s": 1.5}) for name in names)
    )
    alpha, beta = staying
    for step in (old, new), (new, old), (new,):
        change(*step)
    alpha.stop()
    alpha.start()  # It remembers the key that it has dropped.
    wait_until(lambda: "This host has dropped that key" in "".join(alpha.status()["troubles"]))
    assert "--key-file" not in "".join(alpha.status()["troubles"])
    assert cure_for("stolen", alpha).startswith("stolen is shut out")
    wait_until(lambda: "alpha" in stolen.status()["missing"])
    assert "left out, perhaps on purpose" in cure_for("alpha", stolen)
    assert not [one for host in (beta, stolen) for one in findings(host) if "copy" in one.cure]

    # A host that never had the old key learns of it from the others.
    later = Daemon(site, "later", with_key("later", new), limits={"lease_s": 1.5}).start()
    Daemon(site, "novice", with_key("novice", other)).start()
    wait_until(lambda: later.sees(alpha, beta))
    assert cure_for("stolen", later).startswith("stolen is shut out")
    assert "copy the key file of later to novice" in cure_for("novice", later)


def test_a_duplicate_name_and_a_setting_that_waits_for_a_restart_are_in_status(site):
    alpha = site.daemon("alpha", lease_s=1).start()
    options = ["--name", "alpha", "--group", site.group, *site.key_options]
    twin = Daemon(site, "twin", options, limits={"lease_s": 1}).start()
    alpha.configure("max_clients = 500")
    alpha.process.signal(signal.SIGHUP)
    wait_until(lambda: topics(alpha.status()) == ["config.pending", "host.duplicate"])
    lines = run(alpha, "status").lines
    assert "TROUBLE  2 hosts are called alpha: give each daemon a --name of its own" in lines
    waiting = f"{alpha.config} has settings that wait for a restart: limits.max_clients"
    assert f"TROUBLE  {waiting}" in lines
    (note,) = [one for one in findings(alpha, "note") if one.check == "troubles"]
    assert waiting in note.text and note.cure.startswith("restart the daemon")

    twin.stop()
    alpha.configure("")
    alpha.process.signal(signal.SIGHUP)
    wait_until(lambda: topics(alpha.status()) == [])


def test_a_daemon_that_runs_out_of_file_descriptors_says_so_to_all(site):
    alpha, beta = site.hosts("alpha", "beta")
    bus, pid, port = alpha.connect(), alpha.process.popen.pid, metrics_port(alpha)
    _, most = usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (60, most))
    refusal = "is out of file descriptors, and takes no new client: raise its limit of"
    with pytest.raises(odsbus.NoDaemon, match=f"{refusal} 60 open files"):
        for _ in range(60):
            alpha.connect(timeout=0)
    (here,), (there,) = findings(alpha), findings(beta)
    for finding in here, there:
        assert f"(pid {pid}) {refusal}" in finding.text and "prlimit" in finding.cure
    assert refusal in json.loads(get(port, "/health")[1])["problems"][0]

    # With none in reserve either.
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (40, most))
    for _ in range(2):
        with pytest.raises(odsbus.NoDaemon, match=f"{refusal} 40 open files"):
            alpha.connect(timeout=0)

    resource.prlimit(pid, resource.RLIMIT_NOFILE, (63, most))
    wait_until(lambda: topics(bus.status()) == ["files.low"])
    resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)
    wait_until(lambda: topics(alpha.status()) == [])


def test_a_daemon_that_has_all_its_clients_is_not_to_be_restarted(site):
    host = site.daemon("alpha", max_clients=1, discovery_s=0).start()
    host.connect()
    (finding,) = findings(host)
    assert "(max_clients)" in finding.text and finding.cure.endswith("raise max_clients")
