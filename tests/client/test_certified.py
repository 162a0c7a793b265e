"""Certified delivery, through real daemons and their ledgers."""

import queue
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import odsbus
from odsbus._client.core.certified.durable_inbox import DurableInbox
from tests.processes import PATIENCE_S, read_until, wait_until

LISTENER = """
import sys, odsbus
with odsbus.connect() as bus:
    messages = bus.subscribe("WF.>", durable="engine")
    print("listening")
    sys.stdin.readline()
    try:
        print(messages.get().value)
    except odsbus.Refused as error:
        print(error)
"""


@pytest.fixture
def pair(site):
    return site.hosts("alpha", "beta", discovery_s=0)


def listen(host, name="engine", pattern="WF.>"):
    bus = host.connect()
    return bus, bus.subscribe(pattern, durable=name)


def take(messages, count, ack=True):
    taken = [messages.get(PATIENCE_S) for _ in range(count)]
    for message in taken if ack else ():
        message.ack()
    return taken


def values(messages):
    return [message.value for message in messages]


def send(bus, *numbers, subject="WF.step", **options):
    for number in numbers:
        bus.publish(subject, number, certified=True, **options)


def backlogs(bus):
    return {listener.name: listener.backlog for listener in bus.listeners()}


@pytest.mark.smoke
def test_listeners_and_plain_subscribers_each_get_a_message_once(pair):
    publisher = pair[0].connect("fdps")
    listeners = [listen(host, host.name)[1] for host in pair]
    plain = pair[1].connect().subscribe("WF.*")
    publisher.publish("WF.pushback", {"n": 1}, headers={"h": 2}, certified=True, id="LH224-17")
    publisher.publish("WF.plain", 2)
    send(publisher, 3)
    for messages in [*listeners, plain]:
        first, second, third = take(messages, 3)
        assert first == odsbus.Message("WF.pushback", {"n": 1}, "fdps", {"h": 2})
        assert (first.id, first.redelivered) == ("LH224-17", False)
        assert (second.value, second.id) == (2, None)
        assert third.value == 3
        assert third.id
    assert publisher.drain(PATIENCE_S) == 0
    assert publisher.listeners() == [
        odsbus.Listener("alpha", ["WF.>"], True, 0),
        odsbus.Listener("beta", ["WF.>"], True, 0),
    ]


def test_only_what_was_not_acknowledged_comes_again_and_it_is_marked(pair):
    publisher, (bus, messages) = pair[0].connect(), listen(pair[1])
    send(publisher, 1, 2, 3, 4)
    first, _, third, _ = take(messages, 4, ack=False)
    third.ack(), first.ack(), first.ack()
    bus.close()
    with pytest.raises(odsbus.Closed):
        first.ack()
    send(publisher, 5)
    send(publisher, 0, subject="OTHER", require_listener=False)
    assert publisher.listeners() == [odsbus.Listener("engine", ["WF.>"], False, 3)]
    with pytest.raises(odsbus.Timeout, match="not every listener"):
        publisher.drain(0.1)
    again = take(listen(pair[0])[1], 3)
    assert [(one.value, one.redelivered) for one in again] == [(2, True), (4, True), (5, False)]
    assert publisher.drain(PATIENCE_S) == 0


def test_certify_keeps_messages_for_a_listener_that_has_not_yet_appeared(pair):
    publisher = pair[0].connect()
    send(publisher, 0, require_listener=False)
    publisher.certify("WF.>", listeners=["engine", "audit"])
    send(publisher, 1, 2)
    pair[0].kill()
    pair[0].start()
    send(publisher, 3)
    assert values(take(listen(pair[1], pattern="WF.step")[1], 3)) == [1, 2, 3]
    send(publisher, 4, subject="WF.other")
    wait_until(lambda: backlogs(publisher) == {"engine": 0, "audit": 4})


def test_a_message_without_a_listener_is_refused_whole_and_its_id_is_not_remembered(pair):
    publisher, plain = pair[0].connect("fdps"), pair[1].connect().subscribe(">")
    listen(pair[1], "weather", "WX.>")
    with pytest.raises(odsbus.Refused, match=r"no listener is registered for WF\.step") as refusal:
        send(publisher, "refused", id="a")
    assert refusal.type is odsbus.NoListener
    with pytest.raises(odsbus.NoListener), publisher.transaction() as transaction:
        transaction.publish("WX.wind", "refused", id="b")
        transaction.invoke_oneway("WX.wind", "refused")
    send(publisher, "droppable", id="c", require_listener=False)
    assert values(take(plain, 1)) == ["droppable"]
    assert backlogs(publisher) == {"weather": 0}
    _, messages = listen(pair[1])
    for id in "abc":
        send(publisher, id, id=id)
    assert values(take(messages, 3)) == ["a", "b", "c"]
    send(publisher, "a repeat is no error", subject="NOBODY", id="a")
    assert publisher.drain(PATIENCE_S) == 0


