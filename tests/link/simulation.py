"""Two ends of a channel on virtual time, over links that are slow and break, with crashes."""

import random
from collections import deque

from odsbus.transports.datalink.channel import ReliableChannel
from odsbus.transports.datalink.outbox import LinkOutbox
from odsbus.transports.datalink.packing import Codecs, pack
from odsbus.transports.datalink.reassembly import Reassembler
from odsbus.transports.datalink.scheduler import ItemLabel
from odsbus.transports.datalink.store import CLIENT, LinkStore
from odsbus.transports.datalink.terms import SessionTerms

LEASE_S = 15
TICK_S = 0.05
LINKS = {
    name: {"security": 0, "compression": method}
    for name, method in (("fast", "gzip"), ("slow", "none"))
}


class End:
    def __init__(self, rules):
        self.store, self.terms = LinkStore(":memory:", CLIENT), SessionTerms(rules, LINKS)
        self.store.run("CREATE TABLE arrived (n, link, time, data)")
        self.now, self.sent, self.expired = 0, {}, set()
        self.restart()

    def restart(self):
        """What was not committed is lost."""
        self.store.connection.rollback()
        self.outbox = LinkOutbox(self.store, "", Codecs(), self.terms, 1 << 30, self._ended)
        self.channel = ReliableChannel(
            self.outbox, Reassembler(self.store, "", self._accept), lambda *_: None
        )

    def send(self, subject, data, expires=None):
        number = len(self.sent)
        self.sent[number] = subject, data
        end = expires and self.now + expires
        self.outbox.add(
            ItemLabel(subject, self.now, due=end, expires=end, is_bulk=True, note=number),
            pack({"n": number, "value": data}),
        )
        self.store.commit()
        return number

    def arrived(self):
        return self.store.run("SELECT n, link, time, data FROM arrived ORDER BY rowid")

    def _accept(self, data, link):
        fields = Codecs().unpack(data)
        self.store.run(
            "INSERT INTO arrived VALUES (?, ?, ?, ?)", fields["n"], link, self.now, fields["value"]
        )

    def _ended(self, label, data):
        if data is None:
            assert label.expires <= self.now
            self.expired.add(label.note)


class Path:
    """One way of a connection. What is in it can arrive after its sender has given it up."""

    def __init__(self, source, target, connection, far_connection, bytes_per_s, delay_s):
        self.source = source
        self.target = target
        self.connection = connection
        self.far_connection = far_connection
        self.bytes_per_s, self.delay_s = bytes_per_s, delay_s
        self.flying, self.free_at, self.is_cut = deque(), 0, False


class World:
    def __init__(self, rules=(), seed=0):
        self.ends, self.rng = (End(list(rules)), End(list(rules))), random.Random(seed)
        self.now, self.paths, self.bytes, self.crashes = 0, [], 0, 0

    def connect(self, link, bytes_per_s=4000, delay_s=0.6):
        one, other = self.ends
        connections = [end.channel.attach(link, LEASE_S, self.now) for end in self.ends]
        self.paths += [
            Path(one, other, *connections, bytes_per_s, delay_s),
            Path(other, one, *connections[::-1], bytes_per_s, delay_s),
        ]

    def cut(self, link):
        for path in self.paths:
            path.is_cut |= path.connection.link == link

    def run(self, seconds, crash_chance=0.0):
        for _ in range(round(seconds / TICK_S)):
            self.now += TICK_S
            for end in self.ends:
                end.now = self.now
                self._turn(end, self.rng.random() < crash_chance)
            self.paths = [
                one
                for one in self.paths
                if not one.is_cut and one.target.channel.has(one.far_connection)
            ]

    def run_until_idle(self, within_s):
        deadline = self.now + within_s
        while any(end.outbox.items for end in self.ends):
            assert self.now < deadline
            self.run(1)

    def _turn(self, end, crashes):
        for path in self.paths:
            while (
                path.target is end
                and not path.is_cut
                and path.flying
                and path.flying[0][0] <= self.now
            ):
                packet = path.flying.popleft()[1]
                if end.channel.has(path.far_connection):
                    end.channel.handle_packet(path.far_connection, packet, self.now)
        outgoing = end.channel.poll(self.now, self.now)
        if crashes:  # Before its commit, or between that and sending.
            if self.rng.random() < 0.5:
                end.store.commit()
            self.crashes += 1
            return end.restart()
        end.store.commit()
        for connection, packet in outgoing:
            for path in [one for one in self.paths if one.connection is connection]:
                self.bytes += len(packet) + 90
                path.free_at = max(path.free_at, self.now) + (len(packet) + 90) / path.bytes_per_s
                path.flying.append((path.free_at + path.delay_s, packet))
        return None
