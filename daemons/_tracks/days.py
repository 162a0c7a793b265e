"""Gives dates to times of day."""

import calendar
from datetime import date

from odsbus.daemons._tracks.times import int_if_whole

DAY_S = 86_400
FIRST_REAL_TIME = 10**8  # In 1973. An earlier time is from a clock that was never set.
NO_DATE_NOTE = "it has no date, so time is unknown: give --date YYYY-MM-DD"


def midnight_of(day: date) -> int:
    return calendar.timegm(day.timetuple())


class DayCounter:
    """Takes each time of day to be within half a day of the one before, or of a clock."""

    def __init__(self, first_day: date | None) -> None:
        self.knows_date = first_day is not None
        self._midnight = midnight_of(first_day) if first_day else 0
        self._near: float | None = None

    def set_clock(self, time: float) -> None:
        self.knows_date, self._near = True, time

    def time_of(self, of_day_s: float) -> float:
        if self._near is not None:
            self._midnight = round((self._near - of_day_s) / DAY_S) * DAY_S
        self._near = time = self._midnight + of_day_s
        return int_if_whole(time)