def test_a_listener_on_a_host_that_was_down_gets_what_was_published_meanwhile(site):
    near, far = site.hosts("alpha", "beta", lease_s=1)
    publisher = near.connect("fdps")
    wait_until(lambda: near.status()["hosts"])
    far.kill()
    wait_until(lambda: near.status()["advisories"].get("host.down"))
    send(publisher, 1, 2)
    near.kill()
    _, messages = listen(far.start())
    near.start()
    send(publisher, 3)
    assert values(take(messages, 3)) == [1, 2, 3]
    assert publisher.drain(PATIENCE_S) == 0


def test_a_registration_reaches_a_host_that_starts_when_the_listeners_host_is_gone(site):
    first, witness = site.hosts("first", "witness", lease_s=1)
    listen(first)
    first.kill()
    witness.kill()
    witness.start()
    publisher = site.daemon("late", lease_s=1).start().connect()
    send(publisher, 1)
    assert backlogs(publisher) == {"engine": 1}


def test_a_name_has_one_holder_on_the_whole_bus(pair):
    _, messages = listen(pair[0])
    for host in pair:
        with pytest.raises(odsbus.Refused, match="'engine' is held by a client on alpha"):
            listen(host, pattern="OTHER")
    assert pair[1].connect().listeners()[0].patterns == ["WF.>"]
    messages.close()
    listen(pair[1])


def test_of_many_that_ask_for_a_name_at_once_one_gets_it(pair):
    buses, start = [host.connect() for host in pair * 3], threading.Barrier(6)

    def gets_it(bus):
        start.wait()
        try:
            return bool(bus.subscribe("WF.>", durable="engine"))
        except odsbus.Refused:
            return False

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(gets_it, buses)) == 1


def test_a_hung_holder_loses_its_name_and_hands_out_nothing_when_it_wakes(site):
    near, far = site.hosts("alpha", "beta", lease_s=1.5)
    hung, publisher = far.python(LISTENER), near.connect()
    hung.line()
    send(publisher, 1)
    publisher.flush()
    hung.signal(signal.SIGSTOP)
    wait_until(lambda: not publisher.listeners()[0].connected)
    (message,) = take(listen(near)[1], 1)
    assert (message.value, message.redelivered) == (1, True)
    hung.tell()
    hung.signal(signal.SIGCONT)
    assert "is held by a client on alpha" in hung.line()


def test_a_repeated_id_is_dropped_for_that_publisher_name_also_after_a_restart(host):
    _, messages = listen(host)
    send(host.connect("fdps"), 1, 2, id="a")
    take(messages, 1)
    host.kill()
    host.start()
    again = host.connect("fdps")
    with again.transaction() as transaction:
        for value, id in [(3, "a"), (4, "b"), (5, "b")]:
            transaction.publish("WF.step", value, id=id)
    send(host.connect("other"), 6, id="a")
    assert values(take(messages, 2)) == [4, 6]


def test_ids_are_forgotten_in_time(site):
    host = site.daemon("alpha", remember_ids_s=0.2).start()
    bus, _ = listen(host)

    def stored_again():
        send(bus, 1, id="a")
        return backlogs(bus)["engine"] == 2

    wait_until(stored_again)


def test_a_transaction_is_all_or_none(pair):
    publisher, (_, messages) = pair[0].connect(), listen(pair[1])
    with pytest.raises(ZeroDivisionError), publisher.transaction() as transaction:
        transaction.publish("WF.step", -1)
        transaction.publish("WF.step", 1 / 0)
    with pytest.raises(RuntimeError, match="with block"):
        transaction.publish("WF.step", -2)
    with pytest.raises(ValueError, match="none is sent"), publisher.transaction() as transaction:
        transaction.publish("WF.step", bytes(10_000_000))
        with pytest.raises(ValueError, match="none is sent"):
            transaction.publish("WF.step", bytes(10_000_000))
    with publisher.transaction() as transaction:
        for number in range(5000):
            transaction.publish(
                "WF.step" if number % 2 else "OTHER", number, require_listener=False
            )
    assert values(take(messages, 2500)) == list(range(1, 5000, 2))


def test_the_largest_value_is_kept_and_fetched(pair):
    publisher, value = pair[0].connect(), bytes(16 * 1024 * 1024 - 100)
    publisher.certify("WF.>", ["engine"])
    send(publisher, value, 2)
    assert values(take(listen(pair[1])[1], 2)) == [value, 2]


