"""`display.py COUNT`: for each line of input, prints when all objects are live in that round."""

import sys
from time import monotonic

import odsbus

count = int(sys.argv[1])
with odsbus.connect() as bus:
    print("connected")
    watch = None
    for line in sys.stdin:
        watch = watch or bus.domain("BENCH").watch()
        wanted, right = int(line), set()
        for event in watch:
            if isinstance(event, odsbus.Created | odsbus.Live | odsbus.Changed):
                if event.attributes["round"] == wanted and not getattr(event, "stale", False):
                    right.add(event.tag)
            elif isinstance(event, odsbus.Stale | odsbus.Deleted):
                right.discard(event.tag)
            if len(right) == count and watch.synced:
                break
        print(monotonic())
