"""A daemon that is stopping must not be admitted again. Its peers would report a loss."""

from random import Random

from odsbus.transports.pgm.control_packets import Identity, NetworkPath, read_heartbeat
from odsbus.transports.pgm.engine import Engine, new_incarnation
from odsbus.transports.pgm.packets import read_packet
from odsbus.transports.pgm.settings import EngineLimits


def test_every_heartbeat_of_a_leaving_host_is_final():
    rng, path = Random(0), NetworkPath(bytes(4), bytes(4), 1, 1472, 64)
    engine = Engine(Identity(new_incarnation(rng), 1, "alpha", 1), path, EngineLimits(), rng, 0.0)
    engine.leave(1.0)
    sent = engine.poll_datagrams(1.0)
    engine.ask_for_heartbeats([new_incarnation(rng)])  # This one is not periodic, as an ACK is not.
    sent += engine.poll_datagrams(1.001)
    assert [read_heartbeat(read_packet(one)).final for one in sent] == [True, True]
