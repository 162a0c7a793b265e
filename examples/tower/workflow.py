"""The workflow: on an event, if a condition holds, do an action.

Events and actions are certified, so none is lost while a program is away. An action's id comes from
its event's, so an event that comes again after a crash does not act twice.
"""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import odsbus

Facts = dict[str, Any]  # The event's value, over the present weather.


class Rule(NamedTuple):
    name: str
    event: str
    condition: Callable[[Facts], bool]
    action: Callable[[Facts], tuple[Any, ...]]  # A subject, a method and its arguments.


def is_freezing(facts: Facts) -> bool:
    return bool(facts.get("temperature_c", 1) <= 0)


RULES = [
    Rule(
        "de-icing takes 12 minutes, or 20 for a heavy aircraft",
        "WF.deicing.requested",
        lambda _: True,
        lambda flight: (
            "PLAN",
            "allow_for_deicing",
            flight["tag"],
            20 if flight["wake"] == "H" else 12,
        ),
    ),
    Rule(
        "frost: de-ice at the stands",
        "WF.weather",
        is_freezing,
        lambda _: ("PLAN", "deice_at_stands"),
    ),
    Rule(
        "frost: de-ice a new flight",
        "WF.planned",
        is_freezing,
        lambda _: ("PLAN", "deice_at_stands"),
    ),
    Rule(
        "low visibility: ILS to CAT III",
        "WF.weather",
        lambda weather: weather["visibility_m"] < 550,
        lambda _: ("ILS.25C", "set_category", "CAT III"),
    ),
    Rule(
        "good visibility: ILS to CAT I",
        "WF.weather",
        lambda weather: weather["visibility_m"] >= 550,
        lambda _: ("ILS.25C", "set_category", "CAT I"),
    ),
]


def apply_rules(bus: odsbus.Bus, event: odsbus.Message, weather: Facts) -> None:
    try:
        facts = weather | event.value
        due = [rule for rule in RULES if rule.event == event.subject and rule.condition(facts)]
        actions = {rule.name: rule.action(facts) for rule in due}
    except (KeyError, TypeError) as error:  # Or it would come again, and stop every restart too.
        print(f"{event.subject} from {event.publisher!r} makes no sense: {error!r}", flush=True)
        return
    for name, action in actions.items():
        bus.invoke_oneway(*action, certified=True, id=event.id and f"{event.id} {name}")
        bus.publish("LOG.workflow", {"rule": name, "callsign": facts.get("callsign")})


def main() -> None:
    with odsbus.connect("workflow", timeout=None) as bus:
        bus.certify("PLAN", ["planner"])
        bus.certify("ILS.25C", ["ils"])
        watch = bus.domain("FRA").watch("WX.EDDF", callback=lambda _: None)
        events = bus.subscribe("WF.>", durable="workflow")
        print("ready", flush=True)
        for event in events:
            if isinstance(event, odsbus.Message):
                station = watch.objects.get("WX.EDDF")
                apply_rules(bus, event, station.attributes if station and not station.stale else {})
            event.ack()


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
