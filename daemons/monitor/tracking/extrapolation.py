"""Extrapolates the tracks into the future, for predictions."""

from dataclasses import replace

import numpy as np

from odsbus.daemons.monitor.language.database import RuleDatabase
from odsbus.daemons.monitor.language.options import METHODS, RuleError, ViewOptions
from odsbus.daemons.monitor.language.prediction_methods import RATES, method_query
from odsbus.daemons.monitor.sphere import KM_S_PER_KT, Array, moved
from odsbus.daemons.monitor.tracking.batch import CycleBatch

_DEFAULTS = {"position": "linear", "altitude_ft": "linear"}
_MAX_TURN_DEG_S = 6  # Twice the standard rate. More is noise.


def extrapolated(
    batch: CycleBatch, ahead_s: float, options: ViewOptions, database: RuleDatabase
) -> CycleBatch:
    """Moves each track from the time of its last position to `ahead_s` after its cycle."""
    methods, old = _DEFAULTS | dict(options.methods), batch.fields
    if methods["position"] == "rotational":
        methods.setdefault("track_deg", "linear")
    new = old | {"time": batch.times[batch.cycle_of] + ahead_s}
    seconds = new["time"] - old["time"]
    new["latitude"], new["longitude"] = position(old, seconds, methods["position"])
    for name, method in methods.items():
        if method not in METHODS:
            database.register("tracks", batch.tracks.table)
            values = database.table(method_query(method, ahead_s), 10).column(0).to_numpy()
            if len(values) != len(seconds):
                raise RuleError(f"the method for {name} does not give one value for each track")
            new[name] = np.where(np.isfinite(values), values, old[name])
        elif method == "linear" and name in RATES:
            rate, factor = RATES[name]
            new[name] = old[name] + np.nan_to_num(old[rate]) * factor * seconds
    new["groundspeed_kt"] = np.maximum(new["groundspeed_kt"], 0)
    new["track_deg"] = new["track_deg"] % 360
    cycles = [one._replace(now=one.now + ahead_s) for one in batch.cycles]
    return replace(batch, cycles=cycles, fields=new, ahead_s=ahead_s)


def position(fields: dict[str, Array], seconds: Array | float, method: str) -> tuple[Array, Array]:
    place, track = (fields["latitude"], fields["longitude"]), fields["track_deg"]
    if method == "last":
        return place
    distance = np.nan_to_num(fields["groundspeed_kt"] * KM_S_PER_KT * seconds) * np.isfinite(track)
    if method == "rotational":  # The chord of the arc.
        turn = np.nan_to_num(fields["turn_deg_s"]).clip(-_MAX_TURN_DEG_S, _MAX_TURN_DEG_S) * seconds
        track, distance = track + turn / 2, distance * np.sinc(turn / 360)
    return moved(*place, np.nan_to_num(track), distance)
