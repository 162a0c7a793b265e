"""A backend: it owns a flight and moves it on. Start `odsbus daemon` and display.py first."""

import time

import odsbus

with odsbus.connect() as bus:
    # If this program dies, every display shows the flight as stale.
    flight = bus.domain("FRA").create("FDS.LH224", {"phase": "start-up", "CTD": "12:30"})
    time.sleep(0.5)
    flight.set("phase", "taxi")
    time.sleep(0.5)
    flight.update({"phase": "take-off", "CTD": "12:44"})  # Displays see both at once.
    time.sleep(0.5)
    flight.delete()
    bus.flush(timeout=5)
