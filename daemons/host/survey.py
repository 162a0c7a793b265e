"""Questions that an operator's command puts to every host."""

from typing import TYPE_CHECKING, Any

from odsbus._codec.records import Cursor
from odsbus.daemons.host.connection import Connection
from odsbus.daemons.host.parts import Parts
from odsbus.daemons.host.sources import Source

if TYPE_CHECKING:
    from odsbus.daemons.host.core import Host


class Survey:
    def __init__(self, parts: Parts, host: "Host") -> None:
        self._parts = parts
        self._host = host

    def handle_request(self, connection: Connection, number: int, fields: dict[str, Any]) -> bool:
        """Returns whether it was one of these."""
        return False

    def deliver(self, source: Source, record: Cursor) -> None:
        """A SURVEY or a REPORT."""

    def step(self) -> None:
        """Runs whenever `parts.wake` has asked for it."""
