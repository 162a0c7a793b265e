"""The release's iiop.db, and the references that its gateway gave out."""

import json
import re
import sqlite3
from contextlib import ExitStack, closing

import pytest

from odsbus import ObjectRef, ObjectState
from tests import needs
from tests.corba.rig import Gateway, reserve_port
from tests.processes import follow_until, wait_until
from tests.release.corba_program import LastingProgram
from tests.release.samples import copy
from tests.release.values import EVERY_TYPE

LOOPBACK = b"127.0.0.1\0".hex()


def at_port(ior, port):
    """The sample's own ports may be in use here. In an IOR the port follows the address."""
    moved, count = re.subn(f"(?<={LOOPBACK})....", port.to_bytes(2, "little").hex(), ior)
    assert count == 1
    return moved


@pytest.fixture
def ports():
    needs.module("omniORB")
    with ExitStack() as stack:
        yield reserve_port(stack), reserve_port(stack)


def test_the_subscriber_and_the_owners_go_on(site, host, stubs, ports):
    gateway, program = Gateway(host, ports[0]), LastingProgram(site, stubs, ports[1])
    copy("iiop", gateway.folder)
    with closing(sqlite3.connect(gateway.folder / "iiop.db")) as database, database:
        [[callback]] = database.execute("SELECT reference FROM subscribers")
        database.execute("UPDATE subscribers SET reference = ?", [at_port(callback, ports[1])])
    held = json.loads((gateway.folder / "references.json").read_text())
    held = {name: ObjectRef.parse(at_port(ior, ports[0])) for name, ior in held.items()}
    bus = host.connect()
    bus.domain("FRA").create_all({"STAND.A1": {"free": False, "size": "E"}, "OTHER.A1": {}})
    gateway.start()

    # The display showed A1 and A2, and had asked only for `free`.
    events = program.until("synced")
    assert events[0][0] == "gap"
    assert sorted(one[:2] for one in events[1:3]) == [("stale", "STAND.A1"), ("stale", "STAND.A2")]
    assert events[3:] == [
        ("created", "STAND.A1", {"free": False}, False),
        ("deleted", "STAND.A2", "absent"),
        ("synced", []),
    ]

    # An owner's first call restores all its objects.
    wait_until(lambda: program.attempt(held["owner"], "alive") is None)
    program.call(held["flight"], "set_string", "runway", "18")
    wait_until(lambda: program.attempt(held["wind"], "set_long", "gusts", 20) is None)
    flight = {"CTD": "12:44", "plan": EVERY_TYPE, "weight": 70.5, "runway": "18"}
    assert shown(bus, "FRA", "FDS.LH224") == ObjectState(flight, False)
    assert shown(bus, "MUC", "FDS.BA901") == ObjectState({"CTD": "13:05"}, False)
    assert shown(bus, "FRA", "WX.EDDF").attributes == {"wind": 12, "gusts": 20}


def shown(bus, domain, tag):
    watch = bus.domain(domain).watch(tag, max_age=None)
    follow_until(watch, lambda: watch.synced)
    return watch.objects[tag]
