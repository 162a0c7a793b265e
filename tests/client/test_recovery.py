"""Staleness and recovery, with real processes killed and stopped."""

import signal
import time

import pytest

import odsbus
from odsbus import Created, Deleted, Gap, Live, Stale, Synced
from odsbus._client.core.inbox import extended_timeout
from tests.processes import PATIENCE_S, follow_until, read_until, wait_until

OWNER = """
import odsbus, sys
bus = odsbus.connect("fdps")
flight = bus.domain("FRA").create("F", {"n": int(sys.argv[1])})
print("ready")
for line in sys.stdin:
    exec(line)
    print("done")
"""


def owner_on(host, n=1):
    owner = host.python(OWNER, n)
    assert owner.line() == "ready"
    return owner


def synced_watch(host, **options):
    watch = host.connect().domain("FRA").watch(**{"max_age": None} | options)
    assert read_until(watch, Synced)[-1] == Synced([])
    return watch


def all_live(watch):
    return lambda: watch.synced and not any(state.stale for state in watch.objects.values())


@pytest.mark.smoke
def test_a_killed_owners_object_is_stale_and_any_host_can_bring_it_back(site):
    near, far, third = site.hosts("a", "b", "c", lease_s=600)
    owner, watch = owner_on(near), synced_watch(far)
    owner.kill()
    assert watch.get(PATIENCE_S) == Stale("F", "owner gone")
    late = third.connect().domain("FRA").watch()
    assert read_until(late, Synced) == [Created("F", {"n": 1}, stale=True), Synced([])]
    for n, host in enumerate((third, near), 2):
        owner = owner_on(host, n)
        assert watch.get(PATIENCE_S) == Live("F", {"n": n})
        owner.kill()
        assert watch.get(PATIENCE_S) == Stale("F", "owner gone")


def test_a_hung_owners_object_is_stale_until_it_runs_again(site):
    near, far = site.hosts("a", "b", lease_s=1.5)
    owner, watch = owner_on(near), synced_watch(far)
    owner.signal(signal.SIGSTOP)
    assert watch.get(PATIENCE_S) == Stale("F", "owner silent")
    owner.signal(signal.SIGCONT)
    assert watch.get(PATIENCE_S) == Live("F", {"n": 1})


def test_a_dead_hosts_objects_are_stale_and_a_late_joiner_is_told_that_it_is_missing(site):
    near, far = site.hosts("a", "b", lease_s=1.5)
    owner, watch = owner_on(near), synced_watch(far)
    owner.signal(signal.SIGSTOP)
    near.kill()
    assert watch.get(PATIENCE_S) == Stale("F", "host silent")
    assert read_until(far.connect().domain("MUC").watch(), Synced) == [Synced(["a"])]
    far.stop()
    late = far.start().connect().domain("FRA").watch(max_age=None)
    assert read_until(late, Synced) == [Synced(["a"])]
    near.start()
    assert read_until(late, Synced)[-1] == Synced([])
    owner.signal(signal.SIGCONT)
    assert late.get(PATIENCE_S) == Created("F", {"n": 1})


def test_a_watchdog_that_is_not_fed_turns_objects_stale(host):
    watch = synced_watch(host)
    bus = host.connect(watchdog=0.2)
    bus.domain("FRA").create("F")
    assert read_until(watch, Stale)[-1] == Stale("F", "owner's watchdog expired")
    bus.alive()
    assert watch.get(PATIENCE_S) == Live("F", {})


def test_after_its_daemons_restart_a_watch_gets_the_difference(site):
    near, far = site.hosts("a", "b")
    domain = near.connect().domain("FRA")
    same, changed, deleted = (
        domain.create(tag, {"n": 1}) for tag in ("same", "changed", "deleted")
    )
    watch = synced_watch(far)
    far.kill()
    assert watch.get(PATIENCE_S) == Gap("the daemon was lost")
    assert not watch.synced
    assert {watch.get(PATIENCE_S) for _ in range(3)} == {
        Stale(tag, "daemon lost") for tag in watch.objects
    }
    changed.set("n", 2)
    deleted.delete()
    domain.create("new", {"n": 1})
    far.start()
    *events, synced = read_until(watch, Synced)
    assert sorted((event for event in events if event.kind != "gap"), key=lambda one: one.tag) == [
        Live("changed", {"n": 2}),
        Deleted("deleted"),
        Created("new", {"n": 1}),
        Live(same.tag, {"n": 1}),
    ]
    assert synced == Synced([])


