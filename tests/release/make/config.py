"""Key files, and a configuration with every key."""

import json
import subprocess
from pathlib import Path

from odsbus.daemons.link.rules import MODULES
from tests.release.make.tools import keep
from tests.release.samples import copy, output


def make(site, clock):
    clock.set()
    host = site.daemon("alpha")
    folder = copy("config", host.folder)
    for name in "bus.key", "new.key":
        print(name, *output(host, "keygen", folder / name))
    for name in "first.token", "second.token":
        output(host, "keygen", "--token", folder / name)
    _join(folder, "rotating.key", "new.key", "bus.key")
    _join(folder, "web.token", "first.token", "second.token")
    print("router.key", *output(host, "router", "--keygen", folder / "router.key"))
    print("link.key", *output(host, "link", "keygen", folder / "link.key"))
    (folder / "notam.txt").write_text("RWY 25C CLSD DUE TO WIP\n")
    output(host, "link", "dictionary", folder / "notam.dictionary", folder / "notam.txt")
    request = "openssl req -x509 -newkey ed25519 -nodes -days 36500 -subj /CN=tower.example"
    files = ["-keyout", "web.key", "-out", "web.crt"]
    subprocess.run([*request.split(), *files], cwd=folder, check=True, capture_output=True)

    [peer] = output(host, "router", "--keygen", folder / "peer.key")
    [client] = output(host, "link", "keygen", folder / "client.key")
    template = Path(__file__).with_name("odsbus.toml").read_text()
    text = template.format(peer=peer, client=client, modules=json.dumps(list(MODULES)))
    (folder / "odsbus.toml").write_text(text)
    for command in "daemon", "router", "metrics", "web", "link":
        print(*output(host, command, "--config", folder / "odsbus.toml", "--check"))
    keep("config", folder, "bus.key", "rotating.key", "router.key", "link.key", "web.token")
    keep("config", folder, "web.crt", "web.key", "notam.dictionary", "odsbus.toml")


def _join(folder, name, *parts):
    texts = [(folder / part).read_text() for part in parts]
    (folder / name).write_text("".join(["# Being replaced.\n", *texts]))
    (folder / name).chmod(0o600)