def test_a_flushed_ack_holds_while_the_ledger_is_down_and_the_listener_moves(site):
    origin, first, second = site.hosts("origin", "first", "second", lease_s=1)
    publisher, (bus, messages) = origin.connect(), listen(first)
    send(publisher, 1, 2)
    one, _ = take(messages, 2, ack=False)
    origin.kill()
    one.ack()
    bus.flush(PATIENCE_S)
    first.kill()
    second.kill()
    second.start()
    _, moved = listen(second)
    origin.start()
    assert values(take(moved, 1)) == [2]
    assert publisher.drain(PATIENCE_S) == 0


def test_a_listener_that_outlives_its_daemon_is_handed_nothing_twice(pair):
    publisher, (bus, messages) = pair[0].connect(), listen(pair[1])
    send(publisher, 1, 2)
    held = take(messages, 2, ack=False)
    pair[1].kill()
    send(publisher, 3)
    held[0].ack()
    pair[1].start()
    assert values(take(messages, 1)) == [3]
    held[1].ack()
    bus.flush(PATIENCE_S)
    assert backlogs(publisher) == {"engine": 0}
    publisher.publish("WF.plain", 4)
    assert [event.kind for event in take(messages, 2)] == ["gap", "message"]


def test_publishing_waits_for_a_daemon_that_is_away(host):
    publisher, (_, messages) = host.connect(), listen(host)
    host.kill()
    wait_until(lambda: not publisher._driver.core.connected)
    with pytest.raises(odsbus.Timeout, match="nothing was stored"):
        send(publisher, 1, timeout=0.1)
    with ThreadPoolExecutor(1) as pool:
        sending = pool.submit(send, publisher, 2)
        host.start()
        sending.result(PATIENCE_S)
    assert values(take(messages, 1)) == [2]


def test_an_expiry_drops_the_message_with_an_advisory(host):
    bus = host.connect("fdps")
    advisories = bus.subscribe("_ODS.ledger.>")
    bus.certify("WF.>", ["engine"])
    send(bus, 1, 2, expires=0.2)
    assert bus.drain(PATIENCE_S) == 2
    advisory = advisories.get(PATIENCE_S)
    assert advisory.subject == "_ODS.ledger.expired"
    assert (advisory.value["publisher"], advisory.value["listener"]) == ("fdps", "engine")
    send(bus, 3, expires=3600)
    assert values(take(listen(host)[1], 1)) == [3]
    assert bus.drain(PATIENCE_S) == 0


def test_a_listener_whose_backlog_overflows_still_gets_every_certified_message(site):
    host = site.daemon("alpha", backlog_bytes=1_500_000).start()
    publisher, (_, messages) = host.connect(), listen(host)
    for number in range(6):
        send(publisher, number)
        for _ in range(10):
            publisher.publish("WF.plain", bytes(100_000))
    publisher.flush()
    events = []
    while len(certified := [one for one in events if getattr(one, "id", None)]) < 6:
        events.append(messages.get(PATIENCE_S))
    assert values(certified) == list(range(6))
    publisher.publish("WF.plain", "last")
    while getattr(events[-1], "value", None) != "last":
        events.append(messages.get(PATIENCE_S))
    assert any(isinstance(one, odsbus.Gap) for one in events)


def test_certified_calls_wait_for_a_durable_servant_and_are_acknowledged_by_returning(pair):
    ran, caller = queue.SimpleQueue(), pair[0].connect("tower")

    class Engine:
        def step(self, number):
            ran.put((number, odsbus.current_call()))

    pair[1].connect().serve("WF.engine", Engine(), durable="engine").close()
    for number in (1, 2):
        caller.invoke_oneway("WF.engine", "step", number, certified=True, id=str(number))
    with pytest.raises(odsbus.NoListener):
        send(caller, "a message is not for a servant", subject="WF.engine")
    with caller.transaction() as transaction:
        transaction.invoke_oneway("WF.engine", "step", 3, id="3")
    pair[1].connect().serve("WF.engine", Engine(), durable="engine")
    assert [ran.get(timeout=PATIENCE_S) for _ in range(3)] == [
        (number, odsbus.Call("WF.engine", "step", "tower", str(number))) for number in (1, 2, 3)
    ]
    assert caller.drain(PATIENCE_S) == 0
    pair[0].connect().serve("WF.engine", Engine())
    caller.invoke_oneway("WF.engine", "step", 4, certified=True)
    assert caller.invoke_all("WF.engine", "step", 5).missing == []
    assert sorted(ran.get_nowait()[0] for _ in range(ran.qsize())) == [4, 4, 5, 5]


