"""Real routers on loopback: what crosses, who may link, and reloading."""

import signal
import socket
import threading
from contextlib import suppress

import pytest

import odsbus
from odsbus.daemons.router import keys
from tests.daemon.rules import allow, reload
from tests.processes import follow_until, read_until, wait_until
from tests.router.rig import EVERYTHING, far_hosts_up, join, start

ROOMY = {"lease_s": 10}  # These tests are not about time, and the machine may be busy.


def joined(tower, approach):
    wait_until(lambda: far_hosts_up(tower.host) and far_hosts_up(approach.host))
    return tower.host.connect("fdps"), approach.host.connect("aman")


@pytest.mark.smoke
def test_programs_work_across_as_on_one_bus(router_of):
    tower, approach = router_of("tower", **ROOMY), router_of("approach", **ROOMY)
    join(approach, tower)
    start(tower, approach)
    near, far = joined(tower, approach)

    flight = near.domain("FRA").create("FDS.1", {"CTD": 1})
    near.flush()
    watch = far.domain("FRA").watch()
    assert read_until(watch, odsbus.Synced) == [
        odsbus.Created("FDS.1", {"CTD": 1}),
        odsbus.Synced([]),
    ]
    flight.set("CTD", 2)
    assert watch.get(20) == odsbus.Changed("FDS.1", {"CTD": 2})

    news, large = far.subscribe("news"), bytes(range(256)) * 40_000
    for value in [*range(20_000), large]:
        near.publish("news", value)
    assert [news.get(20).value for _ in range(20_001)] == [*range(20_000), large]

    class Ils:
        def category(self, runway):
            return f"{runway}: III"

    far.serve("ILS", Ils())
    assert near.invoke("ILS", "category", "25C", timeout=20) == "25C: III"

    steps = far.subscribe("WF.>", durable="engine")
    near.publish("WF.step", 1, certified=True)
    steps.get(20).ack()
    near.drain(timeout=20)
    assert [one.name for one in near.listeners()] == ["engine@approach"]

    approach.process.signal(signal.SIGTERM)
    assert approach.process.wait() == 0
    assert read_until(watch, odsbus.Stale)[-1] == odsbus.Stale("FDS.1", "site out of reach")
    tower.logs("the link to approach is down: it hung up: it is stopping")


def test_a_reload_changes_what_crosses_and_a_bad_file_changes_nothing(router_of):
    tower, approach = router_of("tower", **ROOMY), router_of("approach", **ROOMY)
    join(approach, tower, others_terms={"export": ["ODS.FRA.create.WX.>"]})
    start(tower, approach)
    near, far = joined(tower, approach)
    objects = [near.domain("FRA").create(tag, {"n": 0}) for tag in ("WX.1", "FDS.1")]
    near.flush()
    watch = far.domain("FRA").watch()
    read_until(watch, odsbus.Synced)
    assert set(watch.objects) == {"WX.1"}

    tower.peers[approach]["export"] = ["a..b"]
    tower.reload("stays as it was")
    objects[0].set("n", 1)
    assert watch.get(20) == odsbus.Changed("WX.1", {"n": 1})

    tower.peers[approach]["export"] = ["ODS.FRA.create.FDS.>"]
    tower.reload()
    follow_until(watch, lambda: "FDS.1" in watch.objects and watch.synced)
    # What may no longer cross has not been deleted, and is not known to be right.
    assert {tag: one.stale for tag, one in watch.objects.items()} == {"WX.1": True, "FDS.1": False}


@pytest.mark.parametrize(
    ("fault", "listener_says", "dialer_says"),
    [
        ("unlisted", "is not on the list of peers", "is not on its list of peers"),
        ("wrong server key", None, "is public_key that router's?"),
        ("wrong site", "it calls its site 'approach', and the list of peers ground", "hung up"),
        ("nothing in common", None, "nothing can cross"),
    ],
)
def test_a_link_that_cannot_work_is_explained(router_of, fault, listener_says, dialer_says):
    tower, approach = router_of("tower"), router_of("approach")
    join(approach, tower)
    stranger = keys.generate(tower.host.folder / "other.key").public
    if fault == "unlisted":
        tower.peers[approach]["public_key"] = stranger
    elif fault == "wrong server key":
        approach.peers[tower]["public_key"] = stranger
    elif fault == "wrong site":
        tower.peers[approach]["site"] = "ground"
    else:
        tower.peers[approach] |= {"import": ["a"], "export": ["b"]}
        approach.peers[tower] |= {"import": ["a"], "export": ["b"]}
    start(tower, approach)
    approach.logs(dialer_says)
    if listener_says:
        tower.logs(listener_says)
    assert not far_hosts_up(tower.host) | far_hosts_up(approach.host)


def test_a_peer_that_is_taken_off_the_list_is_cut_off(router_of):
    tower, approach = router_of("tower"), router_of("approach")
    join(approach, tower)
    start(tower, approach)
    joined(tower, approach)
    tower.peers[approach]["public_key"] = keys.generate(tower.host.folder / "other.key").public
    tower.reload()
    tower.logs(f"its public key {approach.public_key} is not on the list")
    wait_until(lambda: not far_hosts_up(tower.host) | far_hosts_up(approach.host))


def test_a_router_needs_the_right_to_relay_and_outlives_its_daemon(router_of):
    tower, approach = router_of("tower"), router_of("approach")
    tower.host.stop()
    tower.host.configure(allow(subscribe=["x"])).start()
    join(approach, tower)
    start(tower, approach)
    approach.logs("relay")
    assert not far_hosts_up(tower.host)
    reload(tower.host, allow(relay=True))
    wait_until(lambda: far_hosts_up(approach.host) == {"tower1@tower"})
    tower.host.kill()
    wait_until(lambda: not far_hosts_up(approach.host))
    tower.host.start()
    wait_until(lambda: far_hosts_up(approach.host) == {"tower1@tower"})


def test_nothing_on_a_link_is_in_the_clear(router_of):
    tower, approach = router_of("tower", **ROOMY), router_of("approach", **ROOMY)
    captured, port = [], int(tower.listen.split(":")[1])

    def copy(source, target):
        with suppress(OSError), source:
            while data := source.recv(65536):
                captured.append(data)
                target.sendall(data)

    def tap(server):
        with suppress(OSError):
            while True:
                ends = [server.accept()[0], socket.create_connection(("127.0.0.1", port))]
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=copy, args=pair, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as server:
        join(approach, tower, EVERYTHING | {"connect": f"localhost:{server.getsockname()[1]}"})
        start(tower)
        threading.Thread(target=tap, args=[server], daemon=True).start()
        start(approach)
        near, far = joined(tower, approach)
        news = far.subscribe("SECRETSUBJECT")
        near.publish("SECRETSUBJECT", "SECRETVALUE" * 10_000)
        assert news.get(20).value == "SECRETVALUE" * 10_000
    traffic = b"".join(captured)
    assert len(traffic) > 110_000
    assert b"CURVE" in traffic
    assert [word for word in (b"SECRET", b"tower", b"approach", b"fdps") if word in traffic] == []


def test_the_longest_lists_of_patterns_work(router_of):
    tower, approach = router_of("tower", **ROOMY), router_of("approach", **ROOMY)
    patterns = [f"ODS.FRA.create.S{number}.>" for number in range(256)]
    terms = {"import": patterns, "export": patterns}
    join(approach, tower, terms, terms)
    start(tower, approach)
    near, far = joined(tower, approach)
    near.domain("FRA").create("S255.1", {})
    assert read_until(far.domain("FRA").watch(), odsbus.Created)[-1].tag == "S255.1"
