"""For programs that pass on the events of others: between sites, or from a recording."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from odsbus._client.core.relay import Ended, Parcel, RelayCore
from odsbus._client.daemon_socket import DaemonSocket, connect_socket
from odsbus._client.threaded.bus import Bus
from odsbus._client.threaded.handles import Watch
from odsbus._clock import boottime
from odsbus._protocol.channel_specs import MAX_HOPS, relayed_watch_spec, routed_patterns
from odsbus._protocol.frames import MAX_FRAME_BYTES as MAX_PARCEL_BYTES
from odsbus._protocol.session_number import SECRET_BYTES
from odsbus._protocol.subjects import Patterns, covers, narrowed
from odsbus._protocol.subjects import check_site as _encoded_site
from odsbus._socket_path import SocketPath, socket_path

if TYPE_CHECKING:
    from odsbus._client.aio.handles import AsyncWatch

__all__ = [
    "MAX_HOPS",
    "MAX_PARCEL_BYTES",
    "Ended",
    "Parcel",
    "Relay",
    "check_site",
    "claim_of",
    "common",
    "watch",
]

_REDIAL_S = 0.1
_Remembered = tuple[bytes, dict[str, Any]] | tuple[bytes, dict[str, Any], bytes, str | None]


def check_site(name: str) -> None:
    """Raises ValueError unless it can be a site's name."""
    _encoded_site(name)


def common(patterns: Iterable[str], others: Iterable[str] = (">",)) -> list[str]:
    """The fewest patterns, sorted, for the subjects that both lists match.

    Raises ValueError for a pattern that cannot cross, and for too many.
    """
    ours, theirs = routed_patterns(patterns), routed_patterns(others)
    both = narrowed((one.encode() for one in ours), (one.encode() for one in theirs))
    index = Patterns(both)
    return routed_patterns(
        one.decode()
        for one in sorted(both)
        if not any(wider != one and covers(wider, one) for wider in index.near(one))
    )


def watch(
    bus: Bus,
    objects: str | Iterable[str],
    remembered: Mapping[str, _Remembered] | None = None,
    *,
    keep: bool = False,
    had_batches: bool = False,
) -> Watch:
    """A watch of any age on `objects`, such as `*.FDS.>` or a list of such patterns. Its tags
    start with their domain.

    It starts out showing `remembered` as stale: by tag, a claim and the attributes, and perhaps
    also the stamp and the owner's name.
    With `keep`, this host gives new watches the objects whose own host is lost, as stale.
    `had_batches` says that the earlier watch has seen batches. Its objects then go only to watches
    that ask for no more than this one, since others would get a part of a batch.
    """
    spec = relayed_watch_spec(objects, keep)
    if keep and had_batches:
        spec["had_batches"] = True
    return Watch(bus._driver, bus._callbacks, spec, None, remembered)


def claim_of(watch: "Watch | AsyncWatch", tag: str) -> bytes:
    """The object's claim as of the last event. With it, a daemon can later tell a new watch what
    has become of the object."""
    return bytes(watch._inbox.view.entries[tag].claim)


class Relay:
    """A connection to this host's daemon, which reconnects by itself. Nothing here blocks.

    Call `poll` when `fileno()` is readable, or writable while `has_unsent`; after any other call;
    and ten times a second.
    """

    def __init__(self, socket: SocketPath = None) -> None:
        self.problem = ""  # Why it is not connected.
        self._core = RelayCore(boottime, os.urandom(SECRET_BYTES), os.getpid())
        self._path = socket
        self._daemon_socket = DaemonSocket(self._core)
        self._dial_at = 0.0

    @property
    def connected(self) -> bool:
        return self._core.connected

    @property
    def has_unsent(self) -> bool:
        return bool(self._daemon_socket.unsent or self._core.controls)

    def fileno(self) -> int:
        """-1 while there is no daemon. It may change with any `poll`."""
        return self._daemon_socket.descriptor if self._daemon_socket.socket else -1

    def open(
        self, site: str, far_site: str, hops: int, imports: Iterable[str], exports: Iterable[str]
    ) -> int:
        """Returns the circuit's number. Its other end must have imports and exports swapped."""
        return self._core.open(site, far_site, hops, imports, exports)

    def send(self, circuit: int, data: bytes) -> None:
        self._core.send(circuit, data)

    def end(self, circuit: int) -> None:
        self._core.end(circuit)

    def poll(self) -> list[Parcel | Ended]:
        core, daemon_socket = self._core, self._daemon_socket
        if daemon_socket.socket is None and boottime() >= self._dial_at:
            self._dial()
        if daemon_socket.socket:
            daemon_socket.read()
            is_alive = core.handle_tick()
            daemon_socket.write()
            if daemon_socket.broken:
                self._hang_up(daemon_socket.problem or "it closed the connection")
            elif not is_alive:
                self._hang_up("it does not answer")
        events, core.events = core.events, []
        return events

    def close(self) -> None:
        if self._daemon_socket.socket:
            self._daemon_socket.hang_up().close()

    def _dial(self) -> None:
        self._dial_at, path = boottime() + _REDIAL_S, self._path
        try:
            self._daemon_socket.attach(connect_socket(path := socket_path(path)))
        except OSError as error:
            self.problem = f"cannot reach the daemon at {path}: {error.strerror or error}"

    def _hang_up(self, cause: str) -> None:
        self.problem = f"lost the daemon: {cause}"
        self.close()


def __dir__() -> list[str]:
    return __all__
