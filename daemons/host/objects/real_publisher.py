"""The tower paper's RealPublisher: a watching host's copy of one object.

It stands in for the object's owner on this host. Each change crosses the network once, and the
RealPublisher passes it to all local watches. A new watch gets its initial state from here too.
"""

from typing import Any

import cython
from cython.cimports.odsbus.daemons.host.objects.watch import WatchFeed

from odsbus._protocol import kinds
from odsbus._protocol.kinds import Claim
from odsbus._protocol.records import Cursor
from odsbus._protocol.values.attribute_store import AttributeStore
from odsbus._protocol.version_vectors import written
from odsbus.daemons.host.clients.user_limits import User
from odsbus.daemons.host.hosts.source_host import HostState, SourceHost
from odsbus.daemons.host.hosts.unbroken_stream import UnbrokenStream

_SET = cython.declare(cython.int, kinds.SET)
_NO_STREAM = UnbrokenStream()


class RealPublisher(AttributeStore):
    """One object, under the highest claim that this host has seen.

    A watch that reopens gives the tags and claims that it shows (its seeds). An object that is
    known only from a seed has no attributes until a snapshot brings them.
    """

    def __init__(self, key: bytes, claim: Claim, source: SourceHost) -> None:
        AttributeStore.__init__(self, None)
        self.key = key
        self.claim = claim
        self.source = source
        self.watches: list[WatchFeed] = []
        self.following: object = None  # The source's token, while its changes keep this current.
        self.absent: object = None  # The source's token, if its snapshot lacked this object.
        self.seeded_at = 0  # Only a snapshot from this request on can show that it is deleted.
        self.is_second_hand = False  # Its attributes did not come from its claim's owner.
        self.values_from = _NO_STREAM  # It stays when `following` ends.
        self.kept_from: object = None  # The token of a host whose higher claim lacks its writes.
        self.has_unshown_changes = False
        self.is_of_group = False  # It is a standby group's, and batched or only remembered.
        self.charged: tuple[User, int] | None = None  # While only a client remembers it.

    @property
    def claim(self) -> Claim:
        claim: Claim = self._claim
        if self._writes and claim.history:
            return claim._replace(history=written(claim.history, self._writes))
        return claim

    @claim.setter
    def claim(self, claim: Claim) -> None:
        self._claim, self._is_live, self._writes = claim, claim.status == kinds.LIVE, 0

    @property
    def is_lost(self) -> bool:
        """Whether the owner's host is out of reach, or no longer has the object."""
        return self.source.state is not HostState.UP or self.absent is self.source.token

    def handle_change(self, record: Cursor) -> cython.int:
        """A SET or an UPDATE has come from its owner: apply it, and pass it to the watches."""
        if self._decoded is None:
            record.attributes()  # It must be readable all the same.
            return 0
        self._writes += 1
        watch: WatchFeed
        # A stale object's watches get all of it when it is live again. Until then they get
        # only the writes that its owner makes in the knowledge that it stays stale.
        is_shown: cython.bint = self._is_live or (
            self._claim.status == kinds.MARKED and record.keeps_status()
        )
        watches: list[WatchFeed] = self.watches if is_shown else []
        if record.kind == _SET:
            value = record.value()
            if not self.replace(record):
                self.put(record, value)
            for watch in watches:
                watch.show_set(record, value)
        else:
            changes: dict[str, Any] = record.attributes()
            self.merge(record, changes)
            for watch in watches:
                if watch.plain:
                    watch.channel.copy(record)
                else:
                    watch.show_change(record.key(), record, changes)
        if not is_shown:
            self.has_unshown_changes = True
            for watch in self.watches:
                watch.apply_filter(self.key)
        return 0

    def turn_stale(self, status: int, even_if_stale: bool = False) -> None:
        """The watches are told if it was live, or with `even_if_stale`."""
        was_live = self._is_live
        self.claim = self.claim.having(status)
        if was_live or even_if_stale:
            self.show_status(self.claim)

    def charge(self, user: User | None, size: int = 0) -> None:
        """Charge it to the user whose client remembers it, in place of any earlier charge."""
        if self.charged:
            self.charged[0].watch_bytes -= self.charged[1]
        self.charged = (user, size) if user else None
        if user:
            user.watch_bytes += size

    def show_status(self, claim: Claim) -> None:
        for watch in self.watches:
            watch.show_status(self.key, claim)
