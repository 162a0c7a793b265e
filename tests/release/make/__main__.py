"""Writes the samples and the surface, in a checkout of the release. It skips what exists."""

import tempfile
from pathlib import Path

from tests.processes import Site
from tests.release.make import config, derive, host, iiop, ledger, link, recording, surface
from tests.release.make.tools import Clock
from tests.release.samples import FORMAT1
from tests.release.surface import SNAPSHOT

# For each, a file that it writes last.
MAKERS = {
    config: FORMAT1 / "config/odsbus.toml",
    host: FORMAT1 / "host/host.db",
    ledger: FORMAT1 / "ledger/engine.db",
    iiop: FORMAT1 / "iiop/references.json",
    recording: FORMAT1 / "recording/store.sql",
    derive: FORMAT1 / "derive/store.sql",
    link: FORMAT1 / "link/public_keys.json",
    surface: SNAPSHOT,
}

for maker, last in MAKERS.items():
    if not last.exists():
        with tempfile.TemporaryDirectory(prefix="odsbus-") as folder:
            site, clock = Site(folder), Clock(Path(folder))
            try:
                maker.make(site, clock)
            finally:
                clock.restore()
                site.close()
        print("made", last)
