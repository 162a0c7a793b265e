"""A watch's `where` and `deadband`, through changes and faults, on virtual time."""

from random import Random

import pytest

import odsbus
from odsbus._protocol import kinds
from odsbus._protocol.channel_specs import checked_spec, spec_to_open, watch_spec
from odsbus._protocol.kinds import Claim
from tests.simulation.day import LEASE_S
from tests.simulation.hosts import connected, objects_of, ready_hosts
from tests.simulation.world import World


class Filtered:
    """An owner on one host, and a filtered watch on another."""

    def __init__(self, objects, seed=0, **options):
        self.world = World(seed)
        self.hosts = ready_hosts(self.world, 2)
        self.owner, self.display = connected(self.hosts[0], "o"), connected(self.hosts[1], "d")
        self.owned = {tag: self.owner.create(tag, one) for tag, one in objects.items()}
        self.world.run_for(0.1)
        self.events = []
        self.watch = self.display.watch(self.events.append, **options)
        self.world.run_until(self.watch.is_synced, within_s=5)

    def events_after(self, tag, *changes):
        self.events.clear()
        for change in changes:
            self.owned[tag].update(change)
        self.owner.write()
        self.world.run_for(0.5)
        return self.events


VALUES = [None, True, 1, 1.0, 2.5, 3, float("nan"), "1", "12:30", [1], {"a": 1}]


@pytest.mark.parametrize(
    ("wanted", "matching"),
    [
        (None, [0]),
        (True, [1]),
        (1, [2, 3]),
        ({"1", 3, None}, [0, 5, 7]),
        (set(), []),
        (range(1, 3), [2, 3, 4]),
        (odsbus.Range(2.5, 3), [4, 5]),
        (odsbus.Range(high=1), [2, 3]),
        (odsbus.Range("12:00", "13:00"), [8]),
    ],
)
def test_where_picks_the_objects_that_meet_its_condition(wanted, matching):
    objects = {str(at): {} if one is None else {"v": one} for at, one in enumerate(VALUES)}
    assert sorted(map(int, objects_of(Filtered(objects, where={"v": wanted}).watch))) == matching


def test_an_object_enters_and_leaves_and_wakes_nobody_while_it_is_outside():
    tower = Filtered({"F": {"runway": "18", "n": 0}}, where={"runway": "25C"}, attributes=["n"])
    (channel,) = tower.hosts[1].core.subsystems.registration.watches
    sent = channel.unread_records
    assert tower.events_after("F", {"n": 1}, {"runway": "07"}) == []
    tower.owned["F"].mark_stale()
    tower.owner.create("G", {"runway": "18"})
    assert (tower.events_after("F", {"n": 1}), channel.unread_records) == ([], sent)
    assert tower.events_after("F", {"runway": "25C"}, {"n": 2}, {"runway": "18"}, {"n": 3}) == [
        odsbus.Created("F", {"n": 1}),
        odsbus.Changed("F", {"n": 2}),
        odsbus.Deleted("F", "filtered"),
    ]


def test_a_deadband_leaves_out_small_changes_but_not_a_drift():
    tower = Filtered({"W": {"kt": 10.0}}, deadband={"kt": 1})
    changes = [{"kt": 10.4}, {"kt": 10.8, "deg": 9}, {"kt": 11.0}, {"kt": 10.1}, {"kt": None}]
    events = tower.events_after("W", *changes, {"kt": 11.1})
    assert [one.attributes for one in events] == [
        {"deg": 9},
        {"kt": 11.0},
        {"kt": None},
        {"kt": 11.1},
    ]


def test_a_stale_object_enters_and_leaves_too():
    tower = Filtered({"F": {"runway": "18"}}, where={"runway": "25C"})
    tower.owner.core.lease.report_crash()
    tower.world.run_for(1)
    assert tower.events_after("F", {"runway": "25C"}, {"runway": "18"}) == [
        odsbus.Created("F", {"runway": "25C"}, stale=True),
        odsbus.Deleted("F", "filtered"),
    ]


def test_a_change_that_moves_an_object_in_or_out_can_be_confirmed():
    tower = Filtered({"F": {"owner": "tower"}}, where={"owner": "taxi"})
    tower.display.handlers[tower.watch] = lambda one: (tower.events.append(one.kind), one.confirm())
    tower.events.clear()
    for owner in "taxi", "tower":
        change = tower.owner.core.calls.update(tower.owned["F"], {"owner": owner}, ["d"], 1)
        tower.owner.finish(change)
    tower.world.run_for(0.1)
    assert tower.events == ["created", "changed", "changed", "deleted"]


