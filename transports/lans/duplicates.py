"""Discards the second copy of each datagram."""

_GENERATION_DATAGRAMS = 8192


class DuplicateFilter:
    """Remembers the hash of each datagram until its copy has come by the other LAN.

    PRP adds a sequence number to each frame. Comparing content instead needs no change to the
    packets, so hosts with one interface take no part, and a forged datagram can only take the
    place of an identical one. It remembers the last 8,192 to 16,384 datagrams of each LAN. A copy
    that is later still is passed on, and the sealer or the engine drops it.
    """

    def __init__(self) -> None:
        self._recent: list[set[int]] = [set(), set()]  # By the LAN of the first copy.
        self._older: list[set[int]] = [set(), set()]

    def first_copies(self, datagrams: list[bytes], lan: int) -> list[bytes]:
        own, recent, older = self._recent[lan], self._recent[1 - lan], self._older[1 - lan]
        firsts = []
        for datagram in datagrams:
            digest = hash(datagram)
            if digest in recent:
                recent.remove(digest)
            elif digest in older:
                older.remove(digest)
            else:
                own.add(digest)
                firsts.append(datagram)
        if len(own) >= _GENERATION_DATAGRAMS:
            self._older[lan], self._recent[lan] = own, set()
        return firsts
