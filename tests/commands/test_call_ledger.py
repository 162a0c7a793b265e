import json
import os
import threading
import time

import pytest

import odsbus
from tests.client.test_calls import serving
from tests.client.test_certified import backlogs, listen, send
from tests.commands.helpers import HOSTILE, HOSTILE_AS_JSON, finish, run, subscriber
from tests.processes import PATIENCE_S, wait_until


def test_call_prints_the_first_reply_or_every_reply(host):
    first, _ = serving(host, "a"), serving(host, "b")
    assert run(host, "call", "ILS.25C", "echo", "CAT3", "-5") == (0, ['["CAT3", "-5"]'], "")
    assert run(host, "call", "ILS.25C", "echo", "-5", "[]", "--json").lines == ["[-5, []]"]
    assert run(host, "call", "ILS.25C", "echo", HOSTILE).lines == [f"[{HOSTILE_AS_JSON}]"]
    assert sorted(run(host, "call", "ILS.25C", "name", "--all").lines) == ["a a", "b b"]
    only = run(host, "call", "ILS.25C", "name", "--expect", "b", "--json")
    assert only == (0, ['{"name": "b", "value": "b"}'], "")
    assert run(host, "call", "ILS.25C", "wait_unless", "a", "--oneway") == (0, [], "")
    assert [first.calls.get(timeout=PATIENCE_S) for _ in range(4)][-1] == "waiting"


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["ILS.25C", "fail"], 1, "fail raised KeyError: 'no such mode'"),
        (["ILS.25C", "fail", "--all"], 1, "it raised at a"),
        (["ILS.25C", "name", "--expect", "x", "--timeout", "0.2"], 1, "no reply from x"),
        (["ILS.18", "name"], 1, "nobody serves ILS.18"),
        (["ILS.*", "name"], 2, "wildcards"),
        (["ILS.25C", "echo", "CAT3", "--json"], 2, "double quotes"),
        (["ILS.25C", "echo", "--oneway", "--all"], 2, "has no replies"),
    ],
)
def test_call_says_what_went_wrong(host, words, status, said):
    serving(host, "a")
    result = run(host, "call", *words)
    assert result.status == status
    assert said in result.stderr


def test_a_one_way_call_never_starts_after_its_timeout(host):
    may_go, ran = threading.Event(), []

    class Servant:
        def note(self, word):
            may_go.wait(PATIENCE_S)
            ran.append(word)

    host.connect().serve("ILS.25C", Servant())
    for word, timeout in ("first", "inf"), ("late", "1"), ("last", "60"):
        run(host, "call", "ILS.25C", "note", word, "--oneway", "--timeout", timeout)
    expired_at = time.monotonic() + 1
    wait_until(lambda: time.monotonic() > expired_at)
    may_go.set()
    wait_until(lambda: "last" in ran)
    assert ran == ["first", "last"]


def test_pub_and_sub_can_be_certified_and_durable(host):
    assert finish(subscriber(host, "WF.>", "--durable", "engine", "--timeout", "0")).status == 0
    for value in "ab":
        assert run(host, "pub", "WF.step", value, "--certified").status == 0
    for value in "ab":
        (line,) = run(host, "sub", "WF.>", "--durable", "engine", "--count", "1", "--json").lines
        assert json.loads(line)["value"] == value
        assert json.loads(line).keys() >= {"id", "redelivered"}
    assert backlogs(host.connect()) == {"engine": 0}


@pytest.mark.parametrize("command", [("pub", "WF.step", "a"), ("call", "WF.step", "append", "a")])
def test_a_certified_command_fails_without_a_listener_unless_that_is_allowed(host, command):
    bus, got = host.connect(), []
    bus.subscribe("WF.>", callback=lambda message: got.append(message.value))
    bus.serve("WF.>", got)
    refused = run(host, *command[:-1], "refused", "--certified")
    assert refused.status == 1
    assert "no listener is registered for WF.step" in refused.stderr
    assert "--allow-no-listener" in refused.stderr
    assert "add --certified" in run(host, *command, "--allow-no-listener").stderr
    assert run(host, *command, "--certified", "--allow-no-listener").status == 0
    assert wait_until(lambda: got) == ["a"]


def test_ledger_shows_backlogs_and_retires_a_listener_on_every_host(site):
    near, far = site.hosts("alpha", "beta")
    bus, (_, messages) = near.connect(), listen(far)
    bus.certify("WF.*", ["audit"])
    send(bus, 1, 2)
    lines = run(near, "ledger").lines
    assert lines[0].startswith("2 messages and 0 ids, ")
    assert [line.split()[:3] for line in lines[3:]] == [
        ["audit", "expected", "2"],
        ["engine", "connected", "2"],
    ]
    assert "engine is connected on beta" in run(far, "ledger", "retire", "engine").stderr
    messages.close()
    acts, drops = far.connect().subscribe("_ODS.admin.>"), bus.subscribe("_ODS.ledger.retired")
    assert run(far, "ledger", "retire", "engine").status == 0
    act = {"user": os.getuid(), "host": "beta", "action": "retire", "subject": "engine"}
    assert acts.get(PATIENCE_S).value.items() > act.items()
    assert drops.get(PATIENCE_S).value.items() > {"listener": "engine", "count": 2}.items()
    assert run(far, "ledger", "--socket", near.socket, "retire", "audit").status == 0
    assert "no listener is named 'audit'" in run(near, "ledger", "retire", "audit").stderr
    with pytest.raises(odsbus.NoListener):
        send(bus, 3)
    report = json.loads(run(near, "ledger", "--json").lines[0])
    assert (report["messages"], report["listeners"]) == (0, [])
    assert bus.drain(PATIENCE_S) == 4
    assert run(near, "ledger", "verify") == (0, ["0 messages checked, all whole"], "")
    assert "a daemon is using" in run(near, "ledger", "verify", "--state-dir", near.folder).stderr
    assert "holds no ledger" in run(near, "ledger", "verify", "--state-dir", site.folder).stderr
