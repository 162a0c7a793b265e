"""Names the aircraft of a track whose reports carry no address, or carry it only at times."""

from collections import OrderedDict

from odsbus.daemons._tracks.addresses import StandInAddresses
from odsbus.daemons._tracks.report import SILENCE_S

_MAX_TRACKS = 100_000
# A track number is soon given to another aircraft, which must not continue the ended track.
_STAND_INS_PER_NUMBER = 4


class TrackIdentities:
    """Remembers each track's last address. A track is a source with a track number."""

    def __init__(self) -> None:
        self.stand_ins = StandInAddresses()
        # Least recently used first: the address, its time, and how often the track has ended.
        self._tracks: OrderedDict[str, tuple[str, float, int]] = OrderedDict()

    def identify(self, track: str, address: str, time: float) -> str:
        known, known_at, ends = self._tracks.pop(track, ("", time, 0))
        if address or abs(time - known_at) > SILENCE_S:
            known, known_at = address, time
        self._tracks[track] = known, known_at, ends
        if len(self._tracks) > _MAX_TRACKS:
            self._tracks.popitem(last=False)
        return known or self.stand_ins.of(f"{track} {ends}" if ends else track)

    def end(self, track: str) -> None:
        if known := self._tracks.get(track):
            self._tracks[track] = "", known[1], (known[2] + 1) % _STAND_INS_PER_NUMBER
