"""A backend: it owns a flight and moves it on, until Ctrl-C. Start `odsbus daemon` first."""

import contextlib
import itertools
import time

import odsbus

with contextlib.suppress(KeyboardInterrupt), odsbus.connect(timeout=5) as bus:
    # When this program ends or dies, every display shows the flight as stale.
    flight = bus.domain("FRA").create("FDS.LH224", {"phase": "start-up", "CTD": "12:30"})
    for minute in itertools.cycle(range(31, 60)):
        time.sleep(1)
        flight.update({"phase": "de-icing", "CTD": f"12:{minute}"})  # Displays see both at once.
