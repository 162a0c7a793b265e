"""docs/operations.md, followed block by block on three machines that have only a firewall.

Each has its own network, processes, name, /etc and /run. machine.sh stands in for systemd and ssh.
"""

import re
import sys
from pathlib import Path

import pytest

import odsbus
from tests import needs
from tests.processes import wait_until

REPOSITORY = Path(__file__).parents[2]
PAGE = (REPOSITORY / "docs/operations.md").read_text()
NAMES = ("server", "tower", "apron")
SMALL_BUFFERS = int(Path("/proc/sys/net/core/rmem_max").read_text()) < 4 * 1024 * 1024
UNSHARE = ["unshare", "--mount", "--uts", "--pid", "--mount-proc", "--fork", "--kill-child"]


class Machine:
    """Root's shell there. All that it has started ends with it."""

    def __init__(self, site, name, node):
        self.root = Path(site.folder) / name
        program = Path(sys.executable).with_name("odsbus")
        env = {"ROOT": self.root, "NAME": name, "REPOSITORY": REPOSITORY, "PROGRAM": program}
        self.shell = site.spawn([*node.prefix, *UNSHARE, "bash"], env)
        self.shell.tell(f". '{Path(__file__).with_name('machine.sh')}'")

    def type(self, commands):
        commands = re.sub(r"/opt/|/usr/local/", rf"{self.root}\g<0>", commands)
        self.shell.tell(f'(set -e\n{commands}\n) </dev/null 2>&1; echo "\nstatus $?"')

    def finish(self):
        lines = []
        while not (line := self.shell.line()).startswith("status "):
            lines.append(line)
        assert line == "status 0", "\n".join([*lines, self.shell.stderr])
        return "\n".join(lines).strip()

    def run(self, commands):
        self.type(commands)
        return self.finish()

    def status(self):
        with odsbus.connect(socket=self.socket) as bus:
            return bus.status()

    def sees(self):
        return {host["name"] for host in self.status()["hosts"] if host["state"] == "up"}

    @property
    def socket(self):
        return f"/proc/{self.shell.popen.pid}/root/run/odsbus/bus.sock"


class Operator:
    """Takes the page's blocks in their order."""

    def __init__(self, machines):
        self.machines = machines
        self.blocks = re.findall(r"(?ms)^```sh\n# (.*?)\n(.*?)^```", PAGE)

    def skip(self, telltale):
        _, commands = self.blocks.pop(0)
        assert telltale in commands
        return commands

    def type(self, telltale):
        place = self.blocks[0][0]
        commands = self.skip(telltale)
        if SMALL_BUFFERS:  # A test must not change the kernel's limit, so that fault stays.
            commands = commands.replace("odsbus doctor", "odsbus doctor || true")
        chosen = [self.machines[name] for name in NAMES if name in place or "every host" in place]
        for machine in chosen:
            machine.type(commands)
        return chosen

    def do(self, telltale):
        return [machine.finish() for machine in self.type(telltale)]


@pytest.fixture
def operator(lan, site):
    needs.programs("bash", "unshare", "setpriv", "systemd-sysusers", "usermod")
    Path(site.folder).chmod(0o755)
    return Operator({name: Machine(site, name, lan.node()) for name in NAMES})


def install(operator):
    """Building and installing the wheels takes minutes, and an index."""
    operator.skip("make wheels")
    folder = re.search(r"venv (\S+)", operator.skip(f"=={odsbus.__version__}"))[1]
    for machine in operator.machines.values():
        machine.run(f"unpack {folder}")


def test_the_page_leads_from_nothing_to_three_keyed_hosts_and_through_the_routine(operator):
    server, tower, apron = machines = list(operator.machines.values())
    install(operator)
    operator.do("systemd-sysusers")
    (old,) = operator.do("keygen")
    operator.do("/etc/odsbus/bus.key")
    assert all(said.startswith("ok: 2 rules") and old in said for said in operator.do("--check"))
    operator.do("sysctl")
    operator.do("nft")
    operator.do("enable")
    wait_until(lambda: all(len(machine.sees()) == 2 for machine in machines))

    operator.type("doctor")
    with odsbus.connect(socket=server.socket) as bus:  # Meanwhile, to save time.
        reloads = bus.subscribe("_ODS.config.reloaded")
        operator.do("usermod")
        assert "3 rules" in reloads.get(20).value["text"]
    assert "no rule" in server.run("! runuser -u met -- odsbus pub RWY.25L closed")
    said = tower.finish()
    assert f"key {old}" in said and "both ways between apron, server and tower" in said
    assert re.findall(r"(?m)^(?:FAULT|note) +(\w+)", said) == ["buffers"] * SMALL_BUFFERS
    assert all(re.search(rf"(?m)^{name} +up ", said) for name in NAMES), said

    operator.type("odsbus sub")
    assert tower.shell.line() == "ready"
    operator.do("odsbus pub")
    assert re.search("WX.EDDF.wind .*250 at 12", tower.finish())

    (new,) = operator.do("keygen")
    for expected in ([old, new], [new, old], [new]):
        operator.do("key " + " and ".join("OLD" if key == old else "NEW" for key in expected))
        wait_until(lambda keys=expected: all(one.status()["keys"] == keys for one in machines))
    assert server.run("stat -c '%U %a' /etc/odsbus/bus.key; ls") == "odsbus 600"

    operator.do("restart")
    wait_until(lambda: all(len(machine.sees()) == 2 for machine in machines))

    with odsbus.connect(socket=apron.socket) as bus:
        bus.domain("FRA").create("STAND.A1", {})  # A host that never had one is not missed.
        with odsbus.connect(socket=server.socket) as display:
            display.domain("FRA").watch(">").get(20)
    operator.do("disable")
    wait_until(lambda: server.status()["missing"] == tower.status()["missing"] == ["apron"])
    apron.type("! odsbus doctor")
    operator.do("forget-host")
    said = apron.finish()
    assert "`systemctl start odsbus`" in said and "`odsbus daemon" not in said
    wait_until(lambda: server.status()["missing"] == tower.status()["missing"] == [])
    operator.skip("odsbus backup")  # test_units.py runs these two.
    operator.skip("odsbus restore")
    assert operator.blocks == []

    ask = r"exec 3<>/dev/tcp/127.0.0.1/7580; printf 'GET /metrics HTTP/1.0\n\n' >&3; cat <&3"
    assert "\nodsbus_healthy 1" in tower.run(ask)
