"""What one user's watches can take of the daemon, and that they cannot mislead other watches."""

import pytest

import odsbus
from odsbus._protocol import frames, kinds
from odsbus._protocol.channel_specs import relayed_watch_spec, watch_spec
from tests.daemon.test_access_raw import Raw
from tests.daemon.test_users import alone
from tests.processes import PATIENCE_S, follow_until, read_until, wait_until

LATER = kinds.Claim(2**59, host=7, incarnation=7, session=7)


def remember(raw, tags, claim=LATER, spec=None):
    """Open a watch that says it shows those objects."""
    spec = spec or watch_spec("FRA", ">", None, None, None)
    raw.socket.sendall(
        frames.control("open", channel=1, spec=spec, seeded=True, late=False, replaces=0)
        + frames.control("seed", channel=1, tags=tags, claims=claim.pack() * len(tags), last=True)
    )


def await_daemon(raw):
    raw.socket.sendall(frames.control("status", id=99))
    while raw.until("reply")["id"] != 99:
        pass


def refusal(raw):
    while not (error := raw.until("reply").get("error")):
        pass
    return error


def synced(bus, *arguments, **options):
    watch = bus.domain("FRA").watch(*arguments, **options)
    read_until(watch, odsbus.Synced)
    return watch


def watch_until_refused(bus, **options):
    watches = []
    with pytest.raises(odsbus.Refused, match=r"may take 200000 bytes \(user_watch_bytes\)"):
        while len(watches) < 100:
            watches.append(synced(bus, **options))
    return watches


def can_watch(bus, **options):
    try:
        synced(bus, **options).close()
    except odsbus.Refused:
        return False
    return True


def test_a_watch_that_remembers_a_later_owner_does_not_hide_a_stale_object(site):
    host = alone(site)
    bus = host.connect()
    bus.domain("FRA").create("RWY", {"state": "closed"}, stale=True)
    with bus.domain("FRA").watch("RWY") as watch:
        read_until(watch, odsbus.Synced)
        real = kinds.unpack_claim(watch._inbox.view.entries["RWY"].claim)
    bus.status()  # The daemon has closed that watch, and forgotten the object.
    with Raw(host) as raw:
        raw.until("welcome")
        remember(raw, ["RWY"], real._replace(epoch=LATER.epoch, session=7))
        await_daemon(raw)
        watch = synced(bus)
        assert watch.objects["RWY"] == odsbus.ObjectState({"state": "closed"}, stale=True)
        assert kinds.unpack_claim(watch._inbox.view.entries["RWY"].claim) == real


@pytest.mark.parametrize(("options", "objects"), [({}, 1000), ({"max_rate": 1}, 30)])
def test_the_watch_that_takes_its_user_past_the_limit_is_refused(site, options, objects):
    bus = alone(site, user_watch_bytes=200_000).connect()
    flights = bus.domain("FRA").create_all({f"FDS.{n}": {"n": 0} for n in range(objects)})
    watches = watch_until_refused(bus, **options)
    assert 10 <= len(watches) <= 13
    flights["FDS.0"].set("n", 1)
    assert [one.get(PATIENCE_S).attributes for one in watches] == [{"n": 1}] * len(watches)
    watches.pop().close()
    assert can_watch(bus, **options)


def test_a_watch_that_outgrows_the_limit_ends_with_its_objects_stale(site):
    bus = alone(site, user_watch_bytes=200_000).connect()
    watch = synced(bus, max_rate=1)
    bus.domain("FRA").create_all({f"FDS.{n}": {} for n in range(500)})
    with pytest.raises(odsbus.Refused, match="user_watch_bytes"):
        follow_until(watch, lambda: False)
    assert not watch.synced
    assert all(one.stale for one in watch.objects.values())


def test_a_watch_that_remembers_too_many_objects_is_refused(site):
    with Raw(alone(site, user_watch_bytes=200_000)) as raw:
        remember(raw, [f"NEVER.{n}" for n in range(1000)])
        assert "user_watch_bytes" in refusal(raw)


def test_objects_that_never_were_count_against_their_user_until_its_watch_ends(site):
    host = alone(site, user_watch_bytes=200_000)
    bus = host.connect()
    bus.domain("FRA").create_all({f"FDS.{n}": {} for n in range(100)})
    wide = synced(bus)  # It matches them too, but must not keep them.
    with Raw(host) as raw:
        remember(raw, [f"NEVER.{n}" for n in range(150)])
        await_daemon(raw)
        assert not can_watch(bus, max_rate=1)
    wait_until(lambda: can_watch(bus, max_rate=1))
    assert len(wide.objects) == 100


def test_the_values_that_a_recorder_remembers_count_too(site):
    with Raw(alone(site, user_watch_bytes=200_000)) as raw:
        remember(raw, ["FRA.NEVER"], spec=relayed_watch_spec("*.>", keeps=True))
        kept = {"tag": "FRA.NEVER", "claim": LATER.pack(), "attributes": {"x": bytes(300_000)}}
        raw.socket.sendall(frames.control("keep", channel=1, stamp=b"", owner="", **kept))
        assert "user_watch_bytes" in refusal(raw)
