"""The handshake: messages to a daemon with a certificate, from outsiders and from an insider."""

from functools import lru_cache
from random import Random

import msgspec

from odsbus.transports.pgm import auxiliary, packets
from odsbus.transports.security import hpke, key_messages
from odsbus.transports.security.credential import OwnCredential
from odsbus.transports.security.key_messages import (
    Announcement,
    GrantedKey,
    KeyGrant,
    RevocationMessage,
)
from tests.authorities import SiteAuthority
from tests.fuzz.mutation import changed_bytes, changed_msgpack
from tests.fuzz.script import Recording, Sleeps, changed_script, play
from tests.simulation.engines import EngineNode
from tests.simulation.world import Node, World

_MESSAGE = b"m"  # It is cut into sound pieces.
_PAYLOAD = b"p"
_GRANT = b"g"  # The insider seals it for the daemon.
_SITE, _OTHER = SiteAuthority(1), SiteAuthority(2)
_NEAR = _SITE.identity("host1")
_INSIDER, _STOLEN, _STRAY = (
    OwnCredential(authority.identity(name), number, Random(number))
    for number, (authority, name) in enumerate([(_SITE, "in"), (_SITE, "out"), (_OTHER, "stray")])
)
_LIST = _SITE.revocation_list("out")


class _Encoded(bytes):
    def encode(self):
        return bytes(self)


class _Near(Sleeps, EngineNode):
    def __init__(self, world):
        super().__init__(world)
        self.stack.use_keys([], _NEAR, [], self.clock())
        self.exchange = self.stack.key_exchange
        self.credential = self.exchange._credential.public

    def take(self, payloads):
        for payload in payloads:
            self.receive(auxiliary.write(auxiliary.KEY_EXCHANGE, 7, self.path.port, payload))


class _Reader(Node):
    """Whatever the daemon has heard, it gives its key only to hosts of its authority."""

    def __init__(self, world, near):
        super().__init__(world)
        self.recipients, self._near, self._reassembler = set(), near, key_messages.Reassembler()

    def receive(self, datagram):
        packet = packets.read_packet(datagram)
        if auxiliary.has_option(packet, auxiliary.KEY_EXCHANGE):
            messages = self._reassembler.read_payload(packet.payload)
            self.recipients |= {one.recipient for one in messages if isinstance(one, KeyGrant)}


def seeds():
    world = World(0)
    near, scripts = _Near(world), []
    state = near.exchange.revocations.state
    for revokes in (False, True):
        recording = Recording(0, world)
        if revokes:
            recording.add(_MESSAGE, RevocationMessage(_LIST).encode())
            near.exchange.add_list(_LIST, near.clock())
            state = near.exchange.revocations.state
        world.run_for(0.15)
        for one in (_INSIDER, _STOLEN, _STRAY):
            wanted = [near.credential.id]
            recording.add(_MESSAGE, one.public.signed.encode())
            (payload,) = key_messages.write_payloads(
                [Announcement(one.public.id, 1, state, wanted, wanted)]
            )
            recording.add(_PAYLOAD, payload)
            granted = GrantedKey(one.public.digest, 1, state, False)
            recording.add(_MESSAGE, one.seal_for(near.credential, granted).encode())
        recording.add(_MESSAGE, Announcement(_INSIDER.public.id, 2, {}, [], []).encode())
        recording.add(_GRANT, GrantedKey(bytes(32), 2, state, True).encode())
        scripts.append(recording.script())
    return scripts


def mutate(data, rng):
    changes = {_MESSAGE: changed_msgpack, _PAYLOAD: changed_bytes, _GRANT: changed_msgpack}
    return changed_script(data, rng, changes)


@lru_cache(maxsize=64)
def _grant(plain, public_key, digest):
    info = b"odsbus 1 sender key" + _INSIDER.public.digest + digest
    sealed = hpke.seal_auth(public_key, _INSIDER._private_key, info, b"", plain, bytes(32))
    return msgspec.msgpack.encode(KeyGrant(_INSIDER.public.id, digest[:8], sealed))


def run(data):
    world = World(0)
    near = _Near(world)
    reader, own = _Reader(world, near), near.credential
    for verb, body in play(data, world):
        if verb == _GRANT:
            body = _grant(body, own.signed.public_key, own.digest)
        near.take([body] if verb == _PAYLOAD else key_messages.write_payloads([_Encoded(body)]))
    world.run_for(0.02)
    exchange, admitted = near.exchange, {_INSIDER.public.id, _STOLEN.public.id}
    assert reader.recipients <= admitted, "a key was granted to a host without a certificate"
    if exchange.revocations.count:
        assert [one.serials for one in exchange.revocations.lists] == [{_SITE.serials["out"]}]
        admitted.remove(_STOLEN.public.id)
    assert exchange.peer_keys.senders.keys() <= admitted, "a key was taken from such a host"
    return exchange.peer_keys.newest_number(_INSIDER.public.id) == 2 and bool(reader.recipients)
