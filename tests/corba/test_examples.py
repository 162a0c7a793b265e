"""The examples, with the C++ ones built on Debian's omniORB."""

import os
import subprocess
import sys
import sysconfig
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from odsbus import Changed, Created, Live, ObjectRef, Stale
from tests import needs
from tests.commands.helpers import finish
from tests.corba.rig import Gateway
from tests.corba.services import system_program
from tests.processes import PATIENCE_S, follow_until, read_until

EXAMPLES = Path(__file__).parents[2] / "examples/corba"
TAG = "FDS.LH224"
OFF_BLOCK = datetime(1999, 1, 13, 12, 30, tzinfo=timezone(timedelta(hours=1)))
FROM_CPP = {
    "stand": None,
    "plan_id": 2**40,
    "off_block": OFF_BLOCK,
    "mode_s": b"\x3c\0\xff",
    "telex": "ZCZC\0Ü",
    "route": ["ANEKI", 350],
    "wind": {"dir": 250, "böen": 18.5},
    "level": 350,
    "mach": 0.75,
    "latitude": 50.0333,
    "de_icing": True,
    "destination": "Zürich ✈ 東京",
    "CTD": "12:30",
}
DESK = ObjectRef.for_subjects("desk")
AS_CPP_PRINTS = [
    (None, "null"),
    (True, "true"),
    (-(2**31), "-2147483648"),
    (2**63 - 1, "9223372036854775807"),
    (50.0333, "50.0333"),
    ("Zürich ✈ 東京 😀", '"Zürich ✈ 東京 😀"'),
    ("a\0Ü", "Text(6100c39c)"),
    (b"\0\xff", "Bytes(00ff)"),
    (OFF_BLOCK, "Time(916227000000000, 3600)"),
    (DESK, str(DESK)),
    (["ANEKI", [350, None]], '["ANEKI", [350, null]]'),
    ({"böen": {"kt": 18.5}}, "{böen: {kt: 18.5}}"),
    ({"\0": 1}, "Dict[Text(00), 1]"),
]


@pytest.fixture(autouse=True)
def odsbus_on_path(monkeypatch):
    needs.module("omniORB")
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)


@pytest.fixture
def built(tmp_path):
    needs.programs("make", "g++", "pkg-config")
    system_program("omniidl")
    if subprocess.run(["pkg-config", "omniDynamic4"]).returncode:
        needs.unavailable("needs libomniorb4-dev")
    command = ["make", "-s", "-j2", "-C", EXAMPLES, f"OUT={tmp_path}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return tmp_path


def lines_until(process, start):
    seen = [process.line()]
    while not seen[-1].startswith(start):
        seen.append(process.line())
    return seen


def test_cpp_and_python_exchange_every_type_across_hosts_and_a_gateway_crash(
    built, site, lan_daemon
):
    tower, centre = site.start(lan_daemon("tower"), lan_daemon("centre"))
    gateway = Gateway(tower, 7501, "--listen", tower.node.address, "--insecure").start()
    fra = centre.connect().domain("FRA")
    weather = fra.create("WX.Zürich", {"v": 0})
    watch = fra.watch("FDS.>", max_age=None)

    # The subscriber calls the gateway from the other host, and is called back there.
    endpoint = ["-ORBendPoint", f"giop:tcp:{centre.node.address}:"]
    subscriber = centre.spawn(
        [built / "subscriber", gateway.address, "FRA", "WX.Zürich", *endpoint]
    )
    assert lines_until(subscriber, "synced") == ["created WX.Zürich {v: 0}", "synced"]
    for value, text in AS_CPP_PRINTS:
        weather.set("v", value)
        assert subscriber.line() == f"changed WX.Zürich {{v: {text}}}"

    publisher = tower.spawn([built / "publisher", gateway.address])
    follow_until(watch, lambda: TAG in watch.objects and "CTD" in watch.objects[TAG].attributes)
    attributes = watch.objects[TAG].attributes
    registration = attributes.pop("gateway")
    assert repr(attributes) == repr(FROM_CPP)
    assert tower.node.address.encode() in registration.profiles[0][1]
    publisher.tell("12:30")  # Once that arrives, the last call of the creation has returned.
    assert watch.get(PATIENCE_S) == Changed(TAG, {"CTD": "12:30"})

    gateway.kill()
    read_until(watch, Stale)
    assert subscriber.line() == "NO GATEWAY: everything is stale"
    weather.set("v", "Föhn")
    publisher.tell("12:44, später")
    gateway.start()
    assert lines_until(subscriber, "synced") == [
        "gap: the gateway has restarted",
        "stale WX.Zürich: the gateway has restarted",
        'created WX.Zürich {v: "Föhn"}',
        "synced",
    ]
    assert read_until(watch, Live)[-1].attributes == FROM_CPP | {"gateway": registration}
    follow_until(watch, lambda: watch.objects[TAG].attributes["CTD"] == "12:44, später")

    publisher.kill()
    assert isinstance(watch.get(PATIENCE_S), Stale)


def test_the_ctd_of_lh224_is_set_through_a_reference_made_from_a_subject(gateway, host, watch):
    example = [sys.executable, EXAMPLES / "ctd.py", gateway.address]
    assert finish(host.spawn(example)) == (0, [], "")
    assert watch.get(PATIENCE_S) == Created(TAG, {"CTD": "13/1/1999 12:44"})
    assert isinstance(watch.get(PATIENCE_S), Stale)  # Nobody vouches for it any more.
    assert finish(host.spawn(example)) == (0, [], "")
    assert read_until(watch, Live)[-1] == Live(TAG, {"CTD": "13/1/1999 12:44"})
