"""OpenPGM and our engine exchange payloads, and repair each other's losses."""

import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

from tests import needs

HERE = Path(__file__).parent
GROUP, PORT = "239.255.79.68", 7500
ODATA = "@th,96,8 4"
SINGLE = (1, 2, 3, 100, 900)
FRAGMENTED = (981, 2 * 928, 2 * 960, 12_000)  # OpenPGM joins at most 16 fragments.


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    needs.programs("gcc", "pkg-config")
    flags = subprocess.run(
        ["pkg-config", "--cflags", "--libs", "openpgm-5.3"], capture_output=True, text=True
    )
    if flags.returncode:
        needs.unavailable("needs OpenPGM 5.3 and its headers (libpgm-dev)")
    built = tmp_path_factory.mktemp("openpgm") / "peer"
    subprocess.run(["gcc", HERE / "openpgm_peer.c", "-o", built, *flags.stdout.split()], check=True)
    return built


@pytest.fixture
def first_number():
    return 1000


@pytest.fixture
def peers(lan, site, program, first_number):
    """Ours and theirs, each following the other's stream."""
    our_node, their_node = lan.node(), lan.node()
    theirs = site.spawn([*their_node.prefix, program, GROUP, PORT])
    assert theirs.line() == "ready"
    script = [sys.executable, "-u", HERE / "engine_peer.py"]
    ours = site.spawn([*our_node.prefix, *script, our_node.address, GROUP, PORT, first_number])
    assert ours.line() == "JOINED"
    ours.node, theirs.node = our_node, their_node
    assert_carried([b"hello"], ours, theirs)
    assert_carried([b"hello to you"], theirs, ours)
    return ours, theirs


def payloads(sizes, rounds):
    rng = Random(0)
    return [rng.randbytes(size) for size in sizes * rounds]


def assert_carried(sent, sender, receiver):
    for payload in sent:
        sender.tell(payload.hex())
    for payload in sent:
        assert receiver.line() == payload.hex()


def final_counters(ours):
    ours.popen.stdin.close()
    counters = ours.json()
    assert counters["dropped_malformed"] == counters["unrepaired_losses"] == 0
    return counters


@pytest.mark.parametrize("sizes", [SINGLE, FRAGMENTED], ids=["single", "fragmented"])
def test_openpgm_receives_our_stream_through_loss(peers, sizes):
    ours, theirs = peers
    ours.node.lose(10)
    theirs.node.lose(10)
    sent = payloads(sizes, 50)
    assert_carried(sent, ours, theirs)
    counters = final_counters(ours)
    assert counters["repairs_sent"] > 0
    assert (counters["packets_sent"] > 1 + len(sent)) == (sizes is not SINGLE)
    assert theirs.node.dropped() > 0


@pytest.mark.parametrize("sizes", [SINGLE, FRAGMENTED], ids=["single", "fragmented"])
def test_we_receive_the_stream_of_openpgm_through_loss(peers, sizes):
    ours, theirs = peers
    ours.node.lose(10)
    theirs.node.lose(10)
    sent = payloads(sizes, 50)
    assert_carried(sent, theirs, ours)
    counters = final_counters(ours)
    assert counters["repairs_received"] > 0
    assert counters["packets_received"] > len(sent) * (1 if sizes is SINGLE else 2)
    assert ours.node.dropped() > 0


@pytest.mark.parametrize("first_number", [1000, 2**31 + 1000, 2**32 - 20], ids=hex)
def test_streams_arrive_both_ways_by_repairs_alone(peers):
    """With every ODATA lost, only SPMs show what is missing, and NAKs carry lists.

    OpenPGM takes an SPM numbered 2**31 or more for an old one, so SPMs must be counted from 0.
    """
    ours, theirs = peers
    ours.node.drop(incoming=ODATA)
    theirs.node.drop(incoming=ODATA)
    sent = payloads(SINGLE, 20)
    assert_carried(sent, ours, theirs)
    assert_carried(sent, theirs, ours)
    counters = final_counters(ours)
    assert ours.node.dropped() == theirs.node.dropped() == len(sent)
    assert counters["repairs_sent"] >= len(sent)
    assert counters["repairs_received"] == len(sent)
