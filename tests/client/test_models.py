"""Objects and messages as an application's own classes, on a real daemon."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import anyio
import pytest

import odsbus
from tests.processes import PATIENCE_S, read_until

MISFIT = "it does not fit Flight: Expected `int`, got `str` - at `$.stand`"


@dataclass
class Flight:
    runway: str
    stand: int = 0
    route: list[str] = field(default_factory=list)


def synced_watch(bus):
    watch = bus.domain("FRA").watch(model=Flight)
    read_until(watch, odsbus.Synced)
    return watch


def test_an_object_is_written_and_read_as_a_model(host):
    watch = synced_watch(host.connect())
    flight = host.connect().domain("FRA").create("F", Flight("25C", 1))
    assert watch.get(PATIENCE_S) == odsbus.Created("F", {"runway": "25C", "stand": 1, "route": []})
    flight.update(Flight("18"))
    flight.set("added", True)
    watch.get(PATIENCE_S), watch.get(PATIENCE_S)
    state = watch.objects["F"]
    assert (state.model, state.stale, state.reason) == (Flight("18"), False, None)


def test_a_model_is_copied_at_the_call_and_restored_as_it_was(host):
    inner = Flight("25C")
    bus = host.connect()
    first, second = (bus.domain("FRA").create(tag, {"at": inner}) for tag in "AB")
    second.set("at", inner)
    inner.route.append("later")
    expected = {"at": {"runway": "25C", "stand": 0, "route": []}}
    assert first.attributes == second.attributes == expected


def test_an_object_is_stale_while_it_does_not_fit(host):
    watch = synced_watch(host.connect())
    flight = host.connect().domain("FRA").create("F", Flight("25C"))
    watch.get(PATIENCE_S)
    flight.set("stand", "A1")
    assert watch.get(PATIENCE_S) == odsbus.Stale("F", MISFIT)
    state = watch.objects["F"]
    assert (state.stale, state.reason, state.attributes["stand"]) == (True, MISFIT, "A1")
    with pytest.raises(ValueError, match="does not fit"):
        _ = state.model
    late = synced_watch(host.connect())
    assert late.objects["F"].reason == MISFIT
    flight.set("runway", "18")
    flight.mark_stale()
    flight.set("stand", 2)
    for one in watch, late:
        assert one.get(PATIENCE_S) == odsbus.Live("F", {"runway": "18", "stand": 2, "route": []})
        assert one.objects["F"].model == Flight("18", 2)


def test_a_takeover_with_values_that_do_not_fit_is_not_live(host):
    watch, domain = synced_watch(host.connect()), host.connect().domain("FRA")
    domain.create("F", Flight("25C"))
    domain.create("F", {"runway": "18", "stand": "A1"}).delete()
    domain.create("F", {})
    kinds = [watch.get(PATIENCE_S) for _ in range(4)]
    assert kinds[1:] == [
        odsbus.Stale("F", MISFIT),
        odsbus.Deleted("F"),
        odsbus.Created("F", {}, True),
    ]


def test_the_change_that_makes_an_object_fit_can_be_confirmed(host):
    flight = host.connect().domain("FRA").create("F", {})
    watch = synced_watch(host.connect("display"))
    with ThreadPoolExecutor(1) as pool:
        change = pool.submit(flight.set, "runway", "18", confirm=["display"], timeout=PATIENCE_S)
        event = watch.get(PATIENCE_S)
        event.confirm()
        change.result()
    assert event == odsbus.Live("F", {"runway": "18"})


def test_a_model_is_refused_on_a_watch_that_leaves_attributes_out(host):
    with pytest.raises(ValueError, match="not both"):
        host.connect().domain("FRA").watch(attributes=["runway"], model=Flight)


def test_a_late_watch_is_given_the_reason_why_an_object_is_stale(host):
    host.connect().domain("FRA").create("F", stale=True)
    watch = host.connect().domain("FRA").watch()
    read_until(watch, odsbus.Synced)
    assert watch.objects["F"].reason == "marked stale by its owner"
    with pytest.raises(AttributeError, match="model="):
        _ = watch.objects["F"].model


@pytest.mark.parametrize("durable", [None, "strips"])
def test_a_message_that_does_not_fit_is_a_gap(host, durable):
    bus = host.connect("fdps")
    messages = host.connect().subscribe("F", model=Flight, durable=durable)
    for number, value in enumerate([{"runway": "18", "stand": "A1"}, Flight("25C")]):
        bus.publish("F", value, certified=bool(durable), id=durable and f"m{number}")
    gap, message = messages.get(PATIENCE_S), messages.get(PATIENCE_S)
    which = "the message m0" if durable else "a message"
    assert gap == odsbus.Gap(f"{which} of fdps on F is skipped, as {MISFIT}")
    assert message == odsbus.Message("F", Flight("25C"), "fdps")
    assert (message.id is not None) == bool(durable)
    gap.ack(), message.ack()
    assert bus.drain(PATIENCE_S) == 0


def test_the_async_client_takes_models(host):
    async def main():
        async with odsbus.open_bus(socket=host.socket) as bus:
            await bus.domain("FRA").create("F", Flight("25C"))
            watch = await bus.domain("FRA").watch(model=Flight)
            messages = await bus.subscribe("F", model=list[Flight])
            await bus.publish("F", [Flight("18")])
            await watch.get(PATIENCE_S)
            return watch.objects["F"].model, (await messages.get(PATIENCE_S)).value

    assert anyio.run(main) == (Flight("25C"), [Flight("18")])


TYPED = """
from dataclasses import dataclass
from typing import Protocol
import odsbus

@dataclass
class Flight:
    runway: str

bus = odsbus.connect()
runway: str = bus.domain("FRA").watch(model=Flight).objects["F"].model.runway
bus.domain("FRA").watch(model=Flight).objects["F"].model.runwya
if (event := bus.subscribe("F", model=Flight).get()).kind == "message":
    event.value.runwya
if (untyped := bus.subscribe("F").get()).kind == "message":
    untyped.value.anything
watch: odsbus.Watch = bus.domain("FRA").watch()

class Fdps(Protocol):
    def find(self, *, callsign: str) -> Flight: ...

bus.proxy("FDPS", Fdps).find(callsign="LH224").runwya
"""


@pytest.mark.slow
def test_mypy_rejects_a_misspelt_field_of_a_model(tmp_path):
    (tmp_path / "display.py").write_text(TYPED)
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "display.py"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    errors = [line.split(":")[1:4] for line in result.stdout.splitlines() if ": error" in line]
    assert [line for line, _, _ in errors] == ["12", "14", "22"], result.stdout
    assert all('"Flight" has no attribute "runwya"' in text for _, _, text in errors)


def test_a_filter_counts_an_absent_field_as_its_default_and_takes_no_other_names(host):
    @dataclass
    class Strip:
        state: str | None = "planned"
        stand: int = 7
        route: list[str] = field(default_factory=list)

    fra = host.connect().domain("FRA")
    for tag, attributes in {"absent": {}, "none": {"state": None}, "far": {"stand": 70}}.items():
        fra.create(tag, attributes)

    def shown(**where):
        with fra.watch(model=Strip, where=where) as watch:
            read_until(watch, odsbus.Synced)
            return sorted(watch.objects)

    assert shown(state="planned", stand=odsbus.Range(high=9)) == ["absent"]
    assert (shown(state=None), shown(route=None)) == (["none"], [])
    with pytest.raises(ValueError, match="the model has no stat, only state, stand, route"):
        shown(stat="planned")
