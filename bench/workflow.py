"""A call's round trip beside a message's one way, and certified delivery beside bare SQLite."""

import sqlite3
import tempfile
from contextlib import closing
from time import monotonic

from bench import rig

CALLS = 3000
SECONDS = 10


def _latencies() -> dict[str, float]:
    with rig.hosts(2) as (near, far):
        rig.start([near, far])
        servant = rig.program(far, "rmi", "serve", CALLS)
        assert servant.line() == "ready"
        trip_s = float(rig.program(near, "rmi", "measure", CALLS).line(120))
        servant.tell()
        servant.wait()
        return {"call": trip_s} | servant.json()


def calls(repeats: int) -> None:
    rounds = [_latencies() for _ in range(repeats)]
    rig.report("round trip of a call, median", [one["call"] * 1e6 for one in rounds], "µs", 0)
    for way in ("get", "callback"):
        rig.report(f"one way to {way}, median", [one[way] * 1e6 for one in rounds], "µs", 0)
        rig.report(
            f"round trip / one way to {way}", [one["call"] / one[way] for one in rounds], "times"
        )


def _certified(size: int) -> float:
    with rig.hosts(2) as (near, far):
        rig.start([near, far])
        assert rig.program(far, "certified", "listen", SECONDS, size).line() == "ready"
        return float(rig.program(near, "certified", "publish", SECONDS, size).line(12 * SECONDS))


def _bare_sqlite(size: int) -> float:
    """Rows a second that one table on the same disk takes, with an fsync for each commit."""
    with tempfile.TemporaryDirectory() as folder, closing(sqlite3.connect(f"{folder}/db")) as bare:
        bare.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE rows (data BLOB)"
        )
        start, count = monotonic(), 0
        while monotonic() - start < 2:
            with bare:
                bare.executemany("INSERT INTO rows VALUES (?)", [(bytes(100),)] * size)
            count += size
        return count / (monotonic() - start)


def certified(repeats: int) -> None:
    for size in (100, 1):
        rounds = [(_certified(size), _bare_sqlite(size)) for _ in range(repeats)]
        rig.report(f"{size} to a transaction, end to end", [one for one, _ in rounds], "msg/s", 0)
        rig.report(f"{size} to a commit, bare SQLite", [bare for _, bare in rounds], "rows/s", 0)
        rig.report("odsbus / bare SQLite", [one / bare for one, bare in rounds], "times")
