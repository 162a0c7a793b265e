"""Tells live owners that their claims have lost to one that they may never have heard of.

Usually the winner's host tells the loser. But if that host is out of reach, or has restarted, only
a watching host still knows. It then repeats the winning claim in a HIGHER_CLAIM record until the
loser reacts: by claiming again if the winner is stale, or by giving up if the winner has deleted
the object.
A loser at another site than the winner may never hear the winner, so it is told of a live one too.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from odsbus._protocol import kinds
from odsbus._protocol.kinds import Claim
from odsbus.daemons.host.hosts.source_host import SourceHost
from odsbus.daemons.host.stream import Stream

_RAREST_REPEAT = 64  # The routers' patterns may not let the news cross at all.


@dataclass(slots=True)
class _OutrankedOwner:
    """The host of a losing owner, and the winning claim that it is being told of."""

    source: SourceHost
    token: object
    warned_of: Claim | None = None
    reviews: int = 0


class OutrankedOwners:
    """Tracks the losing hosts of each watched object, and repeats the winning claim to them."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._outranked: dict[bytes, dict[int, _OutrankedOwner]] = {}  # By object, then by host.

    def note(self, key: bytes, source: SourceHost) -> None:
        self._outranked.setdefault(key, {})[source.host] = _OutrankedOwner(source, source.token)

    def forget(self, key: bytes, host: int) -> None:
        if (losers := self._outranked.get(key)) and losers.pop(host, None) and not losers:
            del self._outranked[key]

    def warn(self, key: bytes, winner: Claim) -> None:
        """Send the winning claim, if the winner is stale or deleted and so will not send it."""
        losers = self._outranked.get(key)
        if losers and winner.status not in (kinds.LIVE, kinds.DATA_LOST):
            for loser in losers.values():
                loser.warned_of = winner
            self._stream.add_object(kinds.HIGHER_CLAIM, key, winner)

    def stop_warning(self, key: bytes) -> None:
        """The winner is heard again."""
        for loser in self._outranked.get(key, {}).values():
            loser.warned_of = None

    def repeat(self, winners: Mapping[bytes, Any]) -> None:
        for key, losers in list(self._outranked.items()):
            for host, loser in list(losers.items()):
                # The host's next snapshot will show whether it still claims the object.
                if loser.token is not loser.source.token:
                    self.forget(key, host)
                elif loser.warned_of:
                    self._stream.add_object(kinds.HIGHER_CLAIM, key, loser.warned_of)
                elif (winner := winners.get(key)) and winner.source.route is not loser.source.route:
                    loser.reviews += 1
                    is_due = loser.reviews.bit_count() == 1 or not loser.reviews % _RAREST_REPEAT
                    is_current = winner.following is winner.source.token
                    if is_due and is_current and winner.claim.status == kinds.LIVE:
                        self._stream.add_object(kinds.HIGHER_CLAIM, key, winner.claim)
