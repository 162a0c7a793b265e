"""The operations that must first find an object's owner: `edit`, and `create(take_over=False)`."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from odsbus._client.core.client import ClientCore
from odsbus._client.core.objects.owned_object import OwnedState
from odsbus._client.core.objects.view import ViewEntry
from odsbus._client.core.objects.watch_inbox import WatchInbox
from odsbus._client.core.objects.writes import PLAIN, Creation, WriteOptions
from odsbus._client.core.pending_result import Pending, Steps
from odsbus._errors import (
    Conflict,
    NoDaemon,
    NoServant,
    Refused,
    RefusedByOwner,
    RemoteError,
    Timeout,
)
from odsbus._protocol import edits, kinds
from odsbus._protocol.channel_specs import checked_timeout, lookup_spec
from odsbus._protocol.subjects import object_key
from odsbus._results import running_call

_CREATE_LEASES = 4  # A host that has just died holds a lookup up for about one.
# With these, the object's owner is running and within reach.
_HAS_OWNER = (kinds.LIVE, kinds.MARKED, kinds.HELD_BACK, kinds.CONFLICT)


def edit(
    core: ClientCore,
    domain: str,
    tag: str,
    attributes: object,
    options: WriteOptions,
    timeout: float | None,
) -> Steps[int]:
    """Returns the object's new revision."""
    unchecked = core.ownership.new_object(object_key(domain, tag))
    unchecked.checked_changes(attributes, options)
    changes, deadline = unchecked.checked_changes(attributes, PLAIN), checked_timeout(timeout)
    deadline += core.clock()
    yield from _await_daemon(core, "edit()", deadline)
    with _lookup(core, domain, tag, "edit") as (lookup, opening):
        found = yield from _find(core, lookup, opening, deadline)
        missing, why_stale = lookup.missing_hosts(), found and found.reason
    if found is None:
        hint = f", unless it is on a missing host ({', '.join(missing)})" if missing else ""
        raise NoServant(f"there is no {tag} in {domain}{hint}")
    if found.status not in _HAS_OWNER:
        raise NoServant(f"{tag} has no owner to take the edit: {why_stale}")
    session, running = kinds.unpack_claim(found.claim).session, running_call.get(None)
    if session == core.connection.session and running and running.method == edits.METHOD:
        raise RuntimeError(
            f"{tag} is this client's own, so an edit inside on_edit would wait for itself"
        )
    subject = edits.edit_subject(domain, session)
    arguments = [tag, changes, list(options.removed), options.if_revision]
    left_s = None if deadline == math.inf else max(0.0, deadline - core.clock())
    try:
        answer = yield from core.calls.invoke(subject, edits.METHOD, arguments, left_s)
    except NoServant:
        answer = {"outcome": edits.TAKES_NONE}
    except Timeout:
        raise Timeout(
            f"the owner of {tag} did not answer: the edit may have been applied"
        ) from None
    except RemoteError as error:
        if error.type == Conflict.__name__:
            raise Conflict(error.message) from None
        raise RefusedByOwner(error.type, error.message) from None
    return _revision_after(edits.EditReply.read(answer), tag, found.owner, options.if_revision)


def _revision_after(
    reply: edits.EditReply, tag: str, owner: str | None, if_revision: int | None
) -> int:
    if reply.outcome == edits.APPLIED:
        return reply.revision
    if reply.outcome == edits.CONFLICT:
        raise Conflict(reply.problem, reply.revision)
    if reply.outcome == edits.NOT_OWNER:
        error = NoServant if if_revision is None else Conflict
        raise error(f"{tag} has just been deleted or taken over, so it was not edited")
    raise Refused(
        f"the owner of {tag}{f', {owner},' if owner else ''} takes no edits: it has no on_edit or, "
        "if it is at another site, the routers do not pass edits"
    )


def create_unless_owned(
    core: ClientCore, domain: str, tag: str, creation: Creation
) -> Steps[tuple[OwnedState, Pending]]:
    key, deadline = object_key(domain, tag), core.clock() + _CREATE_LEASES * core.lease_s
    creation.attributes = core.ownership.new_object(key).checked_attributes(creation.attributes)
    yield from _await_daemon(core, "take_over=False", core.clock() + core.lease_s)
    with _lookup(core, domain, tag, "create") as (lookup, opening):
        yield core.connection.can_queue, deadline
        found = yield from _find(core, lookup, opening, deadline)
        if key in core.ownership.owned:
            raise Conflict(f"this client owns {tag} already", core.ownership.owned[key].revision)
        # This client's own object may still be shown, if its deletion is on the way.
        is_ours = found and kinds.unpack_claim(found.claim).session == core.connection.session
        if found and found.status in _HAS_OWNER and not is_ours:
            raise Conflict(f"{tag} is owned by {found.owner or 'another client'}", found.revision)
        return core.create(key, creation)


def _await_daemon(core: ClientCore, what: str, deadline: float) -> Steps[None]:
    core.check_open()
    if not (yield lambda: core.connected or bool(core.closed) or None, deadline):
        raise NoDaemon(f"the daemon is away, so {what} could not look for the owner")
    core.check_open()
    core.connection.require_additions(what)


@contextmanager
def _lookup(
    core: ClientCore, domain: str, tag: str, purpose: str
) -> Iterator[tuple[WatchInbox, Pending]]:
    lookup, opening = core.open(lookup_spec(domain, tag, purpose))
    try:
        yield lookup, opening
    finally:
        core.channels.close(lookup, unsave=False)


def _find(
    core: ClientCore, lookup: WatchInbox, opening: Pending, deadline: float
) -> Steps[ViewEntry | None]:
    tag, channel = lookup.spec["pattern"], lookup.channel

    def is_settled() -> bool | None:
        while lookup.pop() is not None:
            pass
        has_ended = lookup.ended is not None or lookup.channel != channel
        return (opening.done and lookup.view.synced) or has_ended or None

    if not (yield is_settled, deadline):
        raise Timeout(f"not every host said in time whether it has {tag}, so nothing was done")
    opening.result()
    core.check_open()
    if lookup.ended is not None:
        raise lookup.ended
    if lookup.channel != channel:
        raise NoDaemon(f"the daemon was lost while it looked for {tag}, so nothing was done")
    entry: ViewEntry | None = lookup.view.entries.get(tag)
    return entry
