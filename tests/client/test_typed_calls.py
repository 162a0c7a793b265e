"""Calls through a `typing.Protocol`, and what a servant learns of its caller."""

import queue
import signal
import threading
from dataclasses import dataclass
from datetime import date
from types import SimpleNamespace
from typing import Protocol

import anyio
import pytest

import odsbus
from tests.processes import PATIENCE_S, wait_until


@dataclass
class Flight:
    callsign: str
    stand: int = 0


class Busy(Exception):
    def __init__(self, stand):
        super().__init__(f"stand {stand} is taken")
        self.stand, self.lock, self._secret = stand, threading.Lock(), "key"


class VeryBusy(Busy):
    pass


class Lookup(Protocol):
    def find(self, callsign: str, stand: int = ..., day: date = ...) -> Flight: ...


class Fdps(Lookup, Protocol):
    def assign(self, flight: Flight, tow: bool = False, *, stand: int) -> list[Flight]: ...
    def fail(self, how: str) -> None: ...


class FlightData:
    def __init__(self):
        self.seen = []

    def find(self, callsign, stand=7, day=None):
        self.seen.append(day)
        return {"callsign": callsign or None, "stand": stand}

    def assign(self, flight, tow, *, stand):
        self.seen.append((flight, tow))
        return [Flight(flight.callsign, stand)]

    def fail(self, how):
        raise {"busy": Busy(3), "very": VeryBusy(4), "file": FileNotFoundError(2, "gone")}[how]

    def shut_down(self):
        self.seen.append("shut down")


@pytest.fixture
def served(host):
    servant = FlightData()
    host.connect().serve("FDPS", servant, interface=Fdps)
    return servant, host.connect()


def test_arguments_and_results_have_their_declared_types(served):
    servant, bus = served
    fdps = bus.proxy("FDPS", Fdps)
    assert fdps.assign(stand=12, flight=Flight("LH224")) == [Flight("LH224", 12)]
    assert fdps.find("LH1") == Flight("LH1", 7)
    assert fdps.find("LH1", 2, date(2026, 3, 5)) == Flight("LH1", 2)
    assert servant.seen == [(Flight("LH224"), False), None, date(2026, 3, 5)]


def test_either_end_can_do_without_the_protocol(served):
    _, bus = served
    assert bus.invoke("FDPS", "assign", {"callsign": "A"}, True, 1) == [vars(Flight("A", 1))]
    bus.serve("PLAIN", FlightData())
    assert bus.proxy("PLAIN", Fdps).find(stand=1, callsign="A") == Flight("A", 1)


