"""The atomic run that a client's frame is in the middle of."""

from odsbus._errors import DecodeError
from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.objects.owned_entry import OwnedEntry
from odsbus.daemons.host.objects.owners import Owners
from odsbus.daemons.host.stream import Stream


class ClientBatch:
    """Keeps a client's batch in one run of the stream.

    The client has already applied the batch to its own copy, so it cannot be refused as a whole. If
    a rule or a limit stops one of its records, the owner loses the batch's other objects too. They
    turn stale within the same run, so no watch shows part of the batch as live.
    """

    def __init__(self, stream: Stream, owners: Owners) -> None:
        self.is_refused = False
        self._stream = stream
        self._owners = owners
        self._entries: list[OwnedEntry] | None = None  # None between batches.

    def begin(self) -> None:
        if self._entries is not None:
            raise DecodeError("a batch begins inside another")
        self._entries, self.is_refused = [], False
        self._stream.begin_atomic()

    def add(self, entry: OwnedEntry) -> None:
        assert self._entries is not None
        entry.is_batched = True
        self._entries.append(entry)

    def end(self, connection: Connection, is_whole: bool) -> None:
        if self._entries is None:
            return
        table = self._owners.table
        entries = [one for one in dict.fromkeys(self._entries) if table.get(one.key) is one]
        still_owned = [one for one in entries if one.writer is connection]
        self._entries = None
        if self.is_refused or not is_whole or len(still_owned) < len(entries):
            for entry in still_owned:
                self._owners.revoke_access(entry, "another change of its batch was refused")
        self._stream.end_atomic()
