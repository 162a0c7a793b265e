"""Live owners whose claims lose here, to a claim that they may never have heard of.

The winner's host tells a loser itself. But if that host is out of reach, or has restarted and
forgotten, only a watching host still knows. It then speaks up, until the owner reacts: by claiming
again if the winner is stale, or by giving up if the winner deleted the object.

A loser on another site than the winner may never hear it, so it is told of a live winner too.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from odsbus._protocol import kinds
from odsbus._protocol.kinds import Claim
from odsbus.daemons.host.hosts.source import Source
from odsbus.daemons.host.stream import Stream

_RAREST_REPEAT = 64  # The routers' patterns may not let the news cross at all.


@dataclass(slots=True)
class _OutrankedOwner:
    source: Source
    token: object
    warned_of: Claim | None = None
    reviews: int = 0


class OutrankedOwners:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._rivals: dict[bytes, dict[int, _OutrankedOwner]] = {}  # By object, then by host.

    def note(self, key: bytes, source: Source) -> None:
        self._rivals.setdefault(key, {})[source.host] = _OutrankedOwner(source, source.token)

    def forget(self, key: bytes, host: int) -> None:
        if (rivals := self._rivals.get(key)) and rivals.pop(host, None) and not rivals:
            del self._rivals[key]

    def warn(self, key: bytes, winner: Claim) -> None:
        """The winner can no longer speak for itself."""
        rivals = self._rivals.get(key)
        if rivals and winner.status not in (kinds.LIVE, kinds.DATA_LOST):
            for rival in rivals.values():
                rival.warned_of = winner
            self._stream.add_object(kinds.RIVAL, key, winner)

    def hush(self, key: bytes) -> None:
        """The winner is heard again."""
        for rival in self._rivals.get(key, {}).values():
            rival.warned_of = None

    def repeat(self, winners: Mapping[bytes, Any]) -> None:
        for key, rivals in list(self._rivals.items()):
            for host, rival in list(rivals.items()):
                if rival.token is not rival.source.token:  # Its next answer will show it anew.
                    self.forget(key, host)
                elif rival.warned_of:
                    self._stream.add_object(kinds.RIVAL, key, rival.warned_of)
                elif (winner := winners.get(key)) and winner.source.route is not rival.source.route:
                    rival.reviews += 1
                    is_due = rival.reviews.bit_count() == 1 or not rival.reviews % _RAREST_REPEAT
                    is_current = winner.following is winner.source.token
                    if is_due and is_current and winner.claim.status == kinds.LIVE:
                        self._stream.add_object(kinds.RIVAL, key, winner.claim)
