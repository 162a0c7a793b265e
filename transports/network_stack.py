"""The layers between a host's carriers and its engine, free of I/O.

A datagram that arrives passes the duplicate filter, if the host has two LANs, and then the sealer.
The key exchange and the LANs' supervision take their auxiliary packets, and the engine the rest.
"""

from collections.abc import Iterable
from math import inf
from random import Random

import cython
from cython.cimports.odsbus.transports.pgm.packets import read_packet

from odsbus._bounded import BoundedDict
from odsbus._errors import DecodeError
from odsbus.transports.lans.duplicates import DuplicateFilter
from odsbus.transports.lans.supervision import LanSupervisor
from odsbus.transports.pgm import auxiliary, packets
from odsbus.transports.pgm.control_packets import NetworkPath
from odsbus.transports.pgm.engine import Engine
from odsbus.transports.pgm.settings import EngineLimits
from odsbus.transports.security.identity import HostIdentity
from odsbus.transports.security.key_exchange import KeyExchange
from odsbus.transports.security.keys import BusKey
from odsbus.transports.security.sealing import Sealer

_SPMR = cython.declare(cython.int, packets.SPMR)
_REORDER_S = 0.001  # A LAN that is slower than the other by more than this causes needless NAKs.


class NetworkStack:
    """Give it each carrier's datagrams, and send on every LAN what `sealer.seal` makes of the
    engine's. By `due_at`, call `poll_auxiliary` and send that too. LANs are numbered from 0."""

    def __init__(self, engine: Engine, limits: EngineLimits, rng: Random) -> None:
        self.sealer = Sealer([], engine.counters, limits.max_hosts, rng)
        self.key_exchange: KeyExchange | None = None
        self.supervisor: LanSupervisor | None = None
        # Those that take part in a key exchange. It is kept only while this host does not.
        self.certified_incarnations = BoundedDict[int, None](2 * limits.max_hosts)
        self.due_at = inf
        self._engine = engine
        self._peers = engine.members.peers
        self._limits = limits
        self._rng = rng
        self._duplicates: DuplicateFilter | None = None
        self._is_migrating = False  # From shared keys to certificates.
        self.use_path(engine.path)

    def use_path(self, path: NetworkPath) -> None:
        """The carrier's path; with two LANs, one that fits both."""
        self._path, self._port = path, path.port
        self._engine.path = self.sealer.inner_path(path)

    def use_two_lans(self, interfaces: tuple[str, str]) -> LanSupervisor:
        incarnation = self._engine.identity.incarnation
        self.supervisor = LanSupervisor(incarnation, interfaces, self._limits.heartbeat_s)
        self._duplicates = DuplicateFilter()
        self.due_at = -inf
        return self.supervisor

    def use_keys(
        self,
        keys: list[BusKey],
        identity: HostIdentity | None,
        saved_lists: Iterable[bytes],
        now: float,
    ) -> None:
        """Replace the shared keys and the identity. A host that has an identity keeps one."""
        self.sealer.use_keys(keys)
        if self.key_exchange:
            self.key_exchange.use_identity(identity or self.key_exchange.identity, saved_lists, now)
        elif identity:
            incarnation = self._engine.identity.incarnation
            self.key_exchange = KeyExchange(
                identity, saved_lists, incarnation, self.sealer, self._limits, self._rng, now
            )
        self._is_migrating = bool(keys and self.key_exchange)
        self._choose_sealing_key()
        self.use_path(self._path)
        self.due_at = now

    def handle_datagrams(self, datagrams: list[bytes], lan: cython.int, now: float) -> None:
        datagram: bytes
        if self._duplicates is not None:
            datagrams = self._duplicates.first_copies(datagrams, lan)
        for datagram in self.sealer.open(datagrams, self._port):
            if len(datagram) > 4 and datagram[4] == _SPMR:
                self._handle_auxiliary(datagram, lan, now)
            else:
                self._engine.handle_datagram(datagram, now)
        self.sealer.follow(self._peers)
        if self._is_migrating and self._engine.members.unjoined_hosts:
            self._choose_sealing_key()  # Before the engine answers a host that has no certificate.
        if self.sealer.key_packets:
            self._handle_key_packets(now)

    def poll_auxiliary(self, now: float) -> tuple[list[bytes], list[bytes]]:
        """The datagrams for each LAN, ready to be sent."""
        first: list[bytes] = []
        second: list[bytes] = []
        exchange, supervisor = self.key_exchange, self.supervisor
        if exchange and now >= exchange.due_at:
            payloads = exchange.poll_payloads(now)
            first += [self._packet(auxiliary.KEY_EXCHANGE, payload) for payload in payloads]
            second += first
            self._choose_sealing_key()
        if supervisor and now >= supervisor.due_at:
            full_bytes = self._engine.path.packet_bytes - auxiliary.HEAD_BYTES
            frames = supervisor.poll_frames(self._current_peers(), full_bytes, now)
            sealed = self.sealer.seal([self._packet(auxiliary.SUPERVISION, one) for one in frames])
            first.append(sealed[0])
            second.append(sealed[1])
            self._engine.reorder_s = _REORDER_S if supervisor.hears_both_lans else 0.0
        self.due_at = min(
            exchange.due_at if exchange else inf, supervisor.due_at if supervisor else inf
        )
        return first, second

    def _packet(self, option: int, payload: bytes) -> bytes:
        return auxiliary.write(option, self._engine.identity.incarnation, self._port, payload)

    def _current_peers(self) -> set[int]:
        return {number for number, peer in self._peers.items() if not peer.lease.lapsed}

    def _choose_sealing_key(self) -> None:
        if self.key_exchange:
            unjoined = {one.identity.incarnation for one in self._engine.members.unjoined()}
            self.key_exchange.choose_sealing_key(self._current_peers() | unjoined)

    def _handle_auxiliary(self, datagram: bytes, lan: int, now: float) -> None:
        try:
            packet = read_packet(datagram)
            if not auxiliary.has_option(packet, auxiliary.SUPERVISION):
                self._engine.handle_datagram(datagram, now)
            elif self.supervisor and packet.incarnation in self._peers:
                self.supervisor.handle_frame(packet.payload, packet.incarnation, lan, now)
        except DecodeError:
            self._engine.counters.dropped_malformed += 1

    def _handle_key_packets(self, now: float) -> None:
        exchange = self.key_exchange
        if exchange is None:
            self.certified_incarnations |= dict.fromkeys(
                one.incarnation for one in self.sealer.key_packets
            )
            return
        for packet in self.sealer.key_packets:
            try:
                exchange.handle_payload(packet.payload, packet.incarnation, now)
            except DecodeError:
                self._engine.counters.dropped_malformed += 1
        self.due_at = min(self.due_at, exchange.due_at)
