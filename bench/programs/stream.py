"""One end of a flat-out stream: `stream.py SYSTEM publish|subscribe SECONDS ADDRESS`.

Each message has one of 1,000 subjects and a value of a string and two integers, which is encoded
and decoded. The subscriber checks that none is lost, and counts after a second's warm-up.
"""

import itertools
import json
import sys
from collections.abc import Callable
from time import monotonic
from typing import Any

SUBJECTS = [f"bench.flight.F{number:03}" for number in range(1000)]
WARM_UP_S = 1.0

Send = Callable[[str, Any], None]
Receive = Callable[[], tuple[str, Any]]


def odsbus_sender(_: str) -> Send:
    import odsbus

    return odsbus.connect().publish


def odsbus_receiver(_: str) -> Receive:
    import odsbus

    get = odsbus.connect().subscribe("bench.>").get

    def receive() -> tuple[str, Any]:
        message = get()
        return message.subject, message.value  # A gap has neither, and so ends the run.

    return receive


def pyzmq_sender(address: str) -> Send:
    """One frame a message, which is quicker than two, and blocking in place of dropping."""
    import msgpack
    import zmq

    socket = zmq.Context().socket(zmq.XPUB)
    socket.setsockopt(zmq.XPUB_NODROP, 1)
    socket.setsockopt(zmq.SNDHWM, 100_000)
    socket.bind(f"tcp://{address}:7600")
    socket.recv()  # The subscription.
    send, pack = socket.send, msgpack.Packer().pack
    return lambda subject, value: send(subject.encode() + b" " + pack(value))


def pyzmq_receiver(address: str) -> Receive:
    import msgpack
    import zmq

    socket = zmq.Context().socket(zmq.SUB)
    socket.setsockopt(zmq.RCVHWM, 100_000)
    socket.subscribe("bench.")
    socket.connect(f"tcp://{address}:7600")
    recv, unpack = socket.recv, msgpack.unpackb

    def receive() -> tuple[str, Any]:
        subject, _, packed = recv().partition(b" ")
        return subject.decode(), unpack(packed)

    return receive


def publish(send: Send, seconds: float) -> None:
    numbers, end = itertools.count(), monotonic() + WARM_UP_S + seconds + 0.5
    while monotonic() < end:
        for subject in SUBJECTS:
            send(subject, ["DLH224", next(numbers), 35000])
    send(SUBJECTS[0], ["end", next(numbers), 0])
    sys.stdin.read()


def subscribe(receive: Receive, seconds: float) -> None:
    print("ready")
    samples = []  # The time at every thousandth message.
    for number in itertools.count():
        _, value = receive()
        assert value[1] == number, f"message {number} was lost"
        if number % 1000 == 0:
            samples.append(monotonic())
            if value[0] == "end":
                break
    counted = [at for at in samples if 0 <= at - samples[0] - WARM_UP_S <= seconds + 0.1]
    rate = 1000 * (len(counted) - 1) / (counted[-1] - counted[0])
    print(json.dumps({"rate": rate, "messages": number + 1}))


if __name__ == "__main__":
    system, role, duration, where = sys.argv[1:]
    if role == "publish":
        publish(globals()[f"{system}_sender"](where), float(duration))
    else:
        subscribe(globals()[f"{system}_receiver"](where), float(duration))
