"""Cuts an envelope of certified messages down to what the far site is owed, or subscribes to."""

from msgspec.structs import replace

from odsbus._protocol import kinds
from odsbus._protocol.messages.certified import Feed
from odsbus._protocol.records import Batch, Cursor
from odsbus.daemons.host.hosts.route_scope import RouteScope
from odsbus.daemons.host.sites.relay.circuit_state import CircuitState
from odsbus.transports.certified.envelope import Envelope, picks_of


def may_cross(record: Cursor, scope: RouteScope) -> bool:
    if record.kind in (kinds.MESSAGE, kinds.ONEWAY):
        return scope.has_subject(record.subject())
    return bool(record.kind == kinds.GAP)


def for_far_site(across: CircuitState, envelope: Envelope) -> Envelope | None:
    feeds = [feed for feed in envelope.feeds if feed.holder in across.holders_there]
    if not (feeds or envelope.live):
        return None
    barred, wanted = _survey(across, envelope)
    feeds = [one for feed in feeds if (one := _up_to_barred(feed, envelope, barred))]
    kept = [
        index
        for index, sequence in enumerate(envelope.sequences)
        if index in wanted or any(feed.takes(index) and sequence <= feed.upto for feed in feeds)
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
    return Envelope(envelope.ledger, envelope.live, sequences, feeds, batch.take())


def _survey(across: CircuitState, envelope: Envelope) -> tuple[dict[int, str], set[int]]:
    """By index: the subjects that may not cross, and what is wanted by others than listeners."""
    barred, wanted, record = {}, set(), Cursor(envelope.records)
    for index in range(len(envelope.sequences)):
        if not record.next():
            break
        if not may_cross(record, across.exports):
            barred[index] = record.subject_text()
        elif envelope.live and record.kind != kinds.GAP:
            is_call = record.kind == kinds.ONEWAY
            takes = across.is_served_there if is_call else across.wanted_there.subscribes
            if takes(record.subject()):
                wanted.add(index)
    return barred, wanted


def _up_to_barred(feed: Feed, envelope: Envelope, barred: dict[int, str]) -> Feed | None:
    """A listener's next acknowledgement would pass over a message that is left out, and lose it."""
    first = next((index for index in barred if feed.takes(index)), None)
    if first is None:
        return feed
    if envelope.live:
        return None  # It will fetch, and be told.
    why = f"routers do not let {barred[first]} cross to this site, and a message on it is next"
    return replace(feed, upto=envelope.sequences[first] - 1, more=False, stalled=why)
