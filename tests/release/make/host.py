"""host.db: known hosts, and saved registrations."""

import odsbus
from tests.processes import read_until, wait_until
from tests.release.make.tools import keep


def make(site, clock):
    clock.set()
    alpha, bravo, charlie, delta = site.hosts("alpha", "bravo", "charlie", "delta")
    taxi, strips = alpha.connect("taxi"), alpha.connect("strips")
    watch = taxi.domain("FRA").watch("FDS.>", ["CTD"], max_rate=5, max_age=None)
    taxi.subscribe("WX.*.wind")
    taxi.subscribe("CLOSED.>").close()
    taxi.domain("MUC").watch()
    strips.subscribe("WF.>", durable="strips")
    read_until(watch, odsbus.Synced)

    # Bravo has an object and is up. Charlie had one, and has left. Delta has none.
    for owner in bravo, charlie:
        owner.connect().domain("FRA").create(f"FDS.{owner.name}", {"CTD": "12:30"})
        read_until(watch, odsbus.Created)
    charlie.stop()
    wait_until(lambda: alpha.status()["missing"] == ["charlie"])
    print({one.name: one.status()["host_id"] for one in (alpha, bravo, delta)})
    alpha.stop()
    keep("host", alpha.folder, "host.db")
