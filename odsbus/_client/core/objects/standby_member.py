"""A member of a hot-standby group: it follows the group's objects, ready to take them over.

While it is active it also merges. The daemon gives it each version of an object that a partition
has left out of the current one. If that version includes all writes of the current one, it replaces
it. If each has writes that the other lacks, the object turns stale and the application chooses.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from odsbus._client.core.connection import DaemonConnection
from odsbus._client.core.inbox import DAEMON_LOST
from odsbus._client.core.lease import ClientLease
from odsbus._client.core.objects.owned_object import OwnedState
from odsbus._client.core.objects.ownership import Ownership
from odsbus._client.core.objects.standby_event_reader import Activate, StandBy, Unmerged, Version
from odsbus._client.core.objects.view import comparable_form
from odsbus._client.core.objects.watch_inbox import WatchInbox
from odsbus._client.core.objects.writes import Creation
from odsbus._client.core.pending_result import Pending
from odsbus._errors import Refused
from odsbus._events import Active, Changed, Created, Deleted, Gap, Live, Stale, Standby
from odsbus._protocol import kinds, stamps
from odsbus._protocol.subjects import covers, key_pattern
from odsbus._protocol.values.copies import copied
from odsbus._protocol.version_vectors import are_related, includes

_STOOD_DOWN = "belongs to a group whose active member this client no longer is"
_UNREAD_EVENTS = 16
_HANDOVER = 1 / 6  # Of the lease. If no successor has the objects by then, they turn stale.


class StandbyMember:
    """Takes over, merges and gives up a group's objects, as the daemon directs.

    It reads its watch as soon as records arrive, whatever the application is doing. To a driver it
    looks like an inbox of `Active` and `Standby` events.
    """

    is_catching_up = False

    def __init__(
        self,
        connection: DaemonConnection,
        lease: ClientLease,
        ownership: Ownership,
        watch: WatchInbox,
        handle_for: Callable[[OwnedState], Any],
        on_edit: Any,
    ) -> None:
        self.watch = watch
        self.spec = watch.spec
        self.on_ready: Callable[[], None] | None = None
        self._connection = connection
        self._lease = lease
        self._ownership = ownership
        self._handle_for = handle_for
        self._on_edit = on_edit
        self._pattern = key_pattern(self.spec["domain"], self.spec["pattern"])
        self._events: deque[Active[Any] | Standby] = deque()
        self._active_on = 0  # The channel on which the daemon made it active.
        self._term = 0
        self._until = 0.0  # On the daemon's clock.
        self._mark_at = math.inf
        self._has_had_event = self._active_event_due = False
        self._renewing = self._saw_other_active = False
        self._is_doubted = False  # The objects that it is about to take over may be outdated.
        self._stale: set[str] = set()  # According to the watch's events.
        self._live_until: dict[str, float] = {}  # Of objects that were lost while they were live.
        self._unmerged: dict[str, list[Version]] = {}  # They wait for the takeover that follows.
        self._conflicting: dict[str, list[Version]] = {}  # Other versions of objects in conflict.
        # The view as it was when the daemon was lost. The next daemon does not know these versions.
        self._before_loss: dict[str, tuple[int, Version]] = {}
        self._unreported: set[str] = set()  # Conflicts of which the application has had no event.
        watch.on_ready = self._follow
        self._follow()

    @property
    def active(self) -> bool:
        """Checks the clock, so that the answer is right even in a process that was just resumed."""
        is_told = bool(self._active_on) and self.watch.ended is None
        return is_told and not self._lease.has_passed(self._until) and self._lease.is_well()

    @property
    def ended(self) -> Any:
        return self.watch.ended

    def governs(self, key: bytes) -> bool:
        """Whether the object belongs to this member's group."""
        return covers(self._pattern, key)

    def has_input(self) -> bool:
        return bool(self._events)

    def pop(self) -> Any:
        is_open = self.ended is None or isinstance(self.ended, Refused)  # Standby is still due.
        if not (self._events and is_open):
            return None
        event = self._events.popleft()
        if isinstance(event, Active) and not self._events:
            if self.watch.view.has_batches and self._active_on:
                event = self._active_event()  # A batch may have created or deleted objects since.
            self._unreported -= event.conflicts.keys()
        return event

    def extend(self, channel: int, until: float) -> None:
        """The daemon allows this member to stay active until that time."""
        if channel == self._active_on:
            self._until = max(self._until, until)

    def check_active(self) -> bool:
        """As `active`, but also stands down if the time has run out, which queues the event."""
        if self._active_on and self.ended is None and not self.active:
            self._stand_down("it was silent, or could not hear its daemon in time")
            self._renew()
        return self.active

    def handle_tick(self) -> None:
        self.check_active()
        if self._connection.clock() >= self._mark_at:
            self._mark_unattended()

    def create(self, owned: OwnedState, creation: Creation) -> Pending:
        """The application's `create()`. The new version replaces all that it has been told of."""
        tag, others = owned.tag, self._ownership.owned.values()
        if not any(one.is_batched and one.member is self for one in reversed(others)):
            self._acknowledge_loss()
        is_undecided = tag in self._unreported
        parents = [] if is_undecided else list(self._conflicting.get(tag, ()))
        if own := self._own_version(tag):  # Not one that is only in the view: that is a conflict.
            parents.append(own)
        version_history = self._ownership.new_branch([one.history for one in parents], 1)
        status = kinds.CONFLICT if is_undecided else creation.status
        pending = self._create(owned, replace(creation, status=status), version_history)
        if not is_undecided:
            self._conflicting.pop(tag, None)
        return pending

    def settle_conflict(self, owned: OwnedState) -> None:
        """The application is about to write an object that is in conflict."""
        # A write that was made without knowing of the conflict does not settle it.
        if owned.tag not in self._unreported or self.ended:
            others = self._conflicting.pop(owned.tag, ())
            parents = [*(one.history for one in others), owned.history]
            creation = replace(owned.as_creation(), status=kinds.MARKED)
            self._create(owned, creation, self._ownership.new_branch(parents, 1))

    def _create(self, owned: OwnedState, creation: Creation, version_history: bytes) -> Pending:
        creation.on_edit, owned.member = self._on_edit, self
        with self._ownership.atomically(owned.is_batched):
            return self._ownership.create(owned, creation, version_history)

    # Following the watch.

    def _follow(self) -> None:
        with ExitStack() as run:
            self._read_events(run)
        if self._active_event_due:
            self._queue_active()

    def _read_events(self, run: ExitStack) -> None:
        is_atomic, replaced = False, list[str]()
        while (event := self.watch.pop()) is not None:
            # Batched objects are taken over, and merged, all at once.
            if (
                self.watch.view.has_batches
                and not is_atomic
                and isinstance(event, Activate | Unmerged)
            ):
                is_atomic = True
                run.enter_context(self._ownership.atomically(True))
            if isinstance(event, Gap) and event.reason is DAEMON_LOST:
                self._note_versions_before_loss()
            elif isinstance(event, Created | Changed | Live | Deleted) and self._before_loss:
                replaced.append(event.tag)
            if replaced and not getattr(event, "more", False):
                self._guard_versions(replaced)
                replaced.clear()
            if isinstance(event, Activate):
                self._take_over(event)
            elif isinstance(event, StandBy):
                self._stand_down(event.reason, event.is_handover)
                self._connection.outbox.add(kinds.ROLE, b"", self.watch.channel)
            elif isinstance(event, Unmerged) and not is_atomic and self.check_active():
                self._merge(event.tag, [event.version])
            elif isinstance(event, Unmerged):
                earlier = self._unmerged.get(event.tag, ())
                self._unmerged[event.tag] = _latest([*earlier, event.version])
            elif isinstance(event, Gap) and self._active_on not in (0, self.watch.channel):
                self._stand_down(event.reason)
            elif isinstance(event, Deleted):
                self._live_until.pop(event.tag, None)
                self._stale.discard(event.tag)
            elif isinstance(event, Created | Live | Stale):
                self._note(event)
            elif isinstance(event, Changed):
                self.watch.view.entries[event.tag].written_at = self._connection.clock()
        if is_atomic and self._unmerged and self.check_active():
            unmerged, self._unmerged = self._unmerged, {}
            for tag, versions in unmerged.items():  # No takeover has followed them.
                self._merge(tag, versions)

    def _note_versions_before_loss(self) -> None:
        view = self.watch.view
        for tag in [one for one in view.entries if view.entries[one].history and self._lacks(one)]:
            epoch = kinds.unpack_claim(view.entries[tag].claim).epoch
            self._before_loss.setdefault(tag, (epoch, self._viewed_version(tag)[0]))
        for tag, claim in self._inherited_deletions().items():
            self._before_loss.setdefault(tag, (claim.epoch, Version(claim.history, None)))

    def _guard_versions(self, tags: list[str]) -> None:
        """Send a version to be merged if a new daemon replaces it by one that lacks its writes.
        Batched ones are sent all together."""
        view = self.watch.view
        undone = [tag for tag in tags if self._is_undone(tag)]
        with self._ownership.atomically(view.has_batches and bool(undone)):
            for tag in list(self._before_loss) if view.has_batches and undone else undone:
                epoch, old = self._before_loss[tag]
                self._ownership.send_version(self._key(tag), epoch, *old)
        for tag in list(self._before_loss) if view.has_batches and undone else tags:
            self._before_loss.pop(tag, None)

    def _is_undone(self, tag: str) -> bool:
        viewed = self.watch.view.entries.get(tag)
        if not (viewed and viewed.history and tag in self._before_loss):
            return False
        _, old = self._before_loss[tag]
        is_same_object = old.attributes is not None or are_related(viewed.history, old.history)
        return is_same_object and not includes(viewed.history, old.history)

    def _inherited_deletions(self) -> dict[str, kinds.Claim]:
        view, session = self.watch.view, self._connection.session
        return {
            tag: claim
            for tag, claim in view.deletions.items()
            if claim.session != session and tag not in view.entries
        }

    def _note(self, event: Created | Live | Stale) -> None:
        viewed = self.watch.view.entries[event.tag]
        if not isinstance(event, Stale):
            viewed.written_at = self._connection.clock()
        if not isinstance(event, Stale) or viewed.status == kinds.MARKED:
            self._live_until.pop(event.tag, None)
        elif event.tag not in self._stale:  # Else only the reason has changed.
            self._live_until[event.tag] = self._connection.clock()
        is_stale = isinstance(event, Stale) or (isinstance(event, Created) and event.stale)
        (self._stale.add if is_stale else self._stale.discard)(event.tag)
        if self._active_on and self._lacks(event.tag):  # Another was active beyond a partition.
            claim = kinds.unpack_claim(viewed.claim)
            self._saw_other_active |= claim.session != self._connection.session
            self._renew()

    def _renew(self) -> None:
        """Ask the daemon to state this member's role again."""
        if not self._renewing:
            self._renewing = True
            self._connection.outbox.add(kinds.ROLE, kinds.RENEW, self.watch.channel)

    def _lacks(self, tag: str) -> bool:
        """Whether an object in the view still has to be taken over."""
        viewed = self.watch.view.entries[tag]
        claim = kinds.unpack_claim(viewed.claim)
        owned = self._ownership.owned.get(self._key(tag))
        if claim.session == self._connection.session:
            return owned is None and viewed.stale  # If it is live, its deletion is on the way.
        return owned is None or 0 < owned.epoch <= claim.epoch

    # Taking over, and merging.

    def _take_over(self, order: Activate) -> None:
        unmerged, self._unmerged, self._renewing = self._unmerged, {}, False
        self._is_doubted |= order.is_doubted
        if self._lease.has_passed(order.until):  # This process was stopped, and the order is old.
            self.check_active()
            self._renew()
            return
        is_new_term = not self._active_on or order.term != self._term
        self._active_event_due |= is_new_term or self._saw_other_active
        self._active_on, self._saw_other_active = self.watch.channel, False
        self._term, self._until, self._mark_at = order.term, order.until, math.inf
        self._acknowledge_loss()
        for lost in self._ownership.lost_batches():  # The daemon may not have read them yet.
            if self.governs(lost.key):
                version = Version(lost.history, lost.copy_attributes(), lost.stamp())
                unmerged[lost.tag] = _latest([*unmerged.get(lost.tag, ()), version])
        # They are repeated, so that a host which has missed one gets it with the objects.
        for tag, claim in self._inherited_deletions().items():
            unmerged[tag] = _latest([*unmerged.get(tag, ()), Version(claim.history, None)])
        lacking = [tag for tag in self.watch.view.entries if self._lacks(tag)]
        for owned in self._owned():
            owned.ended, owned.member = None, self
            owned.on_edit = self._on_edit
        for tag in dict.fromkeys([*lacking, *unmerged]):
            self._merge(tag, unmerged.get(tag, []))
        self._is_doubted = False
        for owned in self._owned():
            if owned.status == kinds.NO_ACTIVE_MEMBER:
                owned.status = kinds.LIVE
                owned.restore()
                if not owned.epoch:
                    self._ownership.await_epoch(owned)

    def _acknowledge_loss(self) -> None:
        """If another member has taken its batched objects, the daemon takes no batch until this."""
        if self._ownership.has_batched and self._connection.has_additions:
            self._connection.outbox.add(kinds.ROLE, kinds.TAKING_OVER, self.watch.channel)

    def _merge(self, tag: str, incoming: list[Version]) -> None:
        own, conflicting = self._own_version(tag), self._conflicting.get(tag, [])
        is_lacking = tag in self.watch.view.entries and self._lacks(tag)
        viewed = self._viewed_version(tag) if is_lacking else []
        if viewed and not (own and are_related(own.history, viewed[0].history)):
            own = None  # The tag has been created anew since.
        known = [*viewed, *([own] if own else []), *conflicting]
        versions = _latest([*known, *incoming])
        # The deletion of an earlier object of that tag does not count.
        versions = [one for one in versions if not _is_unrelated_deletion(one, versions)]
        is_owned = self._key(tag) in self._ownership.owned and not is_lacking
        if conflicting and is_owned and versions == _latest(known):
            return  # The same conflict, once more.
        versions.sort(key=lambda one: one.attributes is None)
        try:
            self._adopt(tag, versions, self._inherited(tag, is_lacking, bool(incoming)))
        except ValueError as error:  # Another client library wrote it.
            self._connection.warnings.append(f"{tag} cannot be taken over: {error}")
        self._active_event_due |= is_lacking or versions != [own]

    def _adopt(self, tag: str, versions: list[Version], creation: Creation) -> None:
        """Claim the object with the first of these versions, of which none includes another."""
        key, first, ownership = self._key(tag), versions[0], self._ownership
        if len(_distinct_values(versions)) > 1:
            creation.status, self._conflicting[tag] = kinds.CONFLICT, versions[1:]
            version_history = ownership.new_branch([first.history], 0)
            self._unreported.add(tag)
            self._connection.warnings.append(
                f"{tag} was written on both sides of a partition, and is stale until it is written "
                "again: see Active.conflicts"
            )
        else:
            self._conflicting.pop(tag, None)
            parents = [one.history for one in reversed(versions)]
            version_history = ownership.new_branch(parents, int(len(versions) > 1))
        if first.attributes is None:
            ownership.delete_version(key, version_history)
            return
        creation.attributes, creation.times = first.attributes, first.stamp[stamps.NUMBER_BYTES :]
        # The application's handle, if it has one, stays valid.
        self._create(
            ownership.owned.get(key) or ownership.new_object(key), creation, version_history
        )

    def _inherited(self, tag: str, is_lacking: bool, is_merged: bool) -> Creation:
        """What an object keeps through a takeover or a merge, besides its attributes."""
        owned, viewed = self._ownership.owned.get(self._key(tag)), self.watch.view.entries.get(tag)
        creation = owned.as_creation() if owned else Creation({})
        was_marked = bool(owned and owned.status == kinds.MARKED)
        if viewed and (is_lacking or not owned):
            was_marked = viewed.status == kinds.MARKED
            creation.reason, creation.interval_s = viewed.owner_reason, viewed.interval_s
            creation.written_at = viewed.written_at
        creation.status = self._status_for(tag, is_lacking, is_merged)
        if not (creation.status and was_marked):
            creation.reason = (creation.reason or kinds.INHERITED) if creation.status else ""
        return creation

    def _status_for(self, tag: str, is_lacking: bool, is_merged: bool) -> int:
        """Values that were not live until recently stay stale until the application writes."""
        if self._is_doubted:
            return kinds.MARKED
        if not is_lacking:
            owned = self._ownership.owned.get(self._key(tag))
            return kinds.MARKED if owned and owned.status == kinds.MARKED else kinds.LIVE
        if not self.watch.view.entries[tag].stale:
            return kinds.LIVE
        if tag not in self._live_until:
            return kinds.MARKED
        # A version to merge shows that another member has looked after it until now.
        is_recent = self._connection.clock() - self._live_until[tag] < 2 * self._lease.lease_s
        return kinds.LIVE if is_recent or is_merged else kinds.MARKED

    def _own_version(self, tag: str) -> Version | None:
        key = self._key(tag)
        if owned := self._ownership.owned.get(key):
            return Version(owned.history, owned.copy_attributes(), owned.stamp())
        deletion = self._ownership.deletions.get(key)
        return Version(deletion.history, None) if deletion else None

    def _viewed_version(self, tag: str) -> list[Version]:
        viewed = self.watch.view.entries.get(tag)
        return [Version(viewed.history, viewed.copy_attributes(), viewed.stamp())] if viewed else []

    # Standing down, and telling the application.

    def _stand_down(self, reason: str, is_handover: bool = False) -> None:
        if self._active_event_due:
            self._queue_active()
        was_active, self._active_on, self._renewing = self._active_on, 0, False
        if was_active:
            for owned in self._owned():
                owned.ended = _STOOD_DOWN
            self._mark_at = self._connection.clock() + self._lease.lease_s * _HANDOVER
            if not is_handover:
                self._mark_unattended()
        if was_active or not self._has_had_event:
            self._queue_event(Standby(reason))

    def _mark_unattended(self) -> None:
        """Turn the objects stale: a member that this host cannot hear may be writing them."""
        self._mark_at = math.inf
        for owned in self._owned():
            if owned.status == kinds.LIVE:
                owned.mark(kinds.NO_ACTIVE_MEMBER)

    def _key(self, tag: str) -> bytes:
        return f"{self.spec['domain']}.{tag}".encode()

    def _owned(self) -> list[OwnedState]:
        return [one for key, one in self._ownership.owned.items() if self.governs(key)]

    def _queue_active(self) -> None:
        self._active_event_due = False
        # A merge changes the handles of an unread event, but cannot add to them.
        if self.watch.view.has_batches and self._events and isinstance(self._events[-1], Active):
            self._events.pop()
        self._queue_event(self._active_event())

    def _active_event(self) -> Active[Any]:
        objects = {owned.tag: owned for owned in self._owned()}
        self._conflicting = {
            tag: conflicting
            for tag, conflicting in self._conflicting.items()
            if tag in objects and objects[tag].status == kinds.CONFLICT
        }
        self._unreported &= self._conflicting.keys()
        conflicts = {}
        for tag, conflicting in self._conflicting.items():
            values = _distinct_values([Version(b"", objects[tag].attributes), *conflicting])
            conflicts[tag] = [one and copied(one) for one in values]
        handles = {tag: self._handle_for(owned) for tag, owned in objects.items()}
        return Active(handles, self._term, conflicts)

    def _queue_event(self, event: Active[Any] | Standby) -> None:
        self._has_had_event = True
        self._events.append(event)
        if len(self._events) > _UNREAD_EVENTS:  # Each Active has all that the earlier ones had.
            self._events.popleft()
        if self.on_ready:
            self.on_ready()


def _latest(versions: Iterable[Version]) -> list[Version]:
    """The versions that no other includes. Of two that include each other, the first is kept."""
    kept: list[Version] = []
    for version in versions:
        if not any(includes(one.history, version.history) for one in kept):
            kept = [one for one in kept if not includes(version.history, one.history)]
            kept.append(version)
    return kept


def _is_unrelated_deletion(version: Version, versions: list[Version]) -> bool:
    if version.attributes is not None:
        return False
    others = [one for one in versions if one.attributes is not None]
    return bool(others) and not any(are_related(one.history, version.history) for one in others)


def _distinct_values(versions: Iterable[Version]) -> list[dict[str, Any] | None]:
    by_form: dict[object, dict[str, Any] | None] = {}
    for _, attributes, _ in versions:
        in_order = attributes and dict(sorted(attributes.items()))
        by_form.setdefault(comparable_form(in_order), attributes)
    return list(by_form.values())
