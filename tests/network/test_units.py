"""Each systemd unit's command starts and stops under the unit's limits on system calls."""

import re
import shlex
import signal
import sys
from pathlib import Path

from odsbus.transports.curve.keys import KeyKind
from odsbus.transports.security import keys
from tests import needs

SYSTEMD = Path(__file__).parents[2] / "daemons/systemd"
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


def start(site, node, unit):
    text = below(site.folder, unit.read_text())
    lines = re.findall("(?m)^Environment=(.*)", text)
    env = dict(word.split("=", 1) for line in lines for word in shlex.split(line))
    [command] = re.findall("(?m)^ExecStart=odsbus (.*)", text)
    for name in re.findall("(?m)^StateDirectory=(.*)", text):
        Path(site.folder, "var/lib", name).mkdir(0o700, parents=True)
    words = re.sub(r"\$(\w+)", lambda match: env[match[1]], command).split()
    restricted = [sys.executable, Path(__file__).with_name("restricted.py"), unit]
    return site.spawn([*node.prefix, *restricted, sys.executable, "-m", "odsbus", *words], env)


def below(folder, text):
    return re.sub("/etc/|/run/|/var/lib/", rf"{folder}\g<0>", text)


def configure(folder):
    etc = Path(folder, "etc/odsbus")
    etc.mkdir(parents=True)
    Path(folder, "run/odsbus").mkdir(parents=True)
    keys.generate(etc / "bus.key")
    far = {}
    for name in "router", "link":
        KeyKind(name, "").generate(etc / f"{name}.key")
        far[name] = KeyKind(name, "").generate(etc / f"far-{name}.key").public
    text = (SYSTEMD / "odsbus.toml").read_text().replace('group = "odsbus"', 'group = "root"')
    (etc / "odsbus.toml").write_text(text + below(folder, ROUTER_AND_LINK.format(**far)))
    (etc / "odsbus.toml").chmod(0o644)


def test_each_unit_starts_and_stops_under_its_restrictions(lan, site):
    needs.programs("systemd-analyze")
    node = lan.node()
    configure(site.folder)
    daemon = start(site, node, SYSTEMD / "odsbus.service")
    assert daemon.line().startswith("ready ")
    others = [start(site, node, unit) for unit in sorted(SYSTEMD.glob("odsbus-*.service"))]
    assert len(others) == 7
    for process in others:
        assert process.line().startswith("ready"), process.stderr
    for process in [*others, daemon]:
        process.signal(signal.SIGTERM)
        assert process.wait() == 0, process.stderr
