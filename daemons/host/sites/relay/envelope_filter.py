"""Cuts an envelope of certified messages down to what the far site is owed, or subscribes to."""

from msgspec.structs import replace

from odsbus._protocol import kinds
from odsbus._protocol.messages.certified import ListenerFeed
from odsbus._protocol.records import Batch, Cursor
from odsbus.daemons.host.hosts.routed_patterns import RouteScope
from odsbus.daemons.host.sites.relay.circuit_state import CircuitState
from odsbus.transports.certified.envelope import Envelope, picks_of


def may_route(record: Cursor, scope: RouteScope) -> bool:
    if record.kind in (kinds.MESSAGE, kinds.ONEWAY):
        return scope.has_subject(record.subject())
    return bool(record.kind == kinds.GAP)


def for_far_site(state: CircuitState, envelope: Envelope) -> Envelope | None:
    feeds = [feed for feed in envelope.feeds if feed.holder in state.far_holders]
    if not (feeds or envelope.live):
        return None
    denied, plain = _classify(state, envelope)
    feeds = [one for feed in feeds if (one := _up_to_denied(feed, envelope, denied))]
    kept = [
        index
        for index, sequence in enumerate(envelope.sequences)
        if index in plain or any(feed.takes(index) and sequence <= feed.upto for feed in feeds)
    ]
    if not (kept or feeds):
        return None
    batch, record, chosen = Batch(), Cursor(envelope.records), set(kept)
    for index in range(len(envelope.sequences)):
        if record.next() and index in chosen:
            batch.copy(record)
    feeds = [
        replace(feed, picks=picks_of([n for n, at in enumerate(kept) if feed.takes(at)], len(kept)))
        for feed in feeds
    ]
    sequences = [envelope.sequences[index] for index in kept]
    return Envelope(
        envelope.ledger, envelope.live, sequences, feeds, envelope.skipped, records=batch.take()
    )


def _classify(state: CircuitState, envelope: Envelope) -> tuple[dict[int, str], set[int]]:
    """By index: the subjects that may not be routed, and the messages for plain subscribers or
    servants."""
    denied, plain, record = {}, set(), Cursor(envelope.records)
    for index in range(len(envelope.sequences)):
        if not record.next():
            break
        if not may_route(record, state.exports):
            denied[index] = record.subject_text()
        elif envelope.live and record.kind != kinds.GAP:
            is_call = record.kind == kinds.ONEWAY
            takes = state.is_served_there if is_call else state.far_interest.subscribes
            if takes(record.subject()):
                plain.add(index)
    return denied, plain


def _up_to_denied(
    feed: ListenerFeed, envelope: Envelope, denied: dict[int, str]
) -> ListenerFeed | None:
    """End a feed before the first message that may not be routed. If it were only left out, the
    listener's next acknowledgement would cover it, and it would be lost."""
    first = next((index for index in denied if feed.takes(index)), None)
    if first is None:
        return feed
    if envelope.live:
        return None  # The listener will fetch, and then be told why it is stalled.
    why = f"routers do not let {denied[first]} cross to this site, and a message on it is next"
    return replace(feed, upto=envelope.sequences[first] - 1, more=False, stalled=why)
