"""The workflow: it sets the landing system for the weather, and plans de-icing."""

import contextlib
import time
from functools import partial

from models import Flight, Weather

import odsbus


def set_ils(bus: odsbus.Bus, event: odsbus.Message[Weather] | odsbus.Gap) -> None:
    """The event and the call are certified, so neither is lost while a program is away. The call
    has the event's id, so an event that comes again after a crash does not act twice."""
    if isinstance(event, odsbus.Message):
        category = "CAT III" if event.value.visibility_m < 550 else "CAT I"
        bus.invoke_oneway("ILS.25C", "set_category", category, certified=True, id=event.id)
        bus.publish("LOG.workflow", f"{event.value.sky}: ILS to {category}")
    event.ack()


def needs_deicing(flight: Flight, is_freezing: bool) -> bool:
    is_at_stand = flight.controller in ("planning", "startup")
    return flight.deicing == "requested" or (flight.deicing is None and is_freezing and is_at_stand)


def main() -> None:
    with odsbus.connect("workflow", timeout=None) as bus:
        bus.certify("ILS.25C", ["ils"])
        bus.subscribe(
            "WF.weather", durable="workflow", model=Weather, callback=partial(set_ils, bus)
        )
        fra = bus.domain("FRA")  # With a callback, a watch keeps its objects up to date by itself.
        weather = fra.watch("WX.EDDF", model=Weather, callback=lambda _: None)
        flights = fra.watch("FDS.*", model=Flight, callback=lambda _: None)
        print("ready", flush=True)
        while True:
            time.sleep(0.5)
            stations = [one.model for one in weather.objects.values() if not one.stale]
            is_freezing = any(one.temperature_c <= 0 for one in stations)
            for tag, flight in flights.objects.items():
                if not flight.stale and needs_deicing(flight.model, is_freezing):
                    minutes = 20 if flight.model.wake == "H" else 12
                    with contextlib.suppress(odsbus.Error):  # The next round tries again.
                        fra.edit(tag, {"deicing": minutes}, if_revision=flight.revision)
                        bus.publish("LOG.workflow", f"{minutes} minutes to de-ice {tag}")


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
