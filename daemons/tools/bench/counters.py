"""Measures the increase of a daemon's counters during a benchmark."""

import odsbus


class CounterBaseline:
    """The daemon's counters at the time that this object was made."""

    def __init__(self, bus: odsbus.Bus) -> None:
        self._bus = bus
        self._before = bus.status()
        self.host: str = self._before["host"]

    def increase(self, *names: str) -> list[int | None]:
        """None for each counter if the daemon has restarted, which resets them."""
        before, now = self._before, self._bus.status()
        if now["run"] != before["run"]:
            return [None] * len(names)
        return [now["counters"][name] - before["counters"][name] for name in names]
