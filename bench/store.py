"""The recorder, `state --at` and the derivation engine, on one host and both kinds of database."""

import json
import random
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from time import monotonic, sleep
from typing import Any

import odsbus
from bench import rig
from odsbus.daemons.store.log_rows import log_row
from odsbus.daemons.store.writer import RecordingWriter
from tests.postgres import running_server
from tests.processes import Site, read_until
from tests.store.helpers import column, iso, recorder, started, stop

SECONDS = 10
OBJECTS = 2000
STORED_EVENTS = 5_000_000
INSTANCES, INPUTS_EACH = 100_000, 4

_PUBLISH = f"""
import odsbus, time
with odsbus.connect() as bus:
    flights = [bus.domain("FRA").create(f"FDS.{{n}}", {{}}) for n in range({OBJECTS})]
    end, count = time.monotonic() + {SECONDS}, 0
    while time.monotonic() < end:
        for flight in flights:
            flight.update({{"runway": "25C", "CTD": count, "slot": 7}})
        count += len(flights)
    bus.flush()
    print(count)
"""
_RULES = """
from dataclasses import dataclass
from odsbus.derive import Rules

@dataclass
class Flight:
    boarded: int = 0

rules = Rules("bench", "ATL")
source = rules.source("s", Flight, key="flight", sequence="seq", taps=list("abc"), patience=60)

@source.rule(type="boarded")
def board(flight, event):
    flight.state.boarded += event.value["passengers"]
    flight.show(f"FLIGHT.{flight.key}", {"boarded": flight.state.boarded, "gate": "B12"})
    if event.sequence == 4 and flight.key.endswith("0"):
        flight.publish("GATES.ready", {"flight": flight.key})
"""


@contextmanager
def _place(kind: str) -> Iterator[tuple[Any, str]]:
    """A running daemon, and an empty store."""
    with tempfile.TemporaryDirectory() as folder, closing(Site(folder)) as site:
        host = site.daemon("host").start()
        if kind == "SQLite":
            yield host, f"{folder}/store.db"
        else:
            with running_server() as server:
                yield host, server.new_store()


def _bare_rows_per_s() -> float:
    with tempfile.TemporaryDirectory() as folder, closing(sqlite3.connect(f"{folder}/a")) as bare:
        bare.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (time, tag, value)")
        start, value = monotonic(), {"runway": "25C", "CTD": 1, "slot": 7}
        for _ in range(50):
            with bare:
                rows = [(start, f"FDS.{n}", json.dumps(value)) for n in range(10_000)]
                bare.executemany("INSERT INTO t VALUES (?, ?, ?)", rows)
        return 500_000 / (monotonic() - start)


def _recorded_per_s(kind: str) -> float:
    with _place(kind) as (host, store):
        recording = recorder(host, store, "ODS.FRA.>")
        sent = int(host.python(_PUBLISH).line(60))
        while column(store, "SELECT last FROM recording")[0] < sent + 2 * OBJECTS:
            sleep(0.05)
        stop(recording)
        assert column(store, "SELECT count(*) FROM log WHERE kind IN ('gap', 'hole')") == [0]
        changes = "FROM log WHERE kind = 'changed'"
        assert column(store, f"SELECT count(*) {changes}") == [sent]
        return float(sent / column(store, f"SELECT max(time) - min(time) {changes}")[0])


def _beside_bare(label: str, unit: str, rates: list[tuple[float, float]]) -> None:
    rig.report(label, [ours for ours, _ in rates], unit, 0)
    rig.report("  bare SQLite, with JSON", [bare for _, bare in rates], "rows/s", 0)
    rig.report("  ratio", [ours / bare for ours, bare in rates], "times")


def record(repeats: int) -> None:
    for kind in ("SQLite", "PostgreSQL"):
        rates = [(_recorded_per_s(kind), _bare_rows_per_s()) for _ in range(repeats)]
        _beside_bare(f"recorded in {kind}, flat out", "events/s", rates)


