"""The methods by which a prediction can extrapolate each column, and their validation."""

from odsbus.daemons.monitor.language.database import RuleDatabase
from odsbus.daemons.monitor.language.options import METHODS, RuleError, ViewOptions

RATES = {
    "altitude_ft": ("vertical_rate_fpm", 1 / 60),
    "groundspeed_kt": ("acceleration_kt_s", 1),
    "track_deg": ("turn_deg_s", 1),
}


def check_methods(database: RuleDatabase, options: ViewOptions) -> None:
    for name, method in options.methods:
        if method not in METHODS:
            try:
                if database.tables_of(sql := method_query(method, 1)) != {"tracks"}:
                    raise RuleError("it can use only the columns of tracks, and ahead_s")
                database.rows(sql)
            except RuleError as error:
                raise RuleError(f"the method for {name}: {error}") from None
        elif name in ("latitude", "longitude"):
            raise RuleError(f"write position = {method}: {name} takes only an expression")
        elif name != "position" and method != "last" and (name not in RATES or method != "linear"):
            raise RuleError(f"there is no {method} method for {name}")


def method_query(expression: str, ahead_s: float) -> str:
    return (
        f"SELECT ({expression}\n)::DOUBLE FROM (SELECT *, age_s + {ahead_s} AS ahead_s FROM tracks)"
    )
