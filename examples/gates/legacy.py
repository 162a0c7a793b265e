"""Three legacy nodes, whose transactions reach their logs shuffled, doubled or not at all."""

import itertools
import json
import random
import time
from collections import OrderedDict
from pathlib import Path
from typing import Any

import odsbus

LOGS = Path(__file__).with_name("logs")
GATES = ["A1", "A2", "A3", "B1", "B2", "B3"]
LOST, DOUBLED = 0.02, 0.05

Transaction = dict[str, Any]


def life_of(flight: str, departs: float, rng: random.Random) -> list[Transaction]:
    """In their true order. Those of the baggage system have the type `bags`."""
    groups, gates = (
        [rng.randint(10, 40) for _ in range(4)],
        rng.sample(GATES, rng.choice([1, 1, 2])),
    )
    steps: list[Transaction] = [
        {"type": "scheduled", "to": rng.choice(["BOS", "DEN", "MIA", "SEA"]), "departs": departs},
        {"type": "gate", "gate": gates[0]},
        *({"type": "checked_in", "passengers": count} for count in groups),
        *({"type": "gate", "gate": gate} for gate in gates[1:]),
        *({"type": "boarded", "passengers": count} for count in groups),
        {"type": "closed"},
        {"type": "departed"},
    ]
    life = [step | {"flight": flight, "seq": number} for number, step in enumerate(steps, 1)]
    for number in (1, 2):
        load = {"type": "bags", "bags": rng.randint(20, 60), "last": number == 2}
        life.insert(-5 + 2 * number, load | {"flight": flight, "seq": number})
    return life


def write(transaction: Transaction, rng: random.Random) -> None:
    with (LOGS / f"node-{rng.choice('abc')}.jsonl").open("a") as log:
        log.write(json.dumps(transaction) + "\n")


def publish_bags(bus: odsbus.Bus, transaction: Transaction) -> None:
    """The engine registers as a listener at its first start. Until then nothing can be kept."""
    for attempt in itertools.count():
        try:
            bus.publish("BAGS.loaded", transaction, certified=True)
            return
        except odsbus.NoListener:
            if attempt == 0:
                print("waiting for the first start of `odsbus derive`", flush=True)
            time.sleep(1)


def main() -> None:
    rng, started = random.Random(), int(time.time())
    LOGS.mkdir(exist_ok=True)
    history = OrderedDict[tuple[str, int], Transaction]()
    numbers = itertools.count(started * 10 % 1_000_000)
    lives: list[list[Transaction]] = []
    delayed: list[Transaction] = []
    with odsbus.connect("legacy") as bus, bus.subscribe("LEGACY.resend") as requests:
        print("ready", flush=True)
        while True:
            if len(lives) < 8:
                lives.append(life_of(f"DL{next(numbers)}", time.time() + 60, rng))
            life = rng.choice(lives)
            transaction = life.pop(0)
            if not life:
                lives.remove(life)
            if transaction["type"] == "bags":
                publish_bags(bus, transaction)
            else:
                history[transaction["flight"], transaction["seq"]] = transaction
                if not life or rng.random() > LOST:  # Nothing would show that the last is missing.
                    delayed += [transaction] * (2 if rng.random() < DOUBLED else 1)
            while len(history) > 10_000:
                history.popitem(last=False)
            while len(delayed) > 2:
                write(delayed.pop(rng.randrange(len(delayed))), rng)
            try:
                request = requests.get(0.25)
            except odsbus.Timeout:
                continue
            if isinstance(request, odsbus.Message):
                flight, first, last = (request.value[key] for key in ("flight", "first", "last"))
                for key in [(flight, number) for number in range(first, last + 1)]:
                    if key in history:
                        write(history[key], rng)


if __name__ == "__main__":
    main()
