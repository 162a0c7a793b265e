"""How far a daemon's counters have moved."""

import odsbus


class Counters:
    def __init__(self, bus: odsbus.Bus) -> None:
        self._bus = bus
        self._before = bus.status()
        self.host: str = self._before["host"]

    def rise(self, *names: str) -> list[int | None]:
        """Since this was made. None if the daemon has restarted, and so counts anew."""
        before, now = self._before, self._bus.status()
        if now["run"] != before["run"]:
            return [None] * len(names)
        return [now["counters"][name] - before["counters"][name] for name in names]
