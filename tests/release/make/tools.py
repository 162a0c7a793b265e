"""What the makers of samples share."""

import os
import shutil
import subprocess
import time
from datetime import datetime
from pathlib import Path

from tests.processes import preloadable
from tests.release.samples import FORMAT1

NOON = "2025-01-15T12:00:00Z"


class Clock:
    """The wall clock of the programs that are started after `set`."""

    def __init__(self, folder):
        self._folder = folder

    def set(self, moment=NOON):
        shift = self._folder / "shift"
        shift.write_text(str(round(datetime.fromisoformat(moment).timestamp() - time.time())))
        if "SHIFT" not in os.environ:
            source = Path(__file__).parents[2] / "network/shift_clock.c"
            os.environ.update(LD_PRELOAD=str(preloadable(source, self._folder)), SHIFT=str(shift))

    def restore(self):
        os.environ.pop("LD_PRELOAD", None)
        os.environ.pop("SHIFT", None)


def keep(sample, folder, *names):
    (FORMAT1 / sample).mkdir(parents=True, exist_ok=True)
    for name in names:
        log = Path(folder) / f"{name}-wal"
        assert not log.exists() or not log.stat().st_size, f"{name} was not closed"
        shutil.copyfile(Path(folder) / name, FORMAT1 / sample / name)


def keep_dump(sample, url):
    """Without the lines that only psql, or only this version of PostgreSQL, understands."""
    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", url], text=True)
    lines = [one for one in dump.splitlines() if one and not one.startswith(("--", "\\", "SET "))]
    (FORMAT1 / sample / "store.sql").write_text("\n".join(lines) + "\n")
