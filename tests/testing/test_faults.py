"""Each fault, as a program sees it. No test here waits for anything but the site."""

import pytest

import odsbus
from odsbus import Changed, Created, Gap, Live, Stale, Synced

WIND = "WX.wind"


def values(events):
    return [one.value if isinstance(one, odsbus.Message) else one.kind for one in events]


@pytest.fixture
def owner(site):
    return site.connect("sensor", host="alpha")


@pytest.fixture
def wind(owner):
    return owner.domain("FRA").create(WIND, {"kt": 1})


@pytest.fixture
def display(site):
    return site.connect("display", host="bravo")


@pytest.fixture
def watch(site, wind, display):
    watch = display.domain("FRA").watch()
    assert site.drain(watch) == [Created(WIND, {"kt": 1}, False), Synced([])]
    return watch


@pytest.mark.smoke
def test_a_silent_owner(site, owner, wind, watch):
    other = site.connect(host="alpha").domain("FRA").create("WX.qnh", {})
    site.drain(watch)
    site.silence(owner)
    wind.set("kt", 2)
    assert site.drain(watch) == [Stale(WIND, "owner silent")]
    assert not watch.objects[other.tag].stale
    site.resume("sensor")
    site.drain(watch)
    assert watch.objects[WIND] == odsbus.ObjectState({"kt": 2}, False)


def test_a_silent_owner_that_ends_is_never_live_again(site, owner, watch):
    site.silence(owner)
    owner._driver.close(0)
    assert site.drain(watch) == [Stale(WIND, "owner silent")]
    with pytest.raises(ValueError, match="not connected"):
        site.resume("sensor")


def test_a_partition(site, owner, wind, display, watch):
    subscription = display.subscribe("news")
    near = site.connect(host="charlie").domain("FRA").watch()
    owner.publish("news", 1)
    site.partition("bravo")
    wind.set("kt", 2)
    owner.publish("news", 2)
    assert site.drain(watch) == [Stale(WIND, "host silent"), Synced(["alpha", "charlie"])]
    assert not watch.synced
    assert values(site.drain(subscription)) == [1, "gap"]
    site.drain(near)
    assert near.objects[WIND] == odsbus.ObjectState({"kt": 2}, False)
    site.heal()
    assert site.drain(watch)[:2] == [Gap("alpha was out of reach"), Live(WIND, {"kt": 2})]
    assert (watch.synced, watch.missing) == (True, [])
    assert values(site.drain(subscription)) == [2]


def test_partitions_add_up(site, watch):
    site.partition("alpha", "bravo")
    assert site.drain(watch) == [Synced(["charlie"])]
    site.partition("alpha")
    assert site.drain(watch)[-1] == Synced(["alpha", "charlie"])


def test_a_gap(site, display, watch):
    subscription = display.subscribe("news")
    elsewhere = site.connect(host="charlie").subscribe("news")
    for _ in range(2):
        site.gap("bravo")
        lost = Gap("data from alpha was lost")
        assert site.drain(watch) == [
            lost,
            Stale(WIND, "data lost"),
            Live(WIND, {"kt": 1}),
            Synced([]),
        ]
        assert site.drain(subscription) == [lost]
    assert site.drain(elsewhere) == []


def test_dropped_data_never_comes(site, owner, wind, display, watch):
    subscription = display.subscribe("news")
    elsewhere = site.connect(host="charlie").subscribe("news")
    owner.publish("news", 1)
    site.drop_data("bravo")
    owner.publish("news", 2)
    owner.flush()
    wind.delete()
    site.heal()
    owner.publish("news", 3)
    first, *gaps, last = values(site.drain(subscription))
    assert (first, set(gaps), last) == (1, {"gap"}, 3)
    assert values(site.drain(elsewhere)) == [1, 2, 3]
    site.drain(watch)
    assert watch.synced and not watch.objects


@pytest.mark.parametrize(("crash", "reason"), [(False, "host left"), (True, "host restarted")])
def test_a_restart_of_the_owners_daemon(site, wind, watch, crash, reason):
    site.restart("alpha", crash=crash)
    wind.set("kt", 2)
    events = [one for one in site.drain(watch) if not isinstance(one, Synced | Gap)]
    assert events == [Stale(WIND, reason), Live(WIND, {"kt": 1}), Changed(WIND, {"kt": 2})]
    assert watch.synced


def test_a_restart_of_the_displays_daemon(site, watch):
    site.restart("bravo", crash=True)
    assert site.drain(watch) == [
        Gap("the daemon was lost"),
        Stale(WIND, "daemon lost"),
        Live(WIND, {"kt": 1}),
        Synced([]),
    ]


@pytest.mark.parametrize(("crash", "reason"), [(False, "host left"), (True, "host silent")])
def test_a_daemon_that_stays_away(site, owner, wind, watch, crash, reason):
    site.stop("alpha", crash=crash)
    assert site.drain(watch) == [Stale(WIND, reason), Synced(["alpha"])]
    with pytest.raises(odsbus.NoDaemon):
        owner.status()
    with pytest.raises(odsbus.NoDaemon):
        site.connect(host="alpha")
    wind.set("kt", 2)
    site.start("alpha")
    assert Live(WIND, {"kt": 2}) in site.drain(watch)


def test_all_daemons_can_be_stopped(site, watch):
    for host in site.hosts:
        site.stop(host, crash=True)
    for host in site.hosts:
        site.start(host)
    site.drain(watch)
    assert watch.synced and not watch.objects[WIND].stale


@pytest.mark.slow
def test_a_fault_elsewhere_makes_no_object_overdue(site, owner, watch):
    owner.domain("FRA").create("WX.qnh", {}, expect_every=100)
    site.drain(watch)
    for _ in range(25):  # The daemons' clock gains more than 100 s.
        site.partition("charlie")
    assert site.drain(watch) == [Synced(["charlie"])]


def test_an_object_still_becomes_overdue_in_real_time(site, owner, watch):
    owner.domain("FRA").create("WX.qnh", {}, expect_every=0.05)
    assert watch.get(30).tag == "WX.qnh"
    assert watch.objects["WX.qnh"].stale or watch.get(30) == Stale("WX.qnh", "overdue")


def test_a_fault_that_cannot_be_is_refused(site, owner):
    site.stop("charlie")
    site.partition("alpha")
    for fault, arguments, text in [
        (site.restart, ["delta"], "no host 'delta', only alpha, bravo, charlie"),
        (site.stop, ["charlie"], "the daemon of charlie is stopped"),
        (site.start, ["alpha"], "already running"),
        (site.gap, ["alpha"], "alpha hears no other host"),
        (site.partition, [], "at least one"),
        (site.partition, site.hosts, "not all"),
        (site.silence, ["nobody"], "'nobody' is not connected .* are: sensor"),
    ]:
        with pytest.raises(ValueError, match=text):
            fault(*arguments)
    with pytest.raises(TypeError, match="a bus, a client's name or a process id"):
        site.silence(None)