def test_a_bad_call_does_not_run(served):
    servant, bus = served
    fdps = bus.proxy("FDPS", Fdps)
    for error, words, call in [
        (TypeError, "assign.*missing.*stand", lambda: fdps.assign(Flight("A"))),
        (TypeError, "give stand too", lambda: fdps.find("A", day=date.min)),
        (TypeError, r"complex at flight\.stand", lambda: fdps.assign(Flight("A", 1j), stand=1)),
        (odsbus.RemoteError, "argument stand .*`int`", lambda: fdps.find("A", "far")),
        (odsbus.RemoteError, "at most 1 arguments", lambda: bus.invoke("FDPS", "fail", 1, 2)),
        (odsbus.RemoteError, "Fdps has no method", lambda: bus.invoke("FDPS", "shut_down")),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert servant.seen == []


def test_a_result_that_does_not_fit_is_an_error(served):
    with pytest.raises(odsbus.RemoteError, match=r"find has run.*\$\.callsign"):
        served[1].proxy("FDPS", Fdps).find("")


def test_a_declared_exception_is_raised_as_itself(served):
    fdps = served[1].proxy("FDPS", Fdps, errors=[Busy, OSError])
    for how, stand in ("busy", 3), ("very", 4):
        with pytest.raises(Busy, match=f"^stand {stand} is taken$") as raised:
            fdps.fail(how)
        assert vars(raised.value) == {"stand": stand}
    with pytest.raises(FileNotFoundError, match="gone"):
        fdps.fail("file")
    with pytest.raises(odsbus.RemoteError, match="KeyError"):
        fdps.fail("other")


@dataclass(frozen=True, slots=True)
class Closed(Exception):
    runway: str


class Position(Protocol):
    def move(self, lat: float, lon: float) -> list[float]: ...


def test_a_frozen_exception_arrives_whole_and_none_of_the_library_passes_for_it(host):
    class Servant:
        def move(self, lat, lon):
            raise Closed("25C") if lat else odsbus.Closed("the bus is closed")

    bus = host.connect()
    bus.serve("P", Servant())
    position = bus.proxy("P", Position, errors=[Closed])
    with pytest.raises(Closed) as raised:
        position.move(1, 1)
    assert raised.value.runway == "25C"
    with pytest.raises(odsbus.RemoteError, match="the bus is closed"):
        position.move(0, 1)


def test_a_servant_gets_its_arguments_by_name(host):
    bus = host.connect()
    bus.serve("P", SimpleNamespace(move=lambda lon, lat: [lat, lon]), interface=Position)
    assert bus.proxy("P", Position).move(50, lon=8) == [50, 8]
    with pytest.raises(TypeError, match=r"cannot serve Position: move\(\).*'y'"):
        bus.serve("Q", SimpleNamespace(move=lambda y, x: [y, x]), interface=Position)


def test_declaring_every_exception_reveals_no_attributes(served):
    with pytest.raises(Exception, match="taken") as raised:
        served[1].proxy("FDPS", Fdps, errors=[Exception]).fail("busy")
    assert (type(raised.value), vars(raised.value)) == (Exception, {})


def test_a_protocol_that_cannot_be_used_is_refused_at_once(host):
    class WithAttribute(Protocol):
        mode: str

    class WithStars(Protocol):
        def log(self, *lines: str) -> None: ...

    bus = host.connect()
    for words, call in [
        ("mode is no plain method", lambda: bus.proxy("A", WithAttribute)),
        ("must name each parameter", lambda: bus.proxy("A", WithStars)),
        ("list of exception classes", lambda: bus.proxy("A", Fdps, errors=["Busy"])),
        ("cannot serve Fdps", lambda: bus.serve("A", Waiter(), interface=Fdps)),
    ]:
        with pytest.raises(TypeError, match=words):
            call()


def test_both_ends_can_be_async(host):
    class AsyncLookup:
        async def find(self, callsign, stand=0, day=None):
            return Flight(callsign, 1)

    async def main():
        async with odsbus.open_bus(socket=host.socket) as bus:
            await bus.serve("FDPS", AsyncLookup(), interface=Lookup)
            return await bus.proxy("FDPS", Lookup).find(callsign="A")

    assert anyio.run(main) == Flight("A", 1)


class Waiter:
    def __init__(self):
        self.calls, self.go = queue.SimpleQueue(), threading.Event()

    def wait(self):
        self.calls.put(odsbus.current_call())
        self.go.wait(PATIENCE_S)

    def note(self):
        self.calls.put(odsbus.current_call())

    def remaining(self):
        return odsbus.current_call().remaining


def test_a_servant_knows_how_long_its_caller_waits(host):
    servant, bus = Waiter(), host.connect()
    host.connect().serve("W", servant)
    assert 100 - PATIENCE_S < bus.invoke("W", "remaining", timeout=100) < 101
    assert bus.invoke("W", "remaining", timeout=None) is None
    bus.invoke_oneway("W", "note")
    one_way = servant.calls.get(timeout=PATIENCE_S)
    assert (one_way.remaining, one_way.cancelled) == (None, False)
    with bus.invoke_each("W", "wait", timeout=2):
        call = servant.calls.get(timeout=PATIENCE_S)
    wait_until(lambda: call.cancelled)
    assert call.remaining == 0
    servant.go.set()


@pytest.mark.parametrize("how", ["invoke", "invoke_all"])
def test_a_servant_on_another_host_learns_that_its_caller_was_cancelled(site, how):
    near, far = site.hosts("near", "far")
    servant = Waiter()
    far.connect().serve("W", servant)

    async def main():
        async with odsbus.open_bus(socket=near.socket) as bus:
            invoke = getattr(bus, how)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(lambda: invoke("W", "wait", timeout=None))
                running = await anyio.to_thread.run_sync(servant.calls.get, True, PATIENCE_S)
                with anyio.move_on_after(0.1):  # This one waits behind the first.
                    await invoke("W", "note", timeout=None)
                assert not running.cancelled
                tasks.cancel_scope.cancel()
            await anyio.to_thread.run_sync(wait_until, lambda: running.cancelled)
            servant.go.set()
            await bus.invoke("W", "remaining", timeout=PATIENCE_S)

    anyio.run(main)
    assert servant.calls.empty()


def test_a_servant_learns_of_ctrl_c_in_its_caller(host):
    servant = Waiter()
    host.connect().serve("W", servant)
    caller = host.python("import odsbus; odsbus.connect().invoke('W', 'wait', timeout=None)")
    call = servant.calls.get(timeout=PATIENCE_S)
    caller.signal(signal.SIGINT)
    wait_until(lambda: call.cancelled)
    servant.go.set()


def test_arguments_go_by_name_between_two_versions_of_a_protocol(host):
    class Served(Protocol):
        def move(self, tag: str, /, *, start: int, end: int) -> str: ...

    class Reordered(Protocol):
        def move(self, flight: str, /, *, end: int, start: int) -> str: ...

    class Renamed(Protocol):
        def move(self, tag: str, /, *, start: int, stand: int) -> str: ...

    bus = host.connect()
    servant = SimpleNamespace(move=lambda tag, start, end: f"{tag} from {start} to {end}")
    bus.serve("TOW", servant, interface=Served)
    assert bus.proxy("TOW", Reordered).move("LH1", start=1, end=2) == "LH1 from 1 to 2"
    with pytest.raises(odsbus.RemoteError, match="no parameter for stand"):
        bus.proxy("TOW", Renamed).move("LH1", start=1, stand=2)