def _fill(store: str) -> None:
    """Tracks that report once a second."""
    with closing(RecordingWriter(store, None)) as writer:
        first = [log_row("start", value={"objects": ["FRA.>"]}), log_row("synced", "FRA", ">", [])]
        writer.prepare([(0.0, *fields) for fields in first], 0.0)
        for second in range(STORED_EVENTS // OBJECTS):
            place = {"time": second, "latitude": 50.03, "longitude": 8.56, "altitude_ft": 35000}
            kind = "changed" if second else "created"
            events = [log_row(kind, "FRA", f"TRACK.{n}", dict(place)) for n in range(OBJECTS)]
            writer.prepare([(float(second), *fields) for fields in events], float(second))
            if second % 10 == 9:
                writer.commit()


def _timed(*words: str) -> tuple[float, bytes]:
    start = monotonic()
    output = subprocess.check_output([sys.executable, "-m", "odsbus", *words])
    return monotonic() - start, output


def state_at(repeats: int) -> None:
    rng = random.Random(0)
    for kind in ("SQLite", "PostgreSQL"):
        with _place(kind) as (_, store):
            _fill(store)
            times = []
            for second in rng.sample(range(STORED_EVENTS // OBJECTS), 10 * repeats):
                seconds, output = _timed("state", "FRA", "--store", store, "--at", iso(second))
                assert output.count(f" time={second} ".encode()) == OBJECTS
                times.append(seconds)
            ours = rig.report(f"state --at in {STORED_EVENTS:,} events, {kind}", times, "s")
            scan = "SELECT max(id) FROM events WHERE kind = 'changed' GROUP BY tag"
            scans = [_timed("query", "--store", store, scan)[0] for _ in range(repeats)]
            theirs = rig.report("  finding each object's last event by SQL", scans, "s")
            print(f"  ratio {ours / theirs:.2f}")
            if kind == "SQLite":
                print(f"  {Path(store).stat().st_size / STORED_EVENTS:.0f} bytes an event")


def _write_logs(folder: Path) -> None:
    """Each input is up to 5,000 places out of order."""
    rng = random.Random(0)
    inputs = [
        {"type": "boarded", "flight": f"DL{flight}", "seq": number, "passengers": 1}
        for start in range(0, INSTANCES, 1000)
        for number in range(1, INPUTS_EACH + 1)
        for flight in range(start, start + 1000)
    ]
    order = sorted(range(len(inputs)), key=lambda place: place + rng.uniform(0, 5000))
    for offset, name in enumerate("abc"):
        (folder / name).write_text(
            "".join(f"{json.dumps(inputs[at])}\n" for at in order[offset::3])
        )


def _objects(host: Any) -> int:
    """Those of clients that are connected."""
    return sum(client["objects"] for client in host.status()["clients"])


def _derived(kind: str) -> tuple[float, float, float]:
    with _place(kind) as (host, store):
        _write_logs(host.folder)
        (rules := host.folder / "rules.py").write_text(_RULES)
        engine = started(host, "derive", rules, "--store", store)
        start = monotonic()
        while _objects(host) < INSTANCES:  # It shows none until it has caught up.
            sleep(0.1)
        rate = INSTANCES * INPUTS_EACH / (monotonic() - start)
        engine.kill()
        while _objects(host):
            sleep(0.1)
        start = monotonic()
        started(host, "derive", rules, "--store", store)
        ready_s = monotonic() - start
        while _objects(host) < INSTANCES:
            sleep(0.1)
        live_s = monotonic() - start
        watch = host.connect().domain("ATL").watch(max_age=None)
        read_until(watch, odsbus.Synced, 60)
        right = odsbus.ObjectState({"boarded": INPUTS_EACH, "gate": "B12"}, False)
        assert list(watch.objects.values()) == [right] * INSTANCES
        return rate, ready_s, live_s


def derive(repeats: int) -> None:
    for kind in ("SQLite", "PostgreSQL"):
        runs = [(*_derived(kind), _bare_rows_per_s()) for _ in range(repeats)]
        _beside_bare(f"derived with {kind}", "inputs/s", [(run[0], run[3]) for run in runs])
        rig.report(f"  restart with {INSTANCES:,} instances: ready", [run[1] for run in runs], "s")
        rig.report("  and all objects live again", [run[2] for run in runs], "s")
