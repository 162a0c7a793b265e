"""What one CORBA subscriber shows, and the calls that keep it in step with a watch."""

from omniORB import CORBA

import odsbus
from odsbus.daemons.iiop.errors import ascii_only
from odsbus.daemons.iiop.orb import describe
from odsbus.daemons.iiop.store import GatewayStore, SavedSubscriber
from odsbus.daemons.iiop.subscribers.callback import UNREACHABLE, SubscriberCallback
from odsbus.daemons.iiop.values import to_attrs

_Values = odsbus.Created | odsbus.Changed | odsbus.Live


class DisplayState:
    """Tracks which objects a subscriber shows, and turns a watch's events into calls.

    The tags are saved, so that a restarted gateway can report the objects deleted meanwhile.
    """

    def __init__(
        self, saved: SavedSubscriber, callback: SubscriberCallback, store: GatewayStore
    ) -> None:
        self._id = saved.id
        self._callback = callback
        self._store = store
        self._may_seem_live = dict.fromkeys(saved.shown, True)
        self._unconfirmed: set[str] = set()  # Shown, but not yet seen by the present watch.
        self._withheld: set[str] = set()  # Shown as stale, as their values do not get through.
        self._cut_off: set[str] = set()  # The connection broke when they were last sent.

    def begin(self, gap: str | None) -> None:
        """Marks everything stale. Call it before the first event of each new watch."""
        self._callback.begin(gap)
        for tag in [tag for tag, live in self._may_seem_live.items() if live]:
            self._stale(tag, gap or "")
        self._unconfirmed = set(self._may_seem_live)
        self._withheld.clear()

    def show(self, event: odsbus.WatchEvent, watch: odsbus.Watch) -> None:
        match event:
            case odsbus.Gap():
                self._callback.call("gap", ascii_only(event.reason))
            case odsbus.Synced():
                is_complete = not event.missing or watch.synced
                for tag in sorted(self._unconfirmed) if is_complete else []:
                    self._delete(tag, "absent")
                self._callback.call("synced", [ascii_only(host) for host in event.missing])
            case odsbus.Stale():
                self._stale(event.tag, event.reason)
            case odsbus.Deleted():
                self._delete(event.tag, event.reason)
            case _ if event.tag in self._withheld:
                state = watch.objects[event.tag]
                self._offer(odsbus.Created(event.tag, state.attributes, state.stale))
            case _:
                self._offer(event)

    def _offer(self, event: _Values) -> None:
        tag = event.tag
        if tag not in self._may_seem_live:
            self._store.set_shown(self._id, tag, True)
        self._may_seem_live[tag] = True
        self._unconfirmed.discard(tag)
        rest = [event.stale] if isinstance(event, odsbus.Created) else []
        try:
            self._callback.call(event.kind, tag, to_attrs(event.attributes), *rest)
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

    def _stale(self, tag: str, reason: str) -> None:
        self._callback.call_about("stale", tag, ascii_only(reason))
        self._may_seem_live[tag] = False

    def _delete(self, tag: str, reason: str) -> None:
        self._callback.call_about("deleted", tag, reason)
        self._store.set_shown(self._id, tag, False)
        del self._may_seem_live[tag]
        for tags in self._unconfirmed, self._withheld, self._cut_off:
            tags.discard(tag)