def test_a_certified_call_that_raises_or_meets_the_closing_bus_stays_in_the_ledger(host):
    caller, done = host.connect(), []

    class Engine:
        def __init__(self, fails_at):
            self.bus, self._fails_at = host.connect(), fails_at
            self.bus.serve("WF.engine", self, durable="engine")

        def step(self, number):
            self.bus.publish("NEXT", 1 / (number - self._fails_at))
            done.append(number)

    first = Engine(fails_at=0)
    with caller.transaction() as transaction:
        for number in range(5000):
            transaction.invoke_oneway("WF.engine", "step", number)
    wait_until(lambda: done)
    first.bus.close()
    Engine(fails_at=-1)
    assert caller.drain(PATIENCE_S) == 0
    assert set(done) == set(range(5000))


def test_ctrl_c_while_a_message_is_read_does_not_skip_it(host, monkeypatch):
    bus, messages = listen(host)
    send(bus, 1, 2, 3)
    take(messages, 1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(
            DurableInbox, "read_certified", lambda *_: signal.default_int_handler(2, None)
        )
        messages.get(PATIENCE_S)
    assert values(take(messages, 2)) == [2, 3]


def test_plain_messages_cannot_keep_certified_ones_out(host):
    publisher, (_, messages) = host.connect(), listen(host)
    for number in range(3500):
        publisher.publish("WF.plain", number)
    send(publisher, "certified")
    for _ in range(20_000):
        publisher.publish("WF.plain", None)
        if messages.get(PATIENCE_S).id:
            return
    raise AssertionError("it never came")


def test_a_client_that_neglects_its_watchdog_loses_its_name_and_is_no_servant(host):
    hung, other = host.connect(watchdog=0.5), host.connect()
    hung.serve("ILS", {})
    messages = hung.subscribe("WF.>", durable="engine")
    send(other, 1)
    wait_until(lambda: not other.listeners()[0].connected)
    assert values(take(listen(host)[1], 1)) == [1]
    with pytest.raises(odsbus.NoServant):
        other.invoke("ILS", "clear")
    hung.alive()
    with pytest.raises(odsbus.Refused):
        messages.get(PATIENCE_S)


def test_a_drain_that_timed_out_does_not_swallow_the_count_of_what_expired(host):
    bus = host.connect()
    bus.certify("WF.>", ["engine"])
    send(bus, 1, expires=0.5)
    with pytest.raises(odsbus.Timeout):
        bus.drain(0.01)
    wait_until(lambda: backlogs(bus) == {"engine": 0})
    assert [bus.drain(PATIENCE_S) for _ in range(2)] == [1, 0]


def test_resume_opens_a_durable_subscription_again(host):
    first = host.connect("engine")
    first.subscribe("WF.>", durable="engine")
    first.serve("X", object())
    first.close()
    send(host.connect(), 1)
    (resumed,) = host.connect("engine").resume()
    assert read_until(resumed, odsbus.Message)[-1].value == 1


def test_first_time_makes_an_effect_happen_once(host, tmp_path):
    bus, messages = listen(host)
    send(bus, 1, 2)
    one, two = take(messages, 2, ack=False)
    with closing(sqlite3.connect(tmp_path / "app.db")) as database:
        with pytest.raises(KeyError), database:
            assert odsbus.first_time(database, one)
            raise KeyError
        with database:
            assert [odsbus.first_time(database, m) for m in (one, one, two)] == [True, False, True]
        messages.close()
        with database:
            again = take(listen(host)[1], 2)
            assert not any(odsbus.first_time(database, message) for message in again)
            assert odsbus.first_time(database, one, listener="audit", remember=1e-9)
            assert odsbus.first_time(database, one)
        database.isolation_level = None
        with pytest.raises(ValueError, match="BEGIN"):
            odsbus.first_time(database, one)


def test_bad_arguments_are_refused_at_the_call(host):
    bus = host.connect()
    for error, words, attempt in [
        (ValueError, "certified=True", lambda: bus.publish("A", 1, id="x")),
        (ValueError, "certified=True", lambda: bus.publish("A", 1, expires=1)),
        (TypeError, "id must be a str", lambda: send(bus, 1, id=17)),
        (ValueError, "bad id", lambda: send(bus, 1, id="x" * 256)),
        (ValueError, "expires", lambda: send(bus, 1, expires=0)),
        (ValueError, "wildcards", lambda: send(bus, 1, subject="WF.*")),
        (TypeError, "list of names", lambda: bus.certify("WF.>", "engine")),
        (ValueError, "bad name", lambda: bus.subscribe("WF.>", durable="")),
        (TypeError, "a name must be a str", lambda: bus.subscribe("WF.>", durable=True)),
    ]:
        with pytest.raises(error, match=words):
            attempt()
