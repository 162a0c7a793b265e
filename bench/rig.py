"""Hosts in namespaces, and the way that figures are printed."""

import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from tests.namespaces import Lan
from tests.processes import Daemon, Process, Site

_PROGRAMS = Path(__file__).parent / "programs"


@contextmanager
def hosts(count: int, offload: bool = True, keyed: bool = False) -> Iterator[list[Any]]:
    """Daemons, not yet started, each with its `.node`."""
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Lan()) as lan,
        closing(Site(folder)) as site,
    ):
        if keyed:
            site.use_key()
        yield [Daemon.on_node(site, f"host{n}", lan.node(offload=offload)) for n in range(count)]


def start(daemons: Sequence[Daemon]) -> None:
    for daemon in daemons:
        daemon.start()


def program(host: Daemon, name: str, *arguments: object) -> Process:
    return host.spawn([sys.executable, "-u", _PROGRAMS / f"{name}.py", *arguments])


def report(label: str, values: Sequence[float], unit: str, digits: int = 2) -> float:
    """Print the median and the range, and return the median."""
    median, low, high = statistics.median(values), min(values), max(values)
    spread = f"({low:,.{digits}f} to {high:,.{digits}f})"
    print(f"  {label:<52} {median:>12,.{digits}f} {unit:<8} {spread}", flush=True)
    return median
