"""`paced.py send|receive COUNT`: plain messages at 1,000 a second. The receiver prints delays."""

import json
import sys
from time import monotonic, sleep

import odsbus

with odsbus.connect() as bus:
    if sys.argv[1] == "send":
        for _ in range(int(sys.argv[2])):
            sleep(0.001)
            bus.publish("paced", monotonic())
    else:
        messages = bus.subscribe("paced")
        print("ready")
        delays = [-messages.get().value + monotonic() for _ in range(int(sys.argv[2]))]
        print(json.dumps(sorted(delays)))
