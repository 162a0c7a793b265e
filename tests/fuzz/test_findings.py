"""What fuzzing has found, each as small as it can be."""

import math

import pytest

import odsbus
from odsbus._client.core.client import ClientCore
from odsbus._client.core.objects.writes import Creation
from odsbus._errors import DecodeError
from odsbus._protocol import frames, kinds
from odsbus._protocol.channel_specs import member_spec, subscription_spec, watch_spec
from odsbus._protocol.kinds import BATCH_PREFIX
from odsbus._protocol.messages.snapshots import SnapshotBegin
from odsbus._protocol.record_contexts import receipt_context
from odsbus._protocol.records import claim_context
from tests.codec import cdr
from tests.codec.strategies import Record, batch_of
from tests.fuzz.mutation import STAND_IN, widened
from tests.simulation.hosts import connected, ready_hosts
from tests.simulation.world import World

LARGEST = 2**64 - 1
CLAIM = claim_context(kinds.Claim(epoch=1, host=2))


def welcome(lease=3.0):
    terms = {"lease": lease, "remember": 60.0, "clock": 0.0, "window": 65536}
    return frames.control("welcome", version=frames.VERSION, **terms)


def events(inbox, records):
    return frames.frame(frames.EVENTS, frames.EVENTS_HEADER.pack(inbox.channel, 0) + records)


def state(tag, **attributes):
    record = Record(kinds.STATE, b"ODS.FRA.create." + tag, attributes, CLAIM)
    return widened(batch_of([record]))


@pytest.fixture
def core():
    client = ClientCore("display", lambda: 0.0, session=1)
    client.handle_connected()
    client.handle_bytes(welcome())
    return client


@pytest.fixture
def hosts():
    pair = ready_hosts(World(0), 2)
    pair[0].world.run_for(0.1)
    return pair


def inject(host, records):
    host.core.engine.send(BATCH_PREFIX + records)
    host.wake_by(0)
    host.world.run_for(0.05)


@pytest.mark.parametrize(
    "request_",
    [
        frames.control("status", id=STAND_IN),
        frames.control("ack", id=1, ranges=[["audit", STAND_IN, 0, 1]]),
        frames.control("ack", id=1, ranges=[["audit", 1, 0, STAND_IN]]),
        frames.frame(frames.DATA, batch_of([Record(kinds.FLUSH, b"", STAND_IN)])),
    ],
    ids=["id", "ledger", "range", "flush"],
)
def test_a_number_over_63_bits_from_a_client_does_not_stop_the_daemon(hosts, request_):
    client = connected(hosts[0], "foreign")
    client.frozen = True
    hosts[0].write(1, widened(request_))
    hosts[0].world.run_for(0.01)
    assert "foreign was disconnected" in hosts[0].advisories[-1]


def test_a_number_over_63_bits_from_a_host_does_not_stop_the_daemon(hosts):
    near, far = hosts
    roll_call = Record(kinds.BARRIER_REQUEST, b"", {"id": STAND_IN, "listeners": [], "acks": []})
    inject(far, widened(batch_of([roll_call])))
    assert near.core.engine.counters.dropped_malformed == 1


def test_a_list_with_a_number_over_63_bits_is_refused():
    assert SnapshotBegin.read({"asks": [-1, 2**63 - 1]}).requests == [-1, 2**63 - 1]
    with pytest.raises(DecodeError, match=f"<= {2**63 - 1}"):
        SnapshotBegin.read({"asks": [1, 2**63]})


def test_a_tag_that_is_not_utf8_does_not_make_a_watch_open_anew_without_end(hosts):
    (near, far), seen = hosts, []
    connected(near, "display").watch(seen.append)
    near.world.run_for(0.1)
    inject(far, state(b"\xff"))
    assert [event.kind for event in seen] == ["synced", "gap"]
    assert near.core.engine.counters.dropped_malformed == 1


def test_a_record_that_is_cut_short_gives_one_gap(core):
    inbox, _ = core.open(subscription_spec("a"))
    whole = batch_of([Record(kinds.MESSAGE, b"a", 1)])
    core.handle_bytes(events(inbox, whole[:2]) + events(inbox, whole))
    gap, message, rest = inbox.pop(), inbox.pop(), inbox.pop()
    assert (gap.kind, message.value, rest) == ("gap", 1, None)


def test_a_watch_compares_values_that_can_be_read_but_not_written(core):
    inbox, _ = core.open(watch_spec("FRA", ">", None, None, None))
    count = odsbus.IdlValue(b"\1\0\0\0" + cdr.ULONGLONG + LARGEST.to_bytes(8))
    for gate in ("A4", "B1"):
        core.handle_bytes(events(inbox, state(b"LH1", count=count, gate=gate)))
    assert inbox.pop().attributes == {"count": LARGEST, "gate": "A4"}
    assert inbox.pop() == odsbus.Changed("LH1", {"gate": "B1"})


def test_a_member_takes_over_the_objects_that_it_can_write(core):
    inbox, _ = core.open(member_spec("FRA", ">", "fdps", 0))
    member = core.join(inbox, lambda owned: owned)
    role = batch_of([Record(kinds.ROLE, b"", None)])
    for records in (state(b"LH1", count=STAND_IN), state(b"LH2", count=1), role):
        core.handle_bytes(events(inbox, records))
    assert list(member.pop().objects) == ["LH2"]
    assert "LH1 cannot be taken over" in core.warnings[0]


@pytest.mark.parametrize(("ledger", "sequence"), [(LARGEST, 1), (1, LARGEST)])
def test_a_receipt_that_could_not_be_acknowledged_gives_a_gap(core, ledger, sequence):
    inbox, _ = core.open(subscription_spec("a", "audit"))
    message = Record(kinds.MESSAGE, b"a", 1, receipt_context(ledger, sequence, False))
    core.handle_bytes(events(inbox, batch_of([message])))
    assert "out of range" in inbox.pop().reason


def test_a_reply_to_no_request_is_ignored(core):
    asked = core.requests.send("status")
    core.handle_bytes(frames.control("reply", id=0) + frames.control("reply", id=1, value=7))
    assert asked.result() == 7


@pytest.mark.parametrize("epoch", ["1", None, -1])
def test_an_epoch_that_no_claim_can_hold_is_refused(core, epoch):
    core.create(b"FRA.LH1", Creation({}))
    with pytest.raises(DecodeError, match="epoch"):
        core.handle_bytes(frames.control("owned", epoch=epoch))


@pytest.mark.parametrize("lease", [0.0, -1.0, 1e-9, math.nan])
def test_a_lease_that_would_keep_a_client_busy_is_refused(core, lease):
    with pytest.raises(DecodeError, match="too short"):
        core.handle_bytes(welcome(lease))
    assert core.lease_s == 3.0