def test_an_owners_daemon_restarts_with_no_false_deletion_and_no_missed_one(site):
    near, far = site.hosts("a", "b")
    slow_owner = owner_on(near)
    domain = near.connect().domain("FRA")
    kept, dropped = domain.create("kept", {"n": 1}), domain.create("dropped")
    watch = synced_watch(far)
    slow_owner.signal(signal.SIGSTOP)
    near.kill()
    kept.set("n", 2)
    dropped.delete()
    near.start()
    events = read_until(watch, Deleted)
    assert events[-1] == Deleted("dropped")
    assert dict(watch.objects) == {
        "F": odsbus.ObjectState({"n": 1}, stale=True),
        "kept": odsbus.ObjectState({"n": 2}, stale=False),
    }
    slow_owner.signal(signal.SIGCONT)
    assert watch.get(PATIENCE_S) == Live("F", {"n": 1})


def test_a_thousand_registrations_resume_with_no_application_code(site):
    near, far = site.hosts("a", "b")
    source, display = near.connect(), far.connect()
    objects = [source.domain("FRA").create(f"F.{n}", {"n": 0}) for n in range(500)]
    watches = [display.domain("FRA").watch(f"F.{n}", max_age=None) for n in range(500)]
    heard = set()
    for n in range(1000):
        display.subscribe(f"s.{n}", callback=lambda event, n=n: heard.add((n, event.kind)))
    for watch in watches:
        read_until(watch, Synced)
    far.kill()
    for one in objects:
        one.set("n", 1)
    far.start()
    for watch in watches:
        read_until(watch, Gap)
    for n, watch in enumerate(watches):
        follow_until(watch, all_live(watch))
        assert watch.objects[f"F.{n}"].attributes == {"n": 1}
    for n in range(1000):
        source.publish(f"s.{n}", n)
    wait_until(lambda: len(heard) == 2000)


def test_what_is_published_while_the_daemon_is_away_is_buffered_up_to_a_bound(site):
    near, far = site.hosts("a", "b")
    bus = near.connect()
    own, other = bus.subscribe("a"), far.connect().subscribe("a")
    near.kill()
    assert own.get(PATIENCE_S) == Gap("the daemon was lost")
    accepted = 0
    with pytest.raises(odsbus.BufferFull):
        while True:
            bus.publish("a", [accepted, bytes(100_000)])
            accepted += 1
    assert 160 <= accepted <= 170
    with pytest.raises(odsbus.Timeout):
        bus.flush(0.05)
    near.start()
    for subscription in (own, other):
        assert [subscription.get(PATIENCE_S).value[0] for _ in range(accepted)] == list(
            range(accepted)
        )
    bus.flush(PATIENCE_S)


def test_messages_in_flight_at_a_crash_are_not_sent_twice_and_everyone_is_told(site):
    near, far = site.hosts("a", "b", lease_s=600)
    bus, messages = near.connect("fdps"), far.connect().subscribe("a")
    near.process.signal(signal.SIGSTOP)
    bus.publish("a", "in flight")
    near.kill()
    with pytest.raises(odsbus.NoDaemon, match="may not have arrived"):
        bus.flush(PATIENCE_S)
    bus.publish("a", "afterwards")
    near.start()
    gap, message = read_until(messages, odsbus.Message)
    assert gap == Gap("fdps lost its daemon with messages in flight")
    assert message.value == "afterwards"
    bus.flush(PATIENCE_S)


DISPLAY = """
import odsbus
bus = odsbus.connect("taxi")
bus.subscribe("closed").close()
bus.subscribe("WX.>")
bus.domain("FRA").watch("FDS.>", ["CTD"], max_rate=5)
print("ready")
input()
"""


def test_one_call_resumes_a_display_after_it_and_its_daemon_crashed(host):
    display = host.python(DISPLAY)
    assert display.line() == "ready"
    host.kill()
    display.kill()
    bus = host.start().connect("taxi")
    bus.domain("FRA").create("FDS.1", {"CTD": 1, "runway": "18"})
    subscription, watch = bus.resume()
    assert (subscription.pattern, watch.domain, watch.pattern) == ("WX.>", "FRA", "FDS.>")
    assert watch.get(PATIENCE_S) == Created("FDS.1", {"CTD": 1})
    bus.publish("WX.wind", 12)
    assert subscription.get(PATIENCE_S).value == 12
    assert bus.resume() == host.connect("other").resume() == host.connect().resume() == []


def test_a_display_that_registers_afresh_replaces_what_was_saved(host):
    for pattern in ("old", "new"):
        with odsbus.connect("taxi", socket=host.socket) as bus:
            bus.subscribe(pattern)
        wait_until(lambda: len(host.status()["clients"]) == 1)
    assert [one.pattern for one in host.connect("taxi").resume()] == ["new"]


FROZEN = """
import odsbus
messages = odsbus.connect("frozen").subscribe("a")
print("ready")
count = 0
while (event := messages.get()).kind == "message":
    assert event.value[0] == count
    count += 1
print(event.reason)
while (event := messages.get()).kind == "gap" or event.value[0] != -1:
    pass
print("caught up")
"""


