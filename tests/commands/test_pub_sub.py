import json
import math
import signal
from datetime import UTC, datetime

import pytest

import odsbus
from tests.commands.helpers import HOSTILE, HOSTILE_AS_JSON, finish, run, subscriber
from tests.processes import PATIENCE_S


@pytest.mark.smoke
def test_a_message_crosses_hosts(site):
    alpha, beta = site.hosts("alpha", "beta")
    sub = subscriber(beta, "ATIS.*", "--count", "1")
    assert run(alpha, "pub", "ATIS.EDDF", "information Kilo") == (0, [], "")
    assert finish(sub) == (0, ["ATIS.EDDF information Kilo"], "ready\n")


def test_count_ends_it_after_so_many_matching_messages(host):
    sub = subscriber(host, "WX.*.wind", "--count", "2", "--timeout", "600")
    bus = host.connect()
    for subject, value in [("WX.A.wind", {"kt": 1}), ("WX.A.qnh", 2), *[("WX.B.wind", None)] * 2]:
        bus.publish(subject, value)
    assert finish(sub) == (0, ['WX.A.wind {"kt": 1}', "WX.B.wind null"], "ready\n")


def test_a_time_out_fails_only_short_of_the_count(host):
    short = host.command("sub", "A", "--count", "2", "--timeout", "0.05")
    assert run(host, "sub", "A", "--timeout", "0.05") == (0, [], "ready\n")
    assert finish(short) == (1, [], "ready\nError: only 0 of 2 messages came in 0.05 s\n")


def test_a_value_is_text_unless_told_and_may_start_with_a_minus(host):
    messages = host.connect().subscribe("A")
    for words, value in [
        (["12"], "12"),
        (["-5", "--json"], -5),
        (["-3 hPa"], "-3 hPa"),
        (["--", "--json"], "--json"),
    ]:
        assert run(host, "pub", "A", *words) == (0, [], "")
        assert messages.get(PATIENCE_S).value == value


def test_tagged_json_goes_there_and_back(host):
    reference = odsbus.ObjectRef("IDL:ODS/Flight:1.0", ((0, b"\1\2"),))
    pairs = [
        ({"$bytes": "AP8="}, b"\0\xff"),
        (
            {"$time": "2024-03-05T12:00:00.250000+00:00"},
            datetime(2024, 3, 5, 12, 0, 0, 250000, UTC),
        ),
        ({"$ref": str(reference)}, reference),
        ({"$float": "-inf"}, -math.inf),
        ({"$dict": {"$bytes": "only a key"}}, {"$bytes": "only a key"}),
        ({"$time": 1, "other": 2}, {"$time": 1, "other": 2}),
        ([None, True, 1, 1.0, "ü", {}], [None, True, 1, 1.0, "ü", {}]),
        ({"$float": "nan"}, math.nan),
    ]
    tagged, values = map(list, zip(*pairs, strict=True))
    messages = host.connect().subscribe("A")
    sub = subscriber(host, "A", "--json")
    assert run(host, "pub", "A", json.dumps(tagged), "--json").status == 0
    message = messages.get(PATIENCE_S)
    assert repr(message.value) == repr(values)
    expected = {"kind": "message", "subject": "A", "value": tagged}
    assert repr(sub.json()) == repr(expected | {"publisher": message.publisher, "headers": {}})


def test_control_characters_stay_text(host):
    plain, as_json = subscriber(host, "A"), subscriber(host, "A", "--json")
    host.connect().publish("A", HOSTILE)
    assert plain.line() == f"A {HOSTILE_AS_JSON}"
    line = as_json.line()
    assert line.isprintable()
    assert json.loads(line)["value"] == HOSTILE


def test_a_lost_daemon_is_a_gap_and_ctrl_c_exits_130(host):
    sub = subscriber(host, "A", "--json", "--count", "1")
    host.kill()
    assert sub.json()["kind"] == "gap"
    sub.signal(signal.SIGINT)
    assert finish(sub)[:2] == (130, [])
