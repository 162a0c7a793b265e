"""What monitoring relies on: advisories and metrics."""

import re
from pathlib import Path
from urllib.parse import urlsplit

from tests import needs
from tests.commands.test_metrics import get
from tests.store.helpers import started

ROOT = Path(__file__).parents[3]


def advisories():
    """Those that a table in the docs lists with their fields, and that the daemon's code names."""
    docs = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    code = "".join(path.read_text() for path in (ROOT / "daemons").rglob("*.py"))
    entries = {}
    for subjects, fields in re.findall(r"^\| (`_ODS\.[^|]*)\|([ `\w,]*)\|.*\|$", docs, re.M):
        for topic in re.findall(r"`_ODS\.([\w.]+)`", subjects):
            if f'"{topic}"' in code:
                entries[f"_ODS.{topic}"] = {"keys": re.findall(r"`(\w+)`", fields)}
    return entries


def metrics(site):
    """As scraped from a host with a peer, a named client and a backlog."""
    parser = needs.module("prometheus_client.parser")
    host, _ = site.hosts("alpha", "bravo", discovery_s=0, lease_s=60)
    bus = host.connect("fdps")
    bus.subscribe("WF.>", durable="engine")
    bus.publish("WF.step", 1, certified=True)
    url = started(host, "metrics", "--listen", "127.0.0.1:0").ready.split()[1]
    _, text = get(urlsplit(url).port, "/metrics")
    entries = {}
    for family in parser.text_string_to_metric_families(text):
        name = family.name + "_total" * (family.type == "counter")
        # Whether there is a trouble, such as a small buffer, depends on the machine.
        samples = [] if name == "odsbus_troubles" else family.samples
        labels = sorted({label for sample in samples for label in sample.labels})
        entries[name] = {"type": family.type, "labels": labels}
    return entries
