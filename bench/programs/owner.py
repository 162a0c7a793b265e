"""`owner.py COUNT TEXT_BYTES`: owns objects of ten attributes. Each line of input sets `round`."""

import base64
import random
import sys
from time import monotonic

import odsbus

count, text_bytes = map(int, sys.argv[1:])
rng = random.Random(0)
with odsbus.connect() as bus:
    domain, started_at = bus.domain("BENCH"), monotonic()
    objects = [
        domain.create(
            f"FDS.F{number}",
            {
                "round": 0,
                "callsign": f"DLH{number}",
                "stand": f"A{rng.randrange(70)}",
                "runway": rng.choice(["25C", "18", "07L"]),
                "latitude": rng.uniform(45, 55),
                "longitude": rng.uniform(5, 15),
                "altitude_ft": rng.randrange(40_000),
                "groundspeed_kt": rng.uniform(0, 500),
                "on_ground": False,
                # Random text, which compression can shrink by no more than a quarter.
                "remarks": base64.b64encode(rng.randbytes(text_bytes * 3 // 4)).decode(),
            },
        )
        for number in range(count)
    ]
    bus.flush()
    print(monotonic() - started_at)
    for line in sys.stdin:
        for one in objects:
            one.set("round", int(line))
        bus.flush()
        print("set")
