"""The airfield's equipment: the weather station, WX.*, and the landing system, ILS.25C."""

import contextlib
import random
import time

from models import Weather

import odsbus

CLEAR, FREEZING_FOG = Weather("clear", 9999, 8, 1016), Weather("freezing fog", 300, -3, 1024)


class Field:
    def __init__(self, bus: odsbus.Bus) -> None:
        self._bus = bus
        self.weather = bus.domain("FRA").create("WX.EDDF", CLEAR)
        self.ils = bus.domain("FRA").create("ILS.25C", {"category": "CAT I"})

    def set_fog(self, is_foggy: bool) -> None:
        self.weather.update(FREEZING_FOG if is_foggy else CLEAR)
        self._bus.publish("WF.weather", self.weather.attributes, certified=True)

    def set_category(self, category: str) -> None:
        self.ils.set("category", category)


def main() -> None:
    with odsbus.connect("field", timeout=None) as bus:
        bus.certify("WF.>", ["workflow"])  # Its events are kept, also before its first start.
        field = Field(bus)
        field.set_fog(False)
        bus.serve(["TOWER.weather", "ILS.25C"], field, durable="ils")
        # If the loop below hangs, the wind turns stale although this program is still connected.
        wind = bus.domain("FRA").create("WX.wind", {"deg": 240, "kt": 11}, expect_every=10)
        print("ready", flush=True)
        while True:
            time.sleep(2)
            if field.weather.attributes["temperature_c"] <= 0:
                wind.mark_stale("iced")
            else:
                wind.update({"deg": random.choice((230, 240, 250)), "kt": random.randint(9, 13)})


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
