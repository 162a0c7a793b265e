"""Both ends of a datalink, each with messages that it has not yet passed on."""

import json

import odsbus.link
from tests.processes import wait_until
from tests.release.link_gateway import sample_gateway
from tests.release.make.tools import keep
from tests.release.samples import FORMAT1
from tests.release.values import EVERY_TYPE
from tests.store.helpers import stop

RULES = [
    {"match": "NOTAM.>", "provenance": True, "compression": "zstd:notam"},
    {"match": "WIND.>", "summarise": ["knots"], "window_s": 600},
]


def make(site, clock):
    clock.set()
    # Its ledger is full, so what the gateway has for the bus stays in the gateway's state.
    [host] = site.hosts("alpha", lease_s=60, ledger_bytes=1)
    bus = host.connect("ais")
    bus.subscribe(">", durable="everything").close()
    dictionary = host.folder / "notam.dictionary"
    dictionary.write_text("RWY 25C CLSD DUE TO WIP\n")
    gateway = sample_gateway(host).start()
    gateway.call("save_profile", "route/FRA-JFK", [{"match": "NOTAM.RWY.>", "priority": 9}])
    gateway.call("follow", "ops", "DLH1", [], ["NOTAM.>"])
    options = gateway.options(dictionaries=[dictionary])

    with odsbus.link.connect(**options) as session:
        session.configure(RULES, profiles=["route/FRA-JFK"])
        session.subscribe("NOTAM.>")
        session.subscribe("WIND.>")
        bus.publish("NOTAM.RWY.25C", "at the client")
        wait_until(lambda: gateway.call("report", "DLH1")["delivered_bytes"])
        session.publish("UP.position", "at the gateway", id="up-1")
        session.flush()
    wait_until(lambda: gateway.call("clients")["DLH1"] == [])
    for knots in 10, 14:
        bus.publish("WIND.EDDF", {"knots": knots})
    bus.flush()
    bus.publish("NOTAM.TWY.N", EVERY_TYPE, headers={"series": "A"})
    bus.publish("NOTAM.RWY.18", "RWY 18 CLSD DUE TO WIP")
    gateway.await_queued(2)
    stop(gateway.process)
    with odsbus.link.connect(**options) as session:
        session.publish("UP.position", EVERY_TYPE, headers={"leg": 2}, id="up-2")
    gateway.close()

    keep("link", host.folder, "link.db", "DLH1.db", "gateway.key", "DLH1.key", "notam.dictionary")
    keys = {name: gateway.keys[name] for name in ("gateway", "DLH1")}
    (FORMAT1 / "link/public_keys.json").write_text(json.dumps(keys, indent=2) + "\n")