def test_an_object_whose_owner_is_held_back_is_shown_whatever_its_values():
    tower = Filtered({"F": {"runway": "18"}}, where={"runway": "25C"})
    owners = tower.hosts[0].core.subsystems.owners
    entry = owners.table[b"FRA.F"]
    tower.events.clear()
    held_back = Claim(*owners.claim(entry)).having(kinds.HELD_BACK)
    tower.hosts[0].core.subsystems.stream.add_object(kinds.STATUS, entry.key, held_back)
    tower.world.run_for(0.6)
    owners.announce(entry)
    tower.world.run_for(0.6)
    expected = [odsbus.Created("F", {"runway": "18"}, True), odsbus.Deleted("F", "filtered")]
    assert tower.events == expected


@pytest.mark.parametrize("seed", range(20))
def test_a_filtered_watch_ends_with_just_the_matching_objects(seed):
    rng, tags = Random(seed), "ABCDEF"
    filters = {"where": {"runway": "25C"}, "deadband": {"kt": 2}}
    objects = {tag: {"runway": "25C", "kt": 0} for tag in tags}
    tower = Filtered(objects, seed, max_rate=rng.choice([None, 5]), **filters)
    world, owned = tower.world, tower.owned

    def restart(host):
        host.kill()
        host.start()

    def freeze_display():
        tower.display.frozen = True

    faults = [
        lambda: restart(rng.choice(tower.hosts)),
        lambda: world.split(tower.hosts[:1]),
        world.heal,
        freeze_display,
        tower.display.thaw,
    ]
    for _ in range(150):
        tag, roll = rng.choice(tags), rng.random()
        if roll < 0.1:
            rng.choice(faults)()
        elif tag not in owned:
            owned[tag] = tower.owner.create(tag, {"runway": rng.choice(["25C", "18"]), "kt": 0})
        elif roll < 0.2:
            tower.owner.core.ownership.delete(owned.pop(tag))
        elif roll < 0.5:
            owned[tag].set("runway", rng.choice(["25C", "18"]))
        else:
            owned[tag].set("kt", owned[tag].attributes["kt"] + rng.choice([-1, 1, 3]))
        tower.owner.write()
        world.run_for(rng.choice([0, 0.001, 0.01, 0.5]))
    world.heal()
    tower.display.thaw()
    world.run_for(3 * LEASE_S)
    shown = objects_of(tower.watch)
    truth = {tag: one.attributes for tag, one in owned.items()}
    assert tower.watch.is_synced()
    assert shown.keys() == {tag for tag, one in truth.items() if one["runway"] == "25C"}
    for tag, state in shown.items():
        assert not state.stale
        assert abs(state.attributes["kt"] - truth[tag]["kt"]) < 2
    (feed,) = tower.hosts[1].core.subsystems.registration.watches.values()
    assert len(feed.filter._shown) == len(shown)


@pytest.mark.parametrize(
    ("filters", "error", "words"),
    [
        ({"where": lambda one: True}, TypeError, "must be a dict"),
        ({"where": {"v": lambda one: True}}, TypeError, "v cannot be compared with a function"),
        ({"where": {"v": float("nan")}}, ValueError, "finite"),
        ({"where": {"v": range(0, 9, 2)}}, ValueError, "has a step"),
        ({"where": {"v": odsbus.Range(1, "2")}}, ValueError, "both numbers or both text"),
        ({"where": {"v": odsbus.Range(2, 1)}}, ValueError, "starts above its end"),
        ({"where": {"v": {"lo": 1}}}, ValueError, "needs low or high"),
        ({"where": {"v": set(range(1001))}}, ValueError, "at most 1000"),
        ({"where": {"a.b": 1}}, ValueError, "a.b"),
        ({"deadband": {"v": 0}}, ValueError, "above zero"),
        ({"deadband": {f"v{n}": 1 for n in range(33)}}, ValueError, "at most 32"),
    ],
)
def test_a_bad_filter_is_refused(filters, error, words):
    with pytest.raises(error, match=words):
        watch_spec("FRA", ">", None, None, None, **filters)


def test_a_filtered_watch_is_opened_under_a_kind_that_the_first_release_refuses():
    spec = watch_spec("FRA", ">", None, None, None, {"v": range(3)})
    assert (spec_to_open(spec)["kind"], checked_spec(spec_to_open(spec))) == (
        "extended_watch",
        spec,
    )
