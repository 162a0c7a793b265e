"""`certified.py publish|listen SECONDS SIZE`: flat out, with SIZE messages to a transaction."""

import itertools
import sys
from time import monotonic

import odsbus


def publish(seconds: float, size: int) -> None:
    """Prints the rate from the first message until the last acknowledgement is on disk."""
    with odsbus.connect("publisher") as bus:
        start, count = monotonic(), 0
        while monotonic() - start < seconds:
            with bus.transaction() as transaction:
                for number in range(count, count + size):
                    subject = f"bench.flight.F{number % 1000:03}"
                    transaction.publish(subject, ["DLH224", number, 35000], id=str(number))
            count += size
        assert bus.drain() == 0
        print(count / (monotonic() - start))


def listen(*_: object) -> None:
    with odsbus.connect() as bus:
        messages = bus.subscribe("bench.>", durable="listener")
        print("ready")
        for number in itertools.count():
            message = messages.get()
            assert isinstance(message, odsbus.Message)
            assert message.value[1] == number, f"message {number} was lost"
            message.ack()


if __name__ == "__main__":
    {"publish": publish, "listen": listen}[sys.argv[1]](float(sys.argv[2]), int(sys.argv[3]))
