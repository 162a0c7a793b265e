"""The ledgers of two hosts, and a listener's own database of the ids that it has seen."""

import sqlite3
from contextlib import closing
from pathlib import Path

import odsbus
from tests.processes import PATIENCE_S, wait_until
from tests.release.make.tools import keep
from tests.release.values import EVERY_TYPE

CENTURY_S = 100 * 365 * 86400


def make(site, clock):
    clock.set()
    alpha, bravo = site.hosts("alpha", "bravo")
    _backlogs(alpha, Path(site.folder) / "engine.db")
    _acknowledge_while_the_publisher_is_down(alpha, bravo)
    alpha.stop()
    for host in alpha, bravo:
        keep(f"ledger/{host.name}", host.folder, "host.db", "ledger.db", "ledger.count")
    keep("ledger", site.folder, "engine.db")


def _backlogs(host, seen):
    fdps, engine, printer = host.connect("fdps"), host.connect(), host.connect()
    messages = engine.subscribe("WF.>", durable="engine")
    printer.serve("PRINT.>", object(), durable="printer")
    printer.close()
    fdps.certify("WF.audit.>", ["auditor"])

    # The engine acknowledges steps 1 and 3, and records step 2 without acknowledging it.
    for number in 1, 2, 3:
        fdps.publish("WF.step", number, certified=True, id=f"step-{number}")
    first, second, third = (messages.get(PATIENCE_S) for _ in range(3))
    with closing(sqlite3.connect(seen)) as database, database:
        assert odsbus.first_time(database, second, listener="engine")
    first.ack()
    third.ack()
    engine.flush()
    engine.close()
    wait_until(lambda: not any(one.connected for one in fdps.listeners()))

    fdps.publish("WF.plan", EVERY_TYPE, headers={"priority": 9}, certified=True, id="plan")
    fdps.publish("WF.slot", "for an hour", certified=True, id="hour", expires=3600)
    fdps.publish("WF.slot", "for a century", certified=True, id="century", expires=CENTURY_S)
    with host.connect("tower").transaction() as transaction:
        transaction.publish("WF.audit.cleared", "LH224", id="cleared")
        transaction.invoke_oneway("PRINT.strips", "print_strip", "LH224", 2, id="strip-1")
    fdps.invoke_oneway("PRINT.strips", "print_strip", "BA901", 1, certified=True, id="strip-2")


def _acknowledge_while_the_publisher_is_down(alpha, bravo):
    """So only alpha's ledger knows that bravo's first message is dealt with."""
    listener, metar = alpha.connect(), bravo.connect("metar")
    messages = listener.subscribe("WX.>", durable="weather")
    for number in 1, 2:
        metar.publish("WX.EDDF", number, certified=True, id=f"metar-{number}")
    first, _ = messages.get(PATIENCE_S), messages.get(PATIENCE_S)
    bravo.stop()
    first.ack()
    listener.flush()
    listener.close()
