"""What the threaded and the async site share: checking arguments, causing faults, and settling."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from odsbus._client.driver_base import Driver
from odsbus._client.handle_bases import BusBase
from odsbus._errors import Closed, Error, Timeout
from odsbus._events import Gap
from odsbus._protocol.frames import UNCREDITED_RECORDS
from odsbus._protocol.subjects import check_name
from odsbus.testing import _own_clients
from odsbus.testing._testbed import Testbed

DEFAULT_HOSTS = ("alpha", "bravo", "charlie")
MAX_HOSTS = 16
_MAX_ROUNDS = 8
_POLL_S = 0.001

Lack = Callable[[], str | None]  # A condition. It says what is lacking, or None once it holds.
Client = BusBase | str | int


def checked_hosts(hosts: Sequence[str]) -> tuple[str, ...]:
    if isinstance(hosts, str) or not isinstance(hosts, Sequence):
        raise TypeError(f"hosts must be a list of names, not {hosts!r}")
    if not 1 <= len(hosts) <= MAX_HOSTS:
        raise ValueError(f"a site has 1 to {MAX_HOSTS} hosts, not {len(hosts)}")
    for name in hosts:
        check_name(name)
        if "@" in name:
            raise ValueError(f"{name!r} cannot name a host: '@' marks those of other sites")
        if hosts.count(name) > 1:
            raise ValueError(f"two hosts are named {name!r}")
    return tuple(hosts)


class SiteControl:
    """Opens a site in the testbed. Its methods block, and take turns if several threads call."""

    def __init__(self, testbed: Testbed, hosts: Sequence[str]) -> None:
        self.hosts = checked_hosts(hosts)
        self.timeout = 30.0
        self.waits_for_callbacks = True
        self.cleanup = contextlib.ExitStack()
        self._testbed = testbed
        self._lock = threading.Lock()
        self._is_closed = False
        self._sockets: dict[str, str] = testbed.ask("open", self.hosts)
        self._hosts_by_socket = {path: host for host, path in self._sockets.items()}
        self.settle()

    @property
    def drivers(self) -> list[Driver]:
        return _own_clients.drivers_on(self._hosts_by_socket)

    def host(self, name: str) -> str:
        if name not in self.hosts:
            raise ValueError(f"this site has no host {name!r}, only {', '.join(self.hosts)}")
        return name

    def socket(self, host: str | None) -> str:
        return self._sockets[self.hosts[0] if host is None else self.host(host)]

    def side(self, hosts: Sequence[str]) -> list[str]:
        side = {self.host(one) for one in hosts}
        if not 0 < len(side) < len(self.hosts):
            raise ValueError("name the hosts of one side: at least one, and not all")
        return sorted(side)

    def selector(self, client: Client) -> tuple[str, object]:
        """The field of a connection by which the daemons find that client, and its value."""
        if isinstance(client, BusBase):
            return "session", client._driver.core.connection.session
        if not isinstance(client, str | int):
            raise TypeError(f"give a bus, a client's name or a process id, not {client!r}")
        return "name" if isinstance(client, str) else "pid", client

    def settle(self, *change: object, busy_tasks: Lack | None = None) -> bool:
        """With a request to the testbed, it settles both before and after that.

        Returns false if some client has not stopped sending.
        """
        if self._is_closed or self._testbed.is_inherited:
            raise Closed("the site is closed, or was inherited through fork")
        deadline = time.monotonic() + self.timeout
        if not self._lock.acquire(timeout=min(self.timeout, threading.TIMEOUT_MAX)):
            raise Timeout(f"another call has used the site for {self.timeout:g} s")
        try:
            self._testbed.ask("begin_settling")
            if change:
                self._settle(deadline, busy_tasks)
                self._testbed.ask(str(change[0]), *change[1:])
            is_quiet = self._settle(deadline, busy_tasks)
            if change[:1] == ("stop",):
                path = self._sockets[str(change[1])]
                _own_clients.use_default_lease(_own_clients.drivers_on([path]))
            return is_quiet
        finally:
            self._lock.release()

    def _settle(self, deadline: float, busy_tasks: Lack | None) -> bool:
        """In each round the daemons finish their work, and then every client reads a mark.

        A client writes what it has queued after each read. So if nothing has moved while it read
        two marks, it had nothing to send when it read the first.
        """
        ask, quiet_rounds = self._testbed.ask, 0
        wait = partial(self._wait, deadline=deadline)
        for _ in range(_MAX_ROUNDS):
            wait(lambda: ask("finish_work", self._expected_clients()))
            ask("mark")
            wait(partial(ask, "unread_mark"))
            if self.waits_for_callbacks:
                silent = ask("silent_sessions")
                for driver in self.drivers:
                    if driver.core.connection.session not in silent:
                        wait(partial(_own_clients.busy_callback, driver))
                if busy_tasks:
                    wait(busy_tasks)
            quiet_rounds = 0 if ask("take_news") else quiet_rounds + 1
            if quiet_rounds == 2:
                return True
        return False

    def _expected_clients(self) -> list[tuple[str, int, str]]:
        return [
            (self._hosts_by_socket[one.path], one.core.connection.session, one.core.name)
            for one in self.drivers
        ]

    def _wait(self, lack: Lack, deadline: float) -> None:
        while lacking := lack():
            if time.monotonic() >= deadline:
                raise Timeout(f"the site did not settle within {self.timeout:g} s: {lacking}")
            _own_clients.hurry(self.drivers)
            time.sleep(_POLL_S)

    def until_timeout(self) -> Iterator[None]:
        """For each event that `drain` takes."""
        deadline = time.monotonic() + self.timeout
        while time.monotonic() < deadline:
            yield
        raise Timeout(f"events did not stop coming within {self.timeout:g} s")

    def close(self) -> None:
        if self._is_closed or self._testbed.is_inherited:
            return
        self._is_closed = True
        with self._lock:
            with self.cleanup, contextlib.suppress(Error):  # Its process may have been killed.
                self._testbed.ask("resume_all")
            with contextlib.suppress(Error):
                self._testbed.ask("close")


def is_drained(taken: Sequence[object], was_quiet: bool) -> bool:
    """Reading brings more after a `Gap`, and when the daemon has waited for the reader. But while
    some client never stops sending, there is always a little more."""
    is_little = len(taken) < UNCREDITED_RECORDS and not any(isinstance(one, Gap) for one in taken)
    return not taken or (is_little and not was_quiet)


class SiteBase:
    """What a site offers without waiting."""

    def __init__(self, control: SiteControl) -> None:
        self._control = control

    @property
    def hosts(self) -> tuple[str, ...]:
        return self._control.hosts

    def socket(self, host: str | None = None) -> str:
        """The path of a host's socket, by default the first's. It stays the same over restarts."""
        return self._control.socket(host)

    @property
    def timeout(self) -> float:
        """After how many seconds a method raises Timeout."""
        return self._control.timeout

    @timeout.setter
    def timeout(self, seconds: float) -> None:
        if not seconds > 0:
            raise ValueError(f"the timeout must be above 0, not {seconds!r}")
        self._control.timeout = seconds

    @property
    def waits_for_callbacks(self) -> bool:
        """Set this to false while your test keeps a callback from returning."""
        return self._control.waits_for_callbacks

    @waits_for_callbacks.setter
    def waits_for_callbacks(self, waits: bool) -> None:
        self._control.waits_for_callbacks = waits
