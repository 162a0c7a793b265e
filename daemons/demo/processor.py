"""The flight data processor: runs the airport, and owns an object for each thing in it."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any

import odsbus
from odsbus.daemons.demo.airport import DOMAIN, STEPS_PER_MINUTE, Airport

STEP_S = 1 / STEPS_PER_MINUTE  # A minute passes in a second.
_MAX_CATCH_UP_S = 1.0
_HANDOVER = ["startup", "taxi"]
_CONFIRM_S = 0.8


class Processor:
    """Keeps the objects on the bus equal to those of the simulation."""

    def __init__(self, domain: odsbus.Domain) -> None:
        self._domain = domain
        self._owned: dict[str, odsbus.OwnedObject] = {}

    def publish(self, objects: dict[str, dict[str, Any]]) -> dict[str, list[str]]:
        """Sends what has changed. An object that another program took over is left alone.

        Returns, for each flight that was handed to the taxi controller, who did not confirm it.
        """
        handovers: dict[str, list[str]] = {}
        for tag, attributes in objects.items():
            if tag not in self._owned:
                self._owned[tag] = self._domain.create(tag, attributes)
                continue
            old = self._owned[tag].attributes
            if changes := {name: new for name, new in attributes.items() if new != old[name]}:
                with suppress(odsbus.NotOwner):
                    if [old.get("owner"), changes.get("owner")] == _HANDOVER:
                        handovers[tag] = _hand_over(self._owned[tag], changes)
                    else:
                        self._owned[tag].update(changes)
        for tag in self._owned.keys() - objects.keys():
            with suppress(odsbus.NotOwner):
                self._owned.pop(tag).delete()
        return handovers


def _hand_over(flight: odsbus.OwnedObject, changes: dict[str, Any]) -> list[str]:
    try:
        flight.update(changes, confirm=_HANDOVER, timeout=_CONFIRM_S)
    except odsbus.NotConfirmed as error:
        return error.missing
    return []


@contextmanager
def running_processor(airport: Airport, socket: str) -> Iterator[Callable[[], None]]:
    """Yields a check that raises what ended the processor, if anything has.

    It has a thread of its own, so that the displays go on, and turn stale, if its host hangs.
    """
    stopping = threading.Event()
    with ThreadPoolExecutor(1) as pool, odsbus.connect("fdps", socket=socket) as bus:
        try:
            job = pool.submit(_run, airport, Processor(bus.domain(DOMAIN)), stopping)
            yield lambda: job.result() if job.done() else None
        finally:
            stopping.set()


def _run(airport: Airport, processor: Processor, stopping: threading.Event) -> None:
    due = monotonic()
    while not stopping.wait(max(0, due - monotonic())):
        for tag, unconfirmed_by in processor.publish(airport.objects()).items():
            airport.handle_handover(tag, unconfirmed_by)
        airport.step()
        due = max(due + STEP_S, monotonic() - _MAX_CATCH_UP_S)
