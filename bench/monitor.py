"""The monitor's cycle with all shipped rules on, and the errors of its extrapolation and rules."""

import json
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from time import perf_counter

import numpy as np
import rasterio

from odsbus.daemons._tracks.files import read_track_file
from odsbus.daemons._tracks.report import TrackReport
from odsbus.daemons.monitor.airspace.tables import AirspaceFiles
from odsbus.daemons.monitor.settings import Monitor, MonitorSettings
from odsbus.daemons.monitor.sphere import KM_S_PER_KT, bearings, distances_km, moved
from odsbus.daemons.monitor.tracking.aircraft import FIELDS, Aircraft
from odsbus.daemons.monitor.tracking.extrapolation import position
from odsbus.daemons.monitor.tracking.tracker import Tracker
from tests import needs
from tests.monitor import conflicts
from tests.monitor.helpers import airport_files, raised_on, square

START = 1_700_000_000
FLIGHT_S = 3600
CRUISE_KT, SLOW_KT, CLIMB_FPM = 430, 160, 2200
RUNWAY_KM = 3


class Sky:
    """Flights of an hour from runway to runway, as dense as 2,000 over Germany.

    A new aircraft replaces each that has landed. One in twenty is off its route, and one late.
    """

    def __init__(self, count: int, hours: float, folder: Path) -> None:
        rng, self.count, scale = np.random.default_rng(1), count, (count / 2000) ** 0.5
        self.box = 10 - 4.5 * scale, 50 - 3.5 * scale, 10 + 4.5 * scale, 50 + 3.5 * scale
        west, south, east, north = self.box
        # A slot flies between two airports of its own kind, on a line that 19 others share.
        lines = count // 20
        self.origin = np.repeat(
            [rng.uniform(south, north, lines), rng.uniform(west, east, lines)], 20, 1
        )
        goal = np.repeat([rng.uniform(south, north, lines), rng.uniform(west, east, lines)], 20, 1)
        self.track, self.feet = bearings(*self.origin, *goal), 1000 * rng.integers(24, 40, count)
        self.offset = np.arange(count) % 20 * FLIGHT_S // 20 + np.repeat(
            rng.integers(0, 180, lines), 20
        )
        seconds = np.arange(FLIGHT_S + 1)
        self.knots = np.interp(
            seconds,
            [0, 20, 40, 600, 2600, 3300, 3560, 3600],
            [20, 20, SLOW_KT, CRUISE_KT, CRUISE_KT, SLOW_KT, SLOW_KT, 20],
        )
        self.km = np.cumsum(self.knots * KM_S_PER_KT)
        self.files = self._write(folder, rng, hours)

    def reports(self, now: int) -> list[TrackReport]:
        round_, second = np.divmod(now - START + self.offset, FLIGHT_S)
        latitude, longitude = moved(*self.origin, self.track, self.km[second])
        track = bearings(latitude, longitude, *moved(*self.origin, self.track, self.km[second] + 1))
        feet = self._feet(second)
        rate = (self._feet(np.minimum(second + 1, FLIGHT_S)) - feet) * 60
        names = [f"{one:06x}" for one in (round_ * self.count + np.arange(self.count)).tolist()]
        columns = (
            one.tolist()
            for one in (latitude, longitude, feet, self.knots[second], track, rate, feet == 0)
        )
        return [
            TrackReport(name, now, name, *rest) for name, *rest in zip(names, *columns, strict=True)
        ]

    def _feet(self, second: np.ndarray) -> np.ndarray:
        glide = 172 * (self.km[3560] - self.km[second])
        return np.maximum(
            0, np.minimum(self.feet, np.minimum((second - 40) * CLIMB_FPM / 60, glide))
        )

    def _write(self, folder: Path, rng: np.random.Generator, hours: float) -> AirspaceFiles:
        def along(km: float) -> list[list[float]]:
            return np.transpose(moved(*self.origin, self.track, km)).tolist()

        airports = ["ident,latitude_deg,longitude_deg,elevation_ft"]
        runways = [
            "airport_ident,le_ident,le_latitude_deg,le_longitude_deg,he_ident,he_latitude_deg,he_longitude_deg"
        ]
        for kind, km in ("D", 0), ("A", self.km[3560]):
            for line, (one, other) in enumerate(
                zip(along(km)[::20], along(km + RUNWAY_KM)[::20], strict=True)
            ):
                airports.append(f"{kind}{line},{one[0]},{one[1]},0")
                runways.append(f"{kind}{line},1,{one[0]},{one[1]},2,{other[0]},{other[1]}")
        points, plans = [along(km) for km in np.linspace(0, self.km[-1], 8)], []
        for round_ in range(int(hours) + 3):
            for slot in range(self.count):
                start = int(START - self.offset[slot] + round_ * FLIGHT_S) - 1800 * (slot % 20 == 1)
                route = [
                    {"latitude": one[slot][0] + 0.3 * (slot % 20 == 0), "longitude": one[slot][1]}
                    for one in points
                ]
                plan = {
                    "callsign": f"{round_ * self.count + slot:06x}",
                    "destination": f"A{slot // 20}",
                    "route": route,
                }
                plans.append(plan | {"departure_time": start, "arrival_time": start + FLIGHT_S})
        west, south, east, north = self.box
        corners = rng.uniform((west, south), (east, north), (self.count // 20, 2)).tolist()
        zones = [
            square(f"Z{n}", x, y, x + 0.3, y + 0.2, ceiling_ft=20_000)
            for n, (x, y) in enumerate(corners)
        ]
        texts = {
            "airports": "\n".join(airports),
            "runways": "\n".join(runways),
            "zones": json.dumps(zones),
            "plans": json.dumps(plans),
        }
        for name, text in texts.items():
            (folder / name).write_text(text)
        (folder / "rain").mkdir()
        transform = rasterio.Affine((east - west) / 90, 0, west, 0, (south - north) / 90, north)
        for moment in range(START - 600, START + int(hours * 3600) + 1200, 600):
            path = folder / "rain" / f"{np.datetime64(moment, 's')}.tif"
            with rasterio.open(
                path, "w", "GTiff", 90, 90, 1, "EPSG:4326", transform, "float32"
            ) as tiff:
                tiff.write(rng.exponential(2.5, (90, 90)).astype("float32"), 1)
        return AirspaceFiles(
            folder / "airports",
            folder / "runways",
            (folder / "zones",),
            (folder / "plans",),
            (folder / "rain",),
        )


class Run:
    """A cycle at a time, as when live."""

    def __init__(self, count: int, hours: float) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._sky, self._tracker = Sky(count, hours, Path(self._folder.name)), Tracker()
        self.monitor = Monitor(MonitorSettings(self._sky.files))
        assert not self.monitor.faults() + self.monitor.notes()
        self.shares_ms: dict[str, list[float]] = defaultdict(list)
        self._now = START

    def step(self) -> float:
        """The milliseconds from a cycle's reports to its alerts."""
        reports, began = self._sky.reports(self._now), perf_counter()
        for report in reports:
            self._tracker.take(report)
        cut = self._tracker.end_cycle(self._now)
        self.shares_ms["(reports)"].append(1000 * (perf_counter() - began))
        outcomes = self.monitor.engine.evaluate([cut]).outcomes
        spent, self._now = perf_counter() - began, self._now + 4
        for name, outcome in outcomes.items():
            assert not outcome.unanswered, outcome.unanswered
            self.shares_ms[name].append(1000 * outcome.seconds)
        return 1000 * spent

    def close(self) -> None:
        self.monitor.close()
        self._folder.cleanup()


def _report(label: str, times: Sequence[float]) -> float:
    median, worst = statistics.median(times), statistics.quantiles(times, n=100)[-1]
    print(f"  {label:40} {median:6.1f} ms, p99 {worst:6.1f}", flush=True)
    return median


def cycle(repeats: int) -> None:
    for count in (2000, 20_000) * repeats:
        with closing(Run(count, 0.2)) as run:
            _report(f"{count:,} aircraft", [run.step() for _ in range(150)])
            shares = sorted((statistics.median(ms), name) for name, ms in run.shares_ms.items())
            print("    ms:", ", ".join(f"{name} {ms:.1f}" for ms, name in shares[:-9:-1]))
            rules = run.monitor.engine.rules.items()
            print(
                "    alerts:",
                ", ".join(f"{name} {len(one.alert_set.raised)}" for name, one in rules),
            )


def long_run(_repeats: int) -> None:
    """The tenth hour takes turns with another's first, so that the machine's moods cancel out."""
    with closing(Run(2000, 10)) as old, closing(Run(2000, 10)) as new:
        for hour in range(1, 10):
            _report(f"2,000 aircraft, hour {hour}", [old.step() for _ in range(900)])
        tenth, first = zip(*((old.step(), new.step()) for _ in range(900)), strict=True)
        print(f"  ratio {_report('hour 10', tenth) / _report('a new hour 1', first):.2f}")


def extrapolation(_repeats: int) -> None:
    """Against the reports themselves, where one comes just that much later."""
    spans = (10, 20, 30, 40, 50)
    for name in ("switzerland.json.gz", "belevingsvlucht.json.gz", "opensky_japan_korea.csv.gz"):
        everyone: dict[str, Aircraft] = defaultdict(Aircraft)
        states = {}
        for report in read_track_file(needs.data_file(f"tracks/{name}")).reports:
            aircraft = everyone[report.icao24]
            if aircraft.take(report) and aircraft.time == report.time:  # Not a repeated position.
                states[report.icao24, report.time] = aircraft.state
        errors = defaultdict(list)
        for span in spans:
            pairs = [
                (state, states[key])
                for (one, time), state in states.items()
                if (key := (one, time + span)) in states
            ]
            before, after = (
                dict(
                    zip(
                        FIELDS,
                        np.frombuffer(b"".join(side)).reshape(-1, len(FIELDS)).T,
                        strict=True,
                    )
                )
                for side in zip(*pairs, strict=True)
            )
            for method in ("last", "linear", "rotational"):
                errors[method].append(
                    distances_km(
                        *position(before, span, method), after["latitude"], after["longitude"]
                    ).mean()
                )
        print(f"  {name}: {len(states):,} positions; mean km at {spans} s")
        for method, means in errors.items():
            print(f"    {method:12}", *(f"{one:6.2f}" for one in means))


def accuracy(_repeats: int) -> None:
    """The conflict rules on recorded traffic, as it is and with conflicts injected; landings."""
    for name, count in (
        ("switzerland.json.gz", 200),
        ("opensky_japan_korea.csv.gz", 40),
        ("sbs/adsb202201082242.csv.gz", 0),
        ("egll-positions-rt.csv.gz", 0),
    ):
        reports = read_track_file(needs.data_file(f"tracks/{name}")).reports
        print(f"  {name}")
        _score(reports, {})
        if count:
            intruders, kinds = conflicts.injected(reports, count, seed=2)
            print(f"  {name}, with {count} conflicts injected")
            _score(sorted(reports + intruders, key=lambda one: one.time), kinds)
    for name in (
        *("egll-positions-rt.csv.gz", "zurich_airport.json.gz", "belevingsvlucht.json.gz"),
        *("noisy_landing.json.gz", "noisy_takeoff.json.gz"),
    ):
        reports = read_track_file(needs.data_file(f"tracks/{name}")).reports
        rules = "landing", "takeoff", "go_around", "runway_incursion"
        found = raised_on(reports, rules, airport_files())
        print(f"  {name}: {len({one.icao24 for one in reports})} aircraft")
        for rule, alerts in found.items():
            print(f"    {rule}: {len(alerts)}, of {len({one['aircraft'][0] for one in alerts})}")


def _score(reports: list[TrackReport], kinds: dict[tuple[str, ...], str]) -> None:
    """Each list of figures is the least, the 10th, 50th and 90th percentile, and the most."""
    rules, losses = ("encounter", "separation_loss"), conflicts.losses(reports)
    found = raised_on(reports, (*rules, "critical_landing"), airport_files())
    print(f"    {len(losses)} losses; {len(found['critical_landing'])} critical landings")
    for rule in rules:
        matches = [conflicts.alerts_for(loss, found[rule]) for loss in losses]
        true = len({id(one) for alerts in matches for one in alerts})
        print(f"    {rule}: {len(found[rule])} alerts, {true} true")
        for kind in ("level", "changing", "other", "other, below 5,000 ft"):
            mine = [
                (loss, alerts)
                for loss, alerts in zip(losses, matches, strict=True)
                if kind
                == kinds.get(
                    tuple(loss.aircraft),
                    "other" + ", below 5,000 ft" * bool(loss.altitude_ft < 5000),
                )
            ]
            if not (hits := [(loss, alerts) for loss, alerts in mine if alerts]):
                if mine:
                    print(f"      {kind}: 0 of {len(mine)}")
                continue
            if rule == "encounter":
                label = "warning, s"
                values = [loss.start - min(one["raised"] for one in mine) for loss, mine in hits]
            else:
                label = "error of the closest approach, m"
                values = [
                    1000 * abs(loss.closest_km - min(one["distance_km"] for one in mine))
                    for loss, mine in hits
                ]
            figures = np.percentile(values, (0, 10, 50, 90, 100)).astype(int)
            print(f"      {kind}: {len(hits)} of {len(mine)}; {label}: {figures}")
