"""Many datagrams to a system call, over loopback."""

import select
import socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from odsbus.transports.udp.batched_socket import BatchedSocket
from tests.processes import PATIENCE_S

UDP_GRO = 104
runs = st.tuples(st.sampled_from([1, 2, 700, 1472]), st.sampled_from([1, 2, 45, 65]))


def exchange(sent, joining):
    with (
        socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as reader,
        socket.socket(type=socket.SOCK_DGRAM) as writer,
    ):
        reader.setsockopt(socket.IPPROTO_UDP, UDP_GRO, joining)
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        reader.bind(("127.0.0.1", 0))
        writer.connect(reader.getsockname())
        datagrams, got = BatchedSocket(reader.fileno(), writer.fileno()), []
        datagrams.send(sent)
        assert datagrams.send_error is None
        while len(got) < len(sent) and select.select([reader], [], [], PATIENCE_S)[0]:
            got += datagrams.receive()
        return got + datagrams.receive()


@pytest.mark.parametrize("joining", [False, True])
@settings(max_examples=60)
@given(st.lists(runs, max_size=2))
def test_datagrams_keep_their_bounds_and_order(joining, runs):
    sizes = [size for size, count in runs for _ in range(count)]
    sent = [bytes([number]) * size for number, size in enumerate(sizes)]
    assert exchange(sent, joining) == sent


def test_the_largest_datagrams_pass_whole():
    sent = [b"a" * 65507, b"b" * 65507, b"c"]
    assert exchange(sent, joining=True) == sent


def test_a_failure_to_send_is_named():
    datagrams = BatchedSocket(-1, -1)
    datagrams.send([b"a", b"b"])
    assert "Bad file descriptor" in datagrams.send_error
    assert datagrams.receive() == []
