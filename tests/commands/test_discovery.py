"""`domains()`, `servants()`, and the commands `ls`, `describe` and `edit`."""

import json
from datetime import UTC, datetime
from typing import Literal, Protocol

import anyio
import pytest

import odsbus
from odsbus import Servant
from tests.processes import wait_until

TAG = "FDS.LH224"


class Ils:
    secret = "not a method"

    def set_mode(self, mode: Literal["CAT I", "CAT III"], power: int = 80) -> bool: ...

    def log_in(self, user, password="hunter2", *, at: datetime | None = None): ...

    def _private(self): ...


class IlsProtocol(Protocol):
    def log_in(self, user: str, password: str = "guest") -> list[int]: ...


def run(host, *words):
    process = host.command(*words)
    return process.rest(), process.wait(), process.stderr


def check(edit):
    if edit.changes.get("stand") == 13:
        raise ValueError("stand 13 is closed")


@pytest.fixture
def flight(host):
    bus = host.connect("fdps")
    bus.serve("ILS.25C", Ils())
    bus.domain("MUC").create("WX.wind", {"kt": 3}, stale="iced")
    attributes, at = {"stand": 7, "runway": "25C", "mach": 0.7}, datetime(2026, 3, 5, tzinfo=UTC)
    return bus.domain("FRA").create(TAG, attributes, at=at, on_edit=check)


def test_domains_and_servants_of_other_hosts_are_found(site):
    alpha, beta = site.hosts("alpha", "beta")
    owner, stranger = alpha.connect("ils"), beta.connect()
    owner.domain("FRA").create(TAG, on_edit=check)
    owner.domain("GONE").create(TAG).delete()
    stranger.domain("MUC").create(TAG)
    owner.serve(["ILS.25C", "VOR.FFM"], Ils())
    owner.serve("ILS.*", Ils(), interface=IlsProtocol)
    assert stranger.domains() == ["FRA", "MUC"]
    plain = {
        "log_in": "(user, password=..., *, at: datetime | None = None)",
        "set_mode": "(mode: Literal['CAT I', 'CAT III'], power: int = 80) -> bool",
    }
    typed = {"log_in": "(user: str, password: str = 'guest') -> list[int]"}
    assert stranger.servants("ILS.25C") == [
        Servant("ils", "alpha", ["ILS.*"], typed),
        Servant("ils", "alpha", ["ILS.25C"], plain),
    ]
    assert (len(stranger.servants()), stranger.servants("WX.>")) == (2, [])
    alpha.kill()
    wait_until(lambda: stranger.servants() == [])
    assert "FRA" in stranger.domains()
    assert "nothing came from alpha" in run(beta, "ls")[2]


def test_a_servant_with_more_signatures_than_fit_still_serves(host):
    def method(self, a_parameter_with_a_long_name: int, and_another_that_is_as_long: str):
        return 1

    bus, many = host.connect(), type("Many", (), {f"m{n}": method for n in range(500)})
    bus.serve("MANY", many())
    (servant,) = bus.servants()
    assert (len(servant.methods), servant.methods["m99"]) == (500, "(...)")
    assert servant.methods["m0"].startswith("(a_parameter")
    assert bus.invoke("MANY", "m99", 1, "") == 1


def test_the_async_client_discovers(host, flight):
    async def main():
        async with odsbus.open_bus(socket=host.socket) as bus:
            return await bus.domains(), [one.name for one in await bus.servants()]

    assert anyio.run(main) == (["FRA", "MUC"], ["fdps"])


def test_ls_and_describe_show_what_is_there(host, flight):
    assert run(host, "ls")[0] == [
        "DOMAIN  OBJECTS  STALE  OWNERS",
        "FRA           1      0  fdps",
        "MUC           1      1  fdps",
        "",
        "SUBJECT  SERVANT  HOST   METHODS",
        "ILS.25C  fdps     alpha  log_in and set_mode",
    ]
    assert run(host, "ls", "MUC")[0][1].split("  ") == ["WX.wind", "fdps", " stale (iced)", "kt"]
    assert run(host, "describe", "FRA", TAG)[0][:3] == [
        f"{TAG}: live, owned by fdps, revision {flight.revision}",
        "  ATTRIBUTE  TYPE   TIME                      VALUE",
        "  stand      int    2026-03-05T00:00:00.000Z  7",
    ]
    (line,) = run(host, "describe", "FRA", "FDS.*", "--json")[0]
    assert json.loads(line)["attributes"] == flight.attributes
    assert "power: int = 80" in run(host, "describe", "ILS.*")[0][2]
    assert run(host, "describe", "FRA", "NOTHING")[:2] == ([], 1)


def test_edit_keeps_the_kind_of_each_value(host, flight):
    lines, status, _ = run(
        host, "edit", "FRA", TAG, "runway=18", "mach=1", "new=[1]", "--remove", "stand"
    )
    assert (lines, status) == ([str(flight.revision)], 0)
    assert repr(flight.attributes) == repr({"runway": "18", "mach": 1.0, "new": [1]})


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        (["stand=B"], 2, "stand is of type int"),
        (["stand"], 2, "NAME=VALUE"),
        (["stand=13"], 1, "stand 13 is closed"),
        (["stand=8", "--if-revision", "1"], 1, "has changed"),
    ],
)
def test_an_edit_that_fails_says_why(host, flight, words, status, text):
    _, got, stderr = run(host, "edit", "FRA", TAG, *words)
    assert (got, text in stderr, flight.attributes["stand"]) == (status, True, 7)


def test_only_what_the_rules_allow_is_found(site):
    site.use_key()
    rules = """
        [[allow]]
        users = ["*"]
        publish = ["ODS.>", "ILS.25C"]
        subscribe = ["ODS.FRA.create.FDS.>"]
        serve = [">"]
    """
    host = site.daemon("a", discovery_s=0).configure(rules).start()
    bus = host.connect()
    for domain in ("FRA", "MUC"):
        bus.domain(domain).create_all({TAG: {}, "SECRET.1": {}})
    bus.serve(["ILS.*", "VOR.FFM"], Ils())
    bus.serve("RADAR", Ils())
    assert bus.domains() == ["FRA"]
    assert [one.patterns for one in bus.servants()] == [["ILS.*"]]
    assert [json.loads(one)["tag"] for one in run(host, "ls", "FRA", "--json")[0]] == [TAG]
    _, status, stderr = run(host, "ls", "MUC")
    assert (status, "no rule lets" in stderr) == (1, True)


def test_edit_reads_a_time_as_a_time(host, flight):
    flight.set("eobt", datetime(2026, 3, 5, tzinfo=UTC))
    assert run(host, "edit", "FRA", TAG, "eobt=5 Mar 2026 13:30")[1] == 0
    assert flight.attributes["eobt"] == datetime(2026, 3, 5, 13, 30, tzinfo=UTC)
