"""The steps of the methods that wait for the daemon, such as `subscribe`, `flush` and `close`."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from odsbus._client.core.certified.durable_inbox import CertifiedInbox
from odsbus._client.core.client import ClientCore
from odsbus._client.core.inbox import Inbox
from odsbus._client.core.objects.owned_object import OwnedState
from odsbus._client.core.objects.standby_member import StandbyMember
from odsbus._client.core.objects.view import RememberedObjects
from odsbus._client.core.objects.writes import Creation
from odsbus._client.core.pending_result import Pending, Steps
from odsbus._errors import Timeout
from odsbus._protocol.channel_specs import Spec, checked_timeout, makes_offer, servant_spec
from odsbus._protocol.edits import edit_subject
from odsbus._protocol.subjects import object_key
from odsbus._protocol.values.models import ModelType
from odsbus._results import running_call

CLOSE_S = 1.0
_CREATED_AT_ONCE = 250


def open_channel(
    core: ClientCore,
    spec: Spec,
    remembered: RememberedObjects | None = None,
    model: ModelType | None = None,
) -> Steps[Any]:
    core.check_open()
    inbox, pending = core.open(spec, remembered, model)
    try:
        yield pending.ready, math.inf
        pending.result()
    except BaseException:
        core.channels.close(inbox, unsave=False)
        raise
    return inbox


def take_edits(core: ClientCore, serve: Callable[[Inbox], object]) -> Steps[None]:
    """Open the servant for edits, unless it is open. `serve` has its inbox read."""
    core.check_open()
    core.connection.require_additions("on_edit")
    if core.edit_servant is None or core.edit_servant.error:
        spec = servant_spec(edit_subject("*", core.connection.session))
        inbox, core.edit_servant = core.open(spec)
        serve(inbox)
    opening = core.edit_servant
    if not opening.done:
        yield opening.ready, math.inf
    opening.result()


def close_channel(core: ClientCore, reader: Inbox | StandbyMember, unsave: bool) -> Steps[None]:
    """Waits until the other hosts know that an offer is gone, so that a successor can start."""
    inbox = reader.watch if isinstance(reader, StandbyMember) else reader
    deadline = core.clock() + CLOSE_S
    if isinstance(inbox, CertifiedInbox) and inbox.listener and core.connected:
        yield _acks_settled(core), deadline
    pending = core.channels.close(inbox, unsave)
    is_in_own_call = inbox.is_running_call() and running_call.get(None) is not None
    if not (pending.done or is_in_own_call):
        yield pending.ready, deadline


def create_all(
    core: ClientCore, domain: str, objects: Mapping[str, object], common: Creation
) -> Steps[list[OwnedState]]:
    """`common` has all but the attributes."""
    if not isinstance(objects, Mapping):
        raise TypeError(
            f"objects must map tags to attributes, and not be a {type(objects).__name__}"
        )
    made, unanswered = [], deque[Pending]()
    for key, attributes in [(object_key(domain, tag), one) for tag, one in objects.items()]:
        # Wait only for the older half, so that answers are read while the daemon stays busy.
        if len(unanswered) == 2 * _CREATED_AT_ONCE:
            yield unanswered[_CREATED_AT_ONCE - 1].ready, math.inf
            for _ in range(_CREATED_AT_ONCE):
                unanswered.popleft().result()
        if core.outbox.full:
            yield core.connection.can_queue, math.inf
        owned, pending = core.create(key, replace(common, attributes=attributes))
        made.append(owned)
        unanswered.append(pending)
    for pending in unanswered:
        if not pending.done:
            yield pending.ready, math.inf
        pending.result()
    return made


def flush(core: ClientCore, timeout: float | None) -> Steps[None]:
    core.check_open()
    deadline = core.clock() + checked_timeout(None if timeout is None else max(0, timeout))
    acks_settled, pending = _acks_settled(core), core.requests.flush()
    if not (yield from core.requests.await_reply(pending, deadline)):
        raise Timeout(f"not every host acknowledged within {timeout} s")
    pending.result()
    if not (acks_settled() or (yield acks_settled, deadline)):
        raise Timeout(f"the acknowledgements were not stored within {timeout} s")
    if core.closed:
        core.check_open()


def prepare_to_close(core: ClientCore, timeout: float) -> Steps[None]:
    """Give the daemon everything that is unsent, and withdraw this client's offers."""
    start, offers = core.clock(), [one for one in core.channels.inboxes if makes_offer(one.spec)]

    def calls_finished() -> bool | None:
        return not any(inbox.is_running_call() for inbox in offers) or None

    if not calls_finished():  # The running call may be the one that is closing the bus.
        yield calls_finished, start + timeout / 2
    if core.has_published():
        yield core.requests.flush(taken_only=True).ready, start + timeout
    if core.acks.settled < core.acks.given:
        yield _acks_settled(core), start + timeout
    withdrawals = [core.channels.close(inbox, unsave=False) for inbox in offers]
    if withdrawals:
        yield (lambda: all(one.done for one in withdrawals) or None), start + timeout
    core.say_goodbye()


def _acks_settled(core: ClientCore) -> Callable[[], bool | None]:
    given = core.acks.given
    return lambda: core.acks.settled >= given or bool(core.closed) or None
