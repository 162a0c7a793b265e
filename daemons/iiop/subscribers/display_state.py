"""What one CORBA subscriber shows, and the calls that keep it in step with a watch."""

from omniORB import CORBA

import odsbus
from odsbus.daemons.iiop.errors import ascii_only
from odsbus.daemons.iiop.orb import describe
from odsbus.daemons.iiop.store import GatewayStore, SavedSubscriber
from odsbus.daemons.iiop.subscribers.callback import UNREACHABLE, SubscriberCallback
from odsbus.daemons.iiop.subscribers.freshness import SubscriberFreshness
from odsbus.daemons.iiop.subscribers.orb_limits import OrbLimits
from odsbus.daemons.iiop.subscribers.postponed import PostponedObjects

_Values = odsbus.Created | odsbus.Changed | odsbus.Live


class DisplayState:
    """Tracks which objects a subscriber shows, and turns a watch's events into calls.

    The tags are saved, so that a restarted gateway can report the objects deleted meanwhile.
    """

    _watch: odsbus.Watch
    _freshness: SubscriberFreshness
    _postponed: PostponedObjects

    def __init__(
        self,
        saved: SavedSubscriber,
        callback: SubscriberCallback,
        store: GatewayStore,
        limits: OrbLimits,
    ) -> None:
        self._id = saved.id
        self._callback = callback
        self._store = store
        self._limits = limits
        self._shown = set(saved.shown)
        self._live = set(saved.shown)  # Those that the subscriber may take for live.
        self._unseen: set[str] = set()  # Shown, but not yet seen by the present watch.
        self._withheld: set[str] = set()  # Shown as stale, as their values do not get through.
        self._cut_off: set[str] = set()  # The connection broke when they were last sent.
        self._late: set[str] = set()  # Shown as stale, though the watch still has them as live.
        self._doubted: list[str] = []  # Shown as live at the watch's last gap.
        self._recovered: list[str] = []  # Those of `_late` that may be live again.
        self._missing: list[str] | None = None  # As last sent with `synced`. None after a gap.
        self._is_in_batch = False  # The watch's objects are ahead of the events shown so far.
        self._is_catching_up = False  # From the watch's gap to its `Synced`.

    @property
    def has_spare_work(self) -> bool:
        return bool(self._recovered or (self._postponed.tags and not self._is_catching_up))

    def begin(self, gap: str | None) -> None:
        """Marks everything stale, and only then starts a lease. Call it before each new watch."""
        self._callback.forget_lease()
        if gap:
            self._gap(gap)
        for tag in sorted(self._live):
            self._stale(tag, gap or "")
        self._unseen = set(self._shown)
        for tags in self._withheld, self._late, self._doubted, self._recovered:
            tags.clear()
        self._callback.start_lease()

    def follow(
        self, watch: odsbus.Watch, freshness: SubscriberFreshness, patience_s: float
    ) -> None:
        """`patience_s` is how long whole objects may hold up the events behind them."""
        self._watch, self._freshness = watch, freshness
        self._postponed = PostponedObjects(patience_s)
        self._is_in_batch = self._is_catching_up = False

    def review(self) -> None:
        """Marks the objects of late sources stale, and decides until when heartbeats may be sent.

        Call it between events.
        """
        callback, freshness = self._callback, self._freshness
        callback.check_lease()
        if not self._has_doubted_objects():
            freshness.take_report()
        has_changed = freshness.find_late(callback.renewal_at)
        if self._missing is not None and not freshness.is_synced:
            self._gap("news from the bus is late")
        if has_changed:
            self._mark_late_objects()
            self._recovered = list(self._late)
        callback.renewable_until = freshness.renewable_until
        is_behind = self._recovered or self._postponed.tags or self._is_in_batch
        if freshness.is_synced and not is_behind and self._missing != self._watch.missing:
            self._missing = list(self._watch.missing)
            callback.call("synced", [ascii_only(host) for host in self._missing])

    def do_spare_work(self) -> None:
        """Sends one postponed or recovered object. Events go first, or they would be late."""
        freshness, postponed = self._freshness, self._postponed.tags
        if postponed and not self._is_catching_up:
            tag = next(iter(postponed))
            self._offer_present(tag, is_creation=postponed.pop(tag))
            return
        while self._recovered:
            tag = self._recovered.pop()
            is_waiting = tag in self._late and not (tag in self._withheld or tag in postponed)
            if is_waiting and freshness.is_confirmed_live(tag) and not freshness.why_late(tag):
                self._offer(odsbus.Live(tag, self._watch.objects[tag].attributes))
                return

    def show(self, event: odsbus.WatchEvent) -> None:
        if not isinstance(event, odsbus.Gap | odsbus.Synced):  # These can come within a batch.
            self._is_in_batch = event.more
        match event:
            case odsbus.Gap():
                self._is_catching_up = True
                self._gap(event.reason)
                self._doubted = list(self._live)
            case odsbus.Synced():  # `review` passes it on.
                self._is_catching_up = False
                is_complete = not event.missing or self._watch.synced
                for tag in sorted(self._unseen) if is_complete else []:
                    self._delete(tag, "absent")
                self._recovered = list(self._late)
            case odsbus.Stale() if event.tag in self._postponed.tags:
                self._late.discard(event.tag)
            case odsbus.Stale() if event.tag in self._late:
                self._late.remove(event.tag)
                self._pass_owners_reason(event.tag)
            case odsbus.Stale():
                self._stale(event.tag, event.reason)
            case odsbus.Deleted():
                was_postponed = self._postponed.tags.pop(event.tag, None) is not None
                if event.tag in self._shown or not was_postponed:
                    self._delete(event.tag, event.reason)
            case _ if self._must_postpone(event):
                self._postpone(event)
            case _ if event.tag in self._withheld:
                self._offer_present(event.tag, is_creation=True)
            case _:
                self._offer(event)
        if not self._freshness.has_unread_events:
            self._postponed.note_watch_empty()

    def _must_postpone(self, event: _Values) -> bool:
        if event.tag in self._postponed.tags:
            return True
        if event.tag in self._live:  # Its old values would pass for current.
            return False
        if isinstance(event, odsbus.Changed):
            return event.tag in self._late and (self._freshness.is_all_late or self.has_spare_work)
        return self._postponed.must_wait()

    def _postpone(self, event: _Values) -> None:
        tags = self._postponed.tags
        tags[event.tag] = tags.get(event.tag, False) or isinstance(event, odsbus.Created)
        self._unseen.discard(event.tag)
        if self._missing is not None and not isinstance(event, odsbus.Changed):
            self._gap("many objects have come at once")

    def _offer_present(self, tag: str, is_creation: bool) -> None:
        is_stale = not self._freshness.is_confirmed_live(tag)
        attributes = self._watch.objects[tag].attributes
        if is_creation or is_stale or tag in self._withheld:
            self._offer(odsbus.Created(tag, attributes, is_stale))
        else:
            self._offer(odsbus.Live(tag, attributes))

    def _pass_owners_reason(self, tag: str) -> None:
        """For an object that the subscriber has been told is stale, but not why."""
        if reason := self._freshness.owners_reason(tag):
            self._stale(tag, reason)

    def _has_doubted_objects(self) -> bool:
        """After a gap, values get older until the daemon has sent their objects again."""
        while self._doubted:
            tag = self._doubted[-1]
            is_sent = not self._is_in_batch and self._freshness.is_confirmed_live(tag)
            if tag in self._live and not is_sent:
                return True
            self._doubted.pop()
        return False

    def _mark_late_objects(self) -> None:
        # If nothing stays live, no harm is done when these calls outlast the lease.
        if is_all_late := self._freshness.is_all_late:
            self._callback.forget_lease()
        for tag in sorted(self._live):
            if why := self._freshness.why_late(tag):
                self._stale(tag, why)
                self._late.add(tag)
        if is_all_late:
            self._callback.start_lease()

    def _offer(self, event: _Values) -> None:
        tag = event.tag
        if tag not in self._shown:
            self._store.set_shown(self._id, tag, True)
            self._shown.add(tag)
        self._unseen.discard(tag)
        if isinstance(event, odsbus.Live) or (
            isinstance(event, odsbus.Created) and not event.stale
        ):
            if self._freshness.why_late(tag):
                event = odsbus.Created(tag, event.attributes, True)
                self._late.add(tag)
            else:
                self._late.discard(tag)
                self._live.add(tag)
        rest = [event.stale] if isinstance(event, odsbus.Created) else []
        attributes = event.attributes
        if isinstance(event, odsbus.Changed):  # The IDL has no removal.
            attributes = attributes | dict.fromkeys(event.removed)
        try:
            self._callback.call(event.kind, tag, self._limits.to_attrs(attributes), *rest)
        except UNREACHABLE:
            raise
        except (ValueError, CORBA.SystemException) as error:
            # An ORB closes the connection on a message that it finds too long. One break may be
            # chance, so withhold the values only after the second.
            if isinstance(error, CORBA.COMM_FAILURE) and tag not in self._cut_off:
                self._cut_off.add(tag)
                raise
            if tag not in self._withheld:
                if isinstance(event, odsbus.Created):
                    self._callback.call_about("created", tag, [], True)
                self._stale(tag, f"its values cannot be passed to you: {describe(error)}")
                self._withheld.add(tag)
        else:
            self._withheld.discard(tag)
            self._cut_off.discard(tag)
            if tag in self._late:
                self._live.discard(tag)
            elif isinstance(event, odsbus.Created) and event.stale:
                self._pass_owners_reason(tag)

    def _gap(self, reason: str) -> None:
        self._callback.call("gap", ascii_only(reason))
        self._missing = None

    def _stale(self, tag: str, reason: str) -> None:
        self._callback.call_about("stale", tag, ascii_only(reason))
        self._live.discard(tag)

    def _delete(self, tag: str, reason: str) -> None:
        self._callback.call_about("deleted", tag, reason)
        self._store.set_shown(self._id, tag, False)
        for tags in (
            self._shown,
            self._live,
            self._unseen,
            self._withheld,
            self._cut_off,
            self._late,
        ):
            tags.discard(tag)
