"""Owners' batches, removals and writes to stale tracks, as the monitor's cycles see them."""

import struct
import time
from contextlib import closing
from math import inf, isnan
from types import SimpleNamespace

import pytest

import odsbus
from odsbus.daemons.monitor import live
from odsbus.daemons.monitor.offline import OfflineRun
from odsbus.daemons.monitor.settings import Monitor, MonitorSettings
from odsbus.daemons.monitor.tracking.aircraft import FIELDS
from tests.monitor.helpers import T0
from tests.processes import PATIENCE_S, read_until, wait_until
from tests.store.helpers import await_rows, recorder, stop


def report(after_s, feet):
    place = {"latitude": 50, "longitude": after_s / 1000}
    return {"time": T0 + after_s, "callsign": "X", "altitude_ft": feet, **place}


def altitudes(cycle):
    states = struct.iter_unpack(f"{len(FIELDS)}d", cycle.states)
    feet = [state[FIELDS.index("altitude_ft")] for state in states]
    return dict(zip(cycle.aircraft, feet, strict=True))


class Rig:
    """A monitor with the tracks a and b. The test has it read, and gets its cycles."""

    def __init__(self, monitor, bus):
        self.fra = bus.domain("FRA")
        self.a, self.b = (self.fra.create(f"TRACK.{name}", report(1, 1000)) for name in "ab")
        self.monitor = live.LiveMonitor(monitor, bus, self.fra)
        for event in read_until(self.monitor._watch, odsbus.Synced):
            self.monitor._take(event)
        self.cycles = self.monitor._scheduler._waiting

    def read(self, count):
        for _ in range(count):
            self.monitor._take(self.monitor._watch.get(PATIENCE_S))

    def end_cycle(self):
        self.monitor._scheduler.end_cycle()
        return self.cycles[-1]


@pytest.fixture
def rig(host):
    with closing(Monitor(MonitorSettings())) as monitor:
        yield Rig(monitor, host.connect())


def test_no_cycle_ends_within_a_batch(rig, monkeypatch):
    with rig.fra.batch() as batch:
        batch.update(rig.a, report(3, 1100))
        batch.update(rig.b, report(5, 1100))  # It is for the next cycle.
    take, clock = rig.monitor._take, SimpleNamespace(monotonic=lambda: 0, time=time.time)
    monkeypatch.setattr(live, "time", clock)

    def take_slowly(event):
        clock.monotonic = lambda: 1000
        take(event)

    rig.monitor._take = take_slowly
    wait_until(rig.monitor._watch._inbox.has_input)
    rig.monitor._read()
    rig.end_cycle()
    assert list(map(altitudes, rig.cycles)) == [{"a": 1000, "b": 1000}, {"a": 1100, "b": 1100}]


def test_a_removed_attribute_is_forgotten_and_a_stale_track_stays_stale(rig):
    rig.a.update(remove=["altitude_ft", "callsign"])
    rig.b.update(report(2, None))
    rig.read(2)
    cycle = rig.end_cycle()
    assert isnan(altitudes(cycle)["a"]) and altitudes(cycle)["b"] == 1000
    assert (cycle.callsigns, cycle.without_altitude) == ([None, "X"], {"a"})

    rig.a.update(remove=["latitude"])
    rig.b.update(report(5, 1200), stale=True)
    rig.read(3)
    assert rig.end_cycle().stale == {"a", "b"}
    rig.a.update(report(9, 1300))
    rig.b.update(report(9, 1300), stale=True)
    rig.read(2)
    assert altitudes(rig.end_cycle()) == {"a": 1300}


def test_a_recording_gives_whole_batches_and_removals_too(host, tmp_path):
    bus, store = host.connect(), str(tmp_path / "store.db")
    a, b = (bus.domain("FRA").create(f"TRACK.{name}", report(1, 1000)) for name in "ab")
    elsewhere, recording = bus.domain("ZRH").create("X"), recorder(host, store, "ODS.>")
    await_rows(store, "kind = 'synced'")
    with bus.domain("FRA").batch() as batch:
        batch.update(a, report(3, 1100))
        batch.update(b, report(5, 1100))
        batch.update(elsewhere, {"n": 1})
    await_rows(store, "kind = 'changed'", 3)
    with bus.domain("FRA").batch() as batch:
        batch.update(a, report(9, 1200))
        batch.update(b, remove=["altitude_ft"])
    await_rows(store, "kind = 'changed'", 5)
    stop(recording)
    with closing(Monitor(MonitorSettings())) as monitor:
        run, results = OfflineRun(monitor, 0, inf, False), []
        run._scheduler._handle = results.append
        run.of_store(store, "FRA")
    *before, last = [altitudes(cycle) for result in results for cycle in result.cycles]
    assert before == [{"a": 1000, "b": 1000}, {"a": 1100, "b": 1100}]
    assert last["a"] == 1200 and isnan(last["b"])
