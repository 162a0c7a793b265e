"""The units under a real systemd, which container.sh boots in namespaces of its own."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from odsbus.transports.curve.keys import KeyKind
from odsbus.transports.security import keys
from tests import needs
from tests.processes import wait_until

REPOSITORY = Path(__file__).parents[2]
SYSTEMD = REPOSITORY / "daemons/systemd"
UNITS = sorted(path.stem for path in SYSTEMD.glob("*.service"))
UNSHARE = ["unshare", "--mount", "--uts", "--ipc", "--cgroup", "--pid", "--fork", "--kill-child"]
ROUTER_AND_LINK = """
[router]
site = "tower"
key_file = "router.key"
listen = "127.0.0.1:7502"
peers = [{{ site = "approach", public_key = "{router}", export = ["WX.>"] }}]

[link]
key_file = "link.key"
state = "/var/lib/odsbus-link/link.db"
links = [{{ class = "satcom", listen = "127.0.0.1:7503" }}]
clients = [{{ name = "DLH12", public_key = "{link}" }}]
"""
# There is no journal. A unit that ends must stay ended, and a busy machine must not end one.
FOR_EVERY_UNIT = """
[Service]
StandardOutput=append:/run/%N.log
StandardError=inherit
Restart=no
WatchdogSec=120
"""


def configure(etc):
    units = etc / "systemd/system"
    (units / "service.d").mkdir(parents=True)
    (units / "service.d/test.conf").write_text(FOR_EVERY_UNIT)
    for name in UNITS:
        shutil.copy(SYSTEMD / f"{name}.service", units)
    for name in "basic", "sysinit":
        (units / f"{name}.target").write_text("[Unit]\n")
    (etc / "passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    (etc / "group").write_text("root:x:0:\n")
    (folder := etc / "odsbus").mkdir()
    keys.generate(folder / "bus.key")
    far = {}
    for name in "router", "link":
        KeyKind(name, "").generate(folder / f"{name}.key")
        far[name] = KeyKind(name, "").generate(folder / f"far-{name}.key").public
    text = (SYSTEMD / "odsbus.toml").read_text()
    text = text.replace('# interface = "eth0"', 'interface = "eth0"\nalone = true')
    (folder / "odsbus.toml").write_text(text + ROUTER_AND_LINK.format(**far))
    subprocess.run(["chmod", "-R", "a+rX", etc], check=True)


@pytest.fixture
def control_group():
    """A new one below the test's own. It is all that this systemd sees of the machine's."""
    needs.root()
    mounts = [one.mountpoint for one in psutil.disk_partitions(True) if one.fstype == "cgroup2"]
    own = re.search("(?m)^0::(.*)", Path("/proc/self/cgroup").read_text())
    if not (mounts and own and os.access(mounts[0] + own[1], os.W_OK)):
        needs.unavailable("needs a cgroup2 file system that it may write")
    group = tempfile.mkdtemp(prefix="odsbus-test-", dir=mounts[0] + own[1])
    os.chmod(group, 0o755)
    yield Path(group)
    wait_until(lambda: "populated 0" in Path(group, "cgroup.events").read_text())
    for folder, _, _ in os.walk(group, topdown=False):
        os.rmdir(folder)


class Machine:
    def __init__(self, site, node, control_group):
        folder, prefix = Path(site.folder), Path(sys.base_prefix).resolve()
        configure(folder / "etc")
        (folder / "root").mkdir()
        env = {
            "ROOT": folder / "root",
            "ETC": folder / "etc",
            "PREFIX": prefix,
            "PYTHON": Path(sys.executable).resolve().relative_to(prefix),
            "VENV": sys.prefix,
            "REPOSITORY": REPOSITORY,
        }
        join = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', control_group]
        boot = ["bash", Path(__file__).with_name("container.sh")]
        self.process = site.spawn([*join, *node.prefix, *UNSHARE, *boot], env)
        self.pid = wait_until(self._booted)

    def _booted(self):
        assert self.process.popen.poll() is None, self.process.stderr
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(self.process.popen.pid).children():
                # Until then its root is the real one, where no command of the test may run.
                root = Path(f"/proc/{child.pid}/root")
                if (root / "opt/venv/pyvenv.cfg").exists() and child.name() == "systemd":
                    return (root / "run/systemd/private").exists() and child.pid
        return None

    def run(self, script):
        enter = ["nsenter", "--all", "--root", "--wd", "--target", str(self.pid)]
        script = f"trap '[ $? = 0 ] || tail -n 20 /run/*.log' EXIT; set -e\n{script}"
        path = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
        done = subprocess.run([*enter, "bash", "-c", script], env=path, capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()
        return done.stdout.decode()

    def each(self, name):
        return self.run(f"systemctl show --value -p {name} {' '.join(UNITS)}").split()

    def get(self, url):
        fetch = "import sys, urllib.request as web; print(web.urlopen(sys.argv[1]).read().decode())"
        return self.run(f"LD_LIBRARY_PATH=/opt/python/lib /opt/venv/bin/python -c '{fetch}' {url}")


@pytest.fixture
def machine(lan, control_group, site):
    needs.programs("/lib/systemd/systemd", "systemctl", "unshare", "nsenter", "setpriv")
    needs.module("omniORB")
    started = Machine(site, lan.node(), control_group)
    yield started
    started.process.kill()


def assert_is_restricted(machine, unit, pid):
    status = dict(re.findall(r"(\w+):\t(\w+)", machine.run(f"cat /proc/{pid}/status")))
    assert status["Uid"] == machine.run(f"id -u {unit}").strip() != "0"
    assert (int(status["CapBnd"], 16), status["NoNewPrivs"], status["Seccomp"]) == (0, "1", "2")
    mounts = machine.run(f"findmnt --task {pid} -rno TARGET -O rw").split()
    assert "/" not in mounts
    assert {one for one in mounts if one.startswith("/var/lib")} <= {f"/var/lib/{unit}"}


def documented(telltale):
    page = (REPOSITORY / "docs/operations.md").read_text()
    [block] = [one for one in re.findall(r"(?ms)^```sh\n(.*?)^```", page) if telltale in one]
    return block


def test_each_unit_works_under_its_restrictions_and_its_state_can_be_restored(machine):
    machine.run("cd /etc/odsbus; chmod 600 *.key; chown odsbus bus.key")
    machine.run("cd /etc/odsbus; for one in router link; do chown odsbus-$one $one.key; done")
    machine.run(f"systemctl start {' '.join(UNITS)}")
    pids = machine.each("MainPID")
    assert len(pids) == 8
    for unit, pid in zip(UNITS, pids, strict=True):
        assert_is_restricted(machine, unit, pid)

    machine.run("systemctl reload odsbus odsbus-router odsbus-link; odsbus pub WX.wind calm")
    query = "odsbus query --store /var/lib/odsbus-record/store.db 'SELECT value FROM events'"
    wait_until(lambda: "calm" in machine.run(query))
    assert "\nodsbus_healthy " in machine.get("http://127.0.0.1:7580/metrics")
    assert "<title>" in machine.get("http://127.0.0.1:7590/")
    status = json.loads(machine.run("odsbus status --json || true"))
    assert status["interface"] == "eth0"

    said = machine.run("! setpriv --reuid odsbus odsbus backup /tmp/partial 2>&1; ls -A /tmp")
    assert "Permission denied. Run this as root" in said and "partial" not in said
    said = machine.run(documented('odsbus backup "/var/backups'))
    assert "holds 5 files" in said and "not included: keys" in said and "store.db (add" in said
    assert machine.each("MainPID") == pids
    machine.run(f"systemctl stop {' '.join(UNITS)}")
    assert machine.each("ExecMainStatus") == ["0"] * 8

    machine.run("rm -r /var/lib/odsbus /var/lib/odsbus-link; mv /var/backups/odsbus/{*,BACKUP}")
    machine.run(
        documented("odsbus restore /var/backups/odsbus/BACKUP")
        + "systemctl start odsbus-link odsbus-iiop"
    )
    assert status["host_id"] in machine.run("odsbus status --json || true")
    assert not re.search("Traceback|not permitted|not supported", machine.run("cat /run/*.log"))
