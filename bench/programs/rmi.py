"""`rmi.py serve|measure COUNT`: one-way latency and a call's round trip, at 1,000 a second.

Both ends are on one machine, so they share a monotonic clock.
"""

import json
import statistics
import sys
from time import monotonic, sleep

import odsbus

PAUSE_S = 0.001
ROUND = 200


class Servant:
    def echo(self, *value: object) -> object:
        return value


def serve(count: int) -> None:
    """Messages are read both ways that a program can: by `get`, and by a callback."""
    delays: dict[str, list[float]] = {"get": [], "callback": []}

    def note(message: odsbus.Message) -> None:
        delays[message.subject].append(monotonic() - message.value[1])

    with odsbus.connect() as bus, odsbus.connect() as reader:
        bus.serve("servant", Servant())
        bus.subscribe("callback", callback=note)
        messages = reader.subscribe("get")
        print("ready")
        for _ in range(count):
            note(messages.get())
        sys.stdin.readline()
        print(json.dumps({way: statistics.median(times) for way, times in delays.items()}))


def measure(count: int) -> None:
    trips = []
    with odsbus.connect() as bus:
        for _ in range(count // ROUND):
            for subject in ["get"] * ROUND + ["callback"] * ROUND:
                sleep(PAUSE_S)
                bus.publish(subject, ["DLH224", monotonic(), 35000])
            for _ in range(ROUND):
                sleep(PAUSE_S)
                start = monotonic()
                bus.invoke("servant", "echo", "DLH224", start, 35000)
                trips.append(monotonic() - start)
    print(statistics.median(trips))


if __name__ == "__main__":
    {"serve": serve, "measure": measure}[sys.argv[1]](int(sys.argv[2]))
