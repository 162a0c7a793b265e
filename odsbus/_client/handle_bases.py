"""What the threaded and the async client's public classes share: the parts that never wait."""

from collections.abc import Mapping
from typing import Any

from odsbus._client.core.calls.caller import PendingCall
from odsbus._client.core.inbox import Inbox
from odsbus._client.core.objects.owned_object import OwnedState
from odsbus._client.core.objects.standby_member import StandbyMember
from odsbus._client.core.objects.view import WatchedObjects
from odsbus._client.core.objects.watch_inbox import WatchInbox
from odsbus._client.driver_base import log
from odsbus._events import Gap, ObjectState


class DomainBase:
    """The base of `Domain` and `AsyncDomain`."""

    _name: str

    @property
    def name(self) -> str:
        return self._name


class SubscriptionBase:
    """The base of every handle that yields events: subscriptions, watches and members."""

    _inbox: Inbox

    @property
    def pattern(self) -> str:
        """The subjects, or the tags, that were asked for."""
        return str(self._inbox.spec["pattern"])

    def __repr__(self) -> str:
        return f"<odsbus.{type(self).__name__} {self.pattern}>"

    def _channel_inbox(self) -> Inbox:
        return self._inbox


class WatchBase(SubscriptionBase):
    """The base of `Watch` and `AsyncWatch`."""

    _inbox: WatchInbox

    @property
    def domain(self) -> str:
        return str(self._inbox.spec["domain"])

    @property
    def objects(self) -> Mapping[str, ObjectState]:
        """Each tag's `.attributes` as of the last event handed out, and whether it is `.stale`.

        A value that may be a lease old is stale, even if no event has said so yet.
        """
        return WatchedObjects(self._inbox.view.shown, self._inbox.staleness_test)

    @property
    def synced(self) -> bool:
        """Whether `objects` has every object that matches, right now.

        It is false until the first `Synced`, from each `Gap` to the next one, and while a host that
        has owned objects in this domain is missing.
        """
        return self._inbox.is_synced()

    @property
    def missing(self) -> list[str]:
        """The hosts that are missing right now, even if no `Synced` has named them yet."""
        return self._inbox.missing_hosts()


class ServerBase:
    """The base of `Server` and `AsyncServer`."""

    _inbox: Inbox

    @property
    def patterns(self) -> list[str]:
        return str(self._inbox.spec["pattern"]).split()

    def __repr__(self) -> str:
        return f"<odsbus.{type(self).__name__} {' '.join(self.patterns)}>"

    def _log_gap(self, gap: Gap) -> object:
        patterns = self._inbox.spec["pattern"]
        log.warning("the servant of %s may have missed calls: %s", patterns, gap.reason)
        return None


class MemberBase(SubscriptionBase):
    """The base of `Member` and `AsyncMember`."""

    _inbox: StandbyMember  # type: ignore[assignment]

    @property
    def group(self) -> str:
        return str(self._inbox.spec["group"])

    @property
    def active(self) -> bool:
        """Whether this member acts for its group right now, whatever events are still unread."""
        return self._inbox.active

    def _channel_inbox(self) -> Inbox:
        return self._inbox.watch


class CollectorBase:
    """The base of `Collector` and `AsyncCollector`."""

    _pending_call: PendingCall

    @property
    def missing(self) -> list[str]:
        """The expected names that have not answered so far."""
        return self._pending_call.missing


class OwnedObjectBase:
    """The base of `OwnedObject` and `AsyncOwnedObject`."""

    _owned: OwnedState

    @property
    def tag(self) -> str:
        return str(self._owned.tag)

    @property
    def owned(self) -> bool:
        """False once this client has learnt that writing would raise NotOwner."""
        return self._owned.ended is None

    @property
    def attributes(self) -> dict[str, Any]:
        """A copy of the attributes, as last set."""
        return self._owned.copy_attributes()

    def __repr__(self) -> str:
        return f"<odsbus.{type(self).__name__} {self.tag}>"


def check_callback(callback: object, name: str = "callback") -> None:
    if callback is not None and not callable(callback):
        raise TypeError(f"{name} must be callable, not {type(callback).__name__}")
