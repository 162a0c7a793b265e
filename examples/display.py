"""A display: it shows the flights, and says when it may be wrong. Start `odsbus daemon` first."""

import contextlib

import odsbus

with contextlib.suppress(KeyboardInterrupt), odsbus.connect() as bus:
    watch = bus.domain("FRA").watch("FDS.>")
    for _ in watch:
        state = "in sync" if watch.synced else "NOT IN SYNC"
        print(f"--- {state}", *(f"MISSING: {host}" for host in watch.missing), flush=True)
        for tag, flight in sorted(watch.objects.items()):
            print(tag, "STALE" if flight.stale else "live", flight.attributes, flush=True)
