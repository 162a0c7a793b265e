"""The programs of the chaos test. Each logs JSON lines with the machine's monotonic time."""

import dataclasses
import json
import os
import random
import select
import sys
from time import monotonic

import odsbus


def log(**fields):
    os.write(1, json.dumps({"at": monotonic(), **fields}).encode() + b"\n")


def own(life, tags):
    """Logs each write before making it, so that a kill cannot hide one. Input ends the writing."""
    rng, objects, published = random.Random(life), {}, 0
    bus = odsbus.connect(f"owner{life}", timeout=None)
    while not select.select([sys.stdin], [], [], 0.01)[0]:
        tag = rng.choice(tags)
        published += 1
        bus.publish("news", published)
        if tag not in objects:
            life += 1
            log(did="write", life=life, n=0)
            objects[tag] = bus.domain("FRA").create(tag, {"life": life, "n": 0})
            continue
        attributes = objects[tag].attributes
        try:
            if tag.startswith("BRIEF") and rng.random() < 0.05:
                log(did="delete", life=attributes["life"], tag=tag)
                objects.pop(tag).delete()
            else:
                log(did="write", life=attributes["life"], n=attributes["n"] + 1)
                objects[tag].update(
                    {"n": attributes["n"] + 1, "remarks": "x" * rng.choice([1, 3000])}
                )
        except odsbus.NotOwner:  # To the run before this one, which a stopped daemon let in late.
            log(did="lose", life=attributes["life"])
            objects.pop(tag, None)
    log(did="end", objects={tag: one.attributes for tag, one in objects.items()}, last=published)
    sys.stdin.read()


def display():
    def show(event):
        log(event=type(event).__name__, fields=dataclasses.asdict(event))

    def hear(event):
        log(heard=type(event).__name__, fields=dataclasses.asdict(event))

    bus = odsbus.connect(timeout=None)
    bus.subscribe("news", callback=hear)
    bus.domain("FRA").watch(callback=show)
    sys.stdin.read()


if __name__ == "__main__":
    if sys.argv[1] == "own":
        own(int(sys.argv[2]), sys.argv[3:])
    else:
        display()
