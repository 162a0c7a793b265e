"""A site for threaded tests."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, Protocol, TypeVar

import anyio

from odsbus._client.threaded.bus import Bus, connect
from odsbus._errors import Timeout
from odsbus.testing._control import (
    DEFAULT_HOSTS,
    Client,
    SiteBase,
    SiteControl,
    checked_hosts,
    is_drained,
)
from odsbus.testing._testbed import Testbed

_Event = TypeVar("_Event", covariant=True)


class _Events(Protocol[_Event]):
    def get(self, timeout: float | None = None) -> _Event: ...


@contextlib.contextmanager
def local_site(hosts: Sequence[str] = DEFAULT_HOSTS) -> Iterator["LocalSite"]:
    """Start a daemon for each of these names, on a network in memory.

    They end with the block, or with this process.
    """
    checked_hosts(hosts)
    with (
        contextlib.closing(Testbed()) as testbed,
        contextlib.closing(SiteControl(testbed, hosts)) as control,
    ):
        yield LocalSite(control)


class LocalSite(SiteBase):
    """Hosts that fail on demand. Each fault, and each undoing of one, settles before and after."""

    def connect(self, name: str | None = None, *, host: str | None = None, **options: Any) -> Bus:
        """As `odsbus.connect`, by default to the first host. The bus is closed with the site."""
        bus = connect(name, socket=self.socket(host), **options)
        self._control.cleanup.callback(_close, bus)
        return bus

    def settle(self) -> None:
        """Wait until the hosts agree, and every client has all that was sent to it.

        Callbacks in this process have then returned. Other events are left unread.
        """
        self._settle()

    def drain(self, source: _Events[_Event]) -> list[_Event]:
        """Settle, and take the events of a watch, subscription or member, until no more come."""
        events: list[_Event] = []
        in_time = self._control.until_timeout()
        while True:
            was_quiet, start = self._settle(), len(events)
            for _ in in_time:
                try:
                    events.append(source.get(0))
                except Timeout:
                    break
            if is_drained(events[start:], was_quiet):
                return events

    def gap(self, host: str) -> None:
        """Have this host lose packets for good, so that its watches and subscriptions get `Gap`."""
        self._settle("gap", self._control.host(host))

    def drop_data(self, host: str) -> None:
        """Until `heal`, this host loses for good all that other hosts' clients send."""
        self._settle("drop_data", self._control.host(host))

    def partition(self, *hosts: str) -> None:
        """Until `heal`, these hosts and the others cannot hear each other."""
        self._settle("partition", self._control.side(hosts))

    def heal(self) -> None:
        """End every `partition` and `drop_data`."""
        self._settle("heal")

    def silence(self, client: Client) -> None:
        """Until `resume`, its daemon hears nothing from this bus, client name or process id."""
        self._settle("silence", *self._control.selector(client), True)

    def resume(self, client: Client) -> None:
        self._settle("silence", *self._control.selector(client), False)

    def stop(self, host: str, *, crash: bool = False) -> None:
        """End this host's daemon until `start`: as by SIGTERM, or with `crash` as by SIGKILL."""
        self._settle("stop", self._control.host(host), bool(crash))

    def start(self, host: str) -> None:
        self._settle("start", self._control.host(host))

    def restart(self, host: str, *, crash: bool = False) -> None:
        """Stop the daemon, and start it again before any lease has run out."""
        self._settle("restart", self._control.host(host), bool(crash))

    def _settle(self, *change: object) -> bool:
        if any(one.is_async for one in self._control.drivers) and _is_in_task():
            raise RuntimeError(
                "this call would block the event loop of an async client that it waits for: "
                "use open_local_site(), or the fixture odsbus_async_site"
            )
        return self._control.settle(*change)


def _is_in_task() -> bool:
    try:
        anyio.get_current_task()
    except RuntimeError:
        return False
    return True


def _close(bus: Bus) -> None:
    if not bus._driver.core.connected:
        bus._driver.close(0)  # Its daemon is stopped, and is not coming back.
    bus.close()