def test_a_frozen_subscriber_costs_the_others_nothing_and_is_told_of_its_gap(site):
    near, far = site.hosts("a", "b", backlog_bytes=8_000_000, lease_s=60)
    frozen = far.python(FROZEN)
    assert frozen.line() == "ready"
    frozen.signal(signal.SIGSTOP)
    bus, source, seen, advisories = far.connect(), near.connect(), [], []
    bus.subscribe("a", callback=lambda message: seen.append(message.value[0]))
    bus.subscribe("_ODS.consumer.slow", callback=advisories.append)
    backlogs = []
    for batch in range(40):
        for number in range(1000 * batch, 1000 * batch + 1000):
            source.publish("a", [number, bytes(1000)])
        wait_until(lambda: len(seen) > number)  # noqa: B023
        backlogs += [
            one["backlog_bytes"] for one in bus.status()["clients"] if one["name"] == "frozen"
        ]
    assert seen == list(range(40_000))
    assert 4_000_000 < max(backlogs) <= 8_000_000
    assert {message.value["client"] for message in advisories} == {"frozen"}
    frozen.signal(signal.SIGCONT)
    source.publish("a", [-1])
    assert "reading too slowly" in frozen.line()
    assert frozen.line() == "caught up"


def test_a_watch_that_falls_behind_gets_a_gap_and_the_present_unless_it_records(host):
    bus = host.connect()
    domain, advisories = bus.domain("FRA"), bus.subscribe("_ODS.consumer.slow")
    flight, other, _ = (domain.create(tag, {"n": 0, "same": 1}) for tag in ("F", "G", "H"))
    display, recorder = synced_watch(host, max_age=1), synced_watch(host, max_age=None)
    for number in range(1, 100):
        flight.set("n", number)
    other.delete()
    assert len(read_until(recorder, Deleted)) == 100
    behind_since = time.monotonic()
    wait_until(lambda: time.monotonic() - behind_since > 1)
    gap, *events, synced = read_until(display, Synced)
    assert (gap, synced) == (Gap("this watch fell too far behind"), Synced([]))
    assert sorted(events, key=lambda one: one.tag) == [odsbus.Changed("F", {"n": 99}), Deleted("G")]
    assert advisories.get(PATIENCE_S).value["pattern"] == ">"


def test_a_watch_whose_backlog_grows_too_large_gets_a_gap_and_the_present(site):
    host = site.daemon("a", backlog_bytes=2_000_000).start()
    bus = host.connect()
    flight, watch = bus.domain("FRA").create("F", {"n": 0}), synced_watch(host)
    for number in range(1, 1001):
        flight.update({"n": number, "picture": bytes(10_000)})
    bus.flush(PATIENCE_S)
    *changes, gap, present, _ = read_until(watch, Synced)
    assert [change.attributes["n"] for change in changes] == list(range(1, len(changes) + 1))
    assert "backlog grew too large" in gap.reason
    assert present == odsbus.Changed("F", {"n": 1000})


def test_a_program_that_polls_less_often_than_max_age_still_gets_the_present(host):
    flight = host.connect().domain("FRA").create("F", {"n": 0})
    watch, proof = synced_watch(host, max_age=0.5), synced_watch(host)
    flight.set("n", 1)
    proof.get(PATIENCE_S)
    behind_since = time.monotonic()
    wait_until(lambda: time.monotonic() - behind_since > 0.6)
    assert watch.get(0).kind == "gap"
    assert extended_timeout(watch._inbox, 0) > 0
    follow_until(watch, all_live(watch))
    assert watch.objects["F"].attributes == {"n": 1}
    assert extended_timeout(watch._inbox, 0) == 0


def test_an_exception_does_not_erase_a_saved_registration(host):
    with (
        pytest.raises(KeyError),
        odsbus.connect("taxi", socket=host.socket) as bus,
        bus.subscribe("a"),
    ):
        raise KeyError
    assert [one.pattern for one in host.connect("taxi").resume()] == ["a"]


STRAINED = """
import logging, odsbus, os, resource
bus = odsbus.connect()
messages = bus.subscribe("log")

class OnTheBus(logging.Handler):
    def emit(self, record):
        bus.publish("log", record.getMessage())

logging.getLogger("odsbus").addHandler(OnTheBus())
limits = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
print("ready")
print(messages.get().kind)
input()
resource.setrlimit(resource.RLIMIT_NOFILE, limits)
print(messages.get().value)
"""


def test_a_client_reconnects_after_a_lack_of_descriptors_and_can_log_to_the_bus(host):
    program = host.python(STRAINED)
    assert program.line() == "ready"
    host.kill()
    assert program.line() == "gap"
    host.start()
    program.tell()
    assert program.line().startswith("lost the daemon")
