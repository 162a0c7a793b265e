"""Hot standby on virtual time: takeovers, quorums, and what a partition leaves to be merged."""

from unittest.mock import Mock

import pytest

import odsbus
from odsbus._protocol import version_vectors
from odsbus._protocol.kinds import Claim
from odsbus._protocol.messages.to_client import VersionMerged
from odsbus.daemons.host.settings import Settings
from tests.simulation.day import LEASE_S
from tests.simulation.hosts import Client, HostNode, connected, objects_of, ready_hosts
from tests.simulation.world import World


class Member(Client):
    def __init__(self, host, name, weight):
        super().__init__(host, name)
        self.events = []
        self.membership = self.join(self.events.append, "fdps", "*", weight)

    @property
    def active(self):
        return self.membership.active

    @property
    def objects(self):
        return self.events[-1].objects

    def set(self, tag, value):
        self.objects[tag].set("state", value)
        self.write()

    def delete(self, tag):
        self.core.ownership.delete(self.objects[tag])
        self.write()

    @property
    def conflicts(self):
        return [one.conflicts for one in self.events if getattr(one, "conflicts", None)]


class Group:
    """A primary on the first host, a standby on the second, and a display on every host."""

    def __init__(self, hosts=3, settings=None):
        self.world = world = World(0)
        self.hosts = ready_hosts(world, hosts, settings)
        self.primary = Member(self.hosts[0], "primary", 2)
        world.run_until(lambda: self.primary.active, within_s=1)
        self.standby = Member(self.hosts[1], "standby", 1)
        for tag in ("RWY", "LH224"):
            self.primary.objects[tag] = self.primary.create(tag, {"state": "open"})
        self.events = [[] for _ in self.hosts]
        self.displays = [connected(host, "display") for host in self.hosts]
        self.watches = [
            display.watch(events.append)
            for display, events in zip(self.displays, self.events, strict=True)
        ]
        world.run_for(LEASE_S)

    def cut_off(self, *numbers, **options):
        self.world.split([self.hosts[number] for number in numbers], **options)

    def run_with_one_active(self, seconds):
        for _ in range(int(seconds * 100)):
            self.world.run_for(0.01)
            assert not (self.primary.active and self.standby.active)

    def heal(self):
        self.world.heal()
        self.world.run_for(LEASE_S)

    def all_show(self, **states):
        wanted = {tag: odsbus.ObjectState({"state": one}, False) for tag, one in states.items()}
        assert [objects_of(watch) for watch in self.watches] == [wanted] * len(self.hosts)

    def values_shown(self, number, tag):
        events = [one for one in self.events[number] if getattr(one, "tag", None) == tag]
        values = [one.attributes["state"] for one in events if hasattr(one, "attributes")]
        return [one for at, one in enumerate(values) if values[at - 1 : at] != [one]]


@pytest.mark.parametrize("phase_s", [0, 0.1, 0.2, 0.3, 0.4])
@pytest.mark.parametrize("fault", ["host", "process"])
def test_the_standby_takes_over_within_the_lease_and_nothing_turns_stale(fault, phase_s):
    group = Group()
    group.world.run_for(phase_s)
    (group.hosts[0] if fault == "host" else group.primary).frozen = True
    group.run_with_one_active(LEASE_S)
    assert odsbus.Live("RWY", {"state": "open"}) in group.events[2]
    assert "stale" not in {event.kind for event in group.events[2]}
    assert group.standby.events[-1].term > group.primary.events[0].term


def test_a_primary_whose_machine_restarts_gets_its_objects_back_from_the_standby():
    group = Group()
    group.primary.kill()
    group.hosts[0].kill()
    group.hosts[0].start()
    again = Member(group.hosts[0], "primary", 2)
    group.world.run_until(lambda: again.active, within_s=1)
    assert again.objects["RWY"].copy_attributes() == {"state": "open"}
    assert again.events[-1].term > group.standby.events[1].term


@pytest.mark.parametrize("hosts", [2, 3, 4])
@pytest.mark.parametrize("cut_s", [3.5, 20])
def test_cutting_off_the_idle_standby_undoes_nothing(hosts, cut_s):
    group = Group(hosts)
    group.cut_off(1)
    group.primary.set("RWY", "closed")
    group.primary.delete("LH224")
    group.world.run_for(cut_s)
    assert (group.primary.active, group.standby.active) == (True, hosts == 2)
    handle = group.primary.objects["RWY"]
    group.heal()
    group.all_show(RWY="closed")
    assert group.values_shown(0, "RWY") == ["open", "closed"]
    assert [one.kind for one in group.events[0] if getattr(one, "tag", "") == "LH224"] == [
        "created",
        "deleted",
    ]
    assert (handle.ended, group.primary.conflicts, group.standby.active) == (None, [], False)


@pytest.mark.parametrize("one_way", [False, True])
@pytest.mark.parametrize("phase_s", [0, 0.2, 0.4])
def test_a_primary_without_a_majority_stops_before_the_standby_starts(one_way, phase_s):
    group = Group()
    group.world.run_for(phase_s)
    group.cut_off(0, one_way=one_way)
    group.run_with_one_active(LEASE_S)
    assert (group.primary.active, group.standby.active) == (False, True)
    with pytest.raises(odsbus.NotOwner):
        group.primary.events[0].objects["RWY"].set("state", "closed")
    group.standby.set("RWY", "closed")
    group.run_with_one_active(0.1)
    assert objects_of(group.watches[0])["RWY"] != odsbus.ObjectState({"state": "open"}, False)
    group.world.heal()
    group.run_with_one_active(LEASE_S)
    assert group.primary.active
    group.all_show(RWY="closed", LH224="open")


def test_a_primary_that_hears_nobody_gives_way():
    group = Group()
    group.cut_off(1, 2, one_way=True)
    group.run_with_one_active(2 * LEASE_S)
    assert group.standby.active


def test_a_witness_that_hears_both_keeps_the_primary_active():
    group = Group()
    first, second = group.hosts[:2]
    group.world.blocked |= {(first, second), (second, first)}
    group.run_with_one_active(3 * LEASE_S)
    assert [event.kind for event in group.primary.events] == ["active"]


def test_a_tie_stays_with_the_last_active_member():
    group = Group(4)
    group.cut_off(0, 2)
    group.run_with_one_active(3 * LEASE_S)
    assert [event.kind for event in group.primary.events] == ["active"]


def test_losing_display_hosts_alone_demotes_nobody():
    group = Group(5)
    group.cut_off(0, 1)
    group.world.run_for(5 * LEASE_S)
    assert [event.kind for event in group.primary.events] == ["active"]


def test_a_minority_does_not_become_a_majority_by_forgetting_hosts():
    group = Group(5, Settings(remember_s=5))
    group.cut_off(1, 2)
    group.run_with_one_active(5 * LEASE_S)


def test_of_two_hosts_a_standby_whose_own_link_is_down_does_not_take_over():
    group = Group(2)
    group.cut_off(1)
    group.hosts[1].core.roster.link_is_up = False
    group.world.run_for(3 * LEASE_S)
    group.hosts[1].core.roster.link_is_up = True
    group.world.run_for(0.5)
    group.heal()
    assert {event.kind for event in group.standby.events} == {"standby"}


@pytest.mark.parametrize("then", [None, "process", "machine", "daemon"])
def test_what_the_primary_did_before_it_noticed_a_cut_is_kept(then):
    group = Group(5)
    group.cut_off(0, 2)
    group.primary.set("RWY", "closed")
    group.primary.delete("LH224")
    group.world.run_for(1)
    if then in ("process", "machine"):
        group.primary.kill()
    if then in ("machine", "daemon"):  # The display on host 3, or the program, has the only copy.
        group.hosts[0].kill()
        group.hosts[0].start()
    group.world.run_for(10)
    group.heal()
    group.all_show(RWY="closed")
    assert group.values_shown(2, "RWY") == ["open", "closed"]
    assert group.primary.conflicts == group.standby.conflicts == []


def both_sides(primary_does, standby_does):
    group = Group(2)
    group.cut_off(1)
    group.world.run_for(LEASE_S)
    primary_does(group.primary)
    standby_does(group.standby)
    group.heal()
    return group


CLOSE, WET = (lambda one: one.set("RWY", "closed")), (lambda one: one.set("RWY", "wet"))


def delete(member):
    member.delete("RWY")


@pytest.mark.parametrize(
    ("primary_does", "standby_does", "states"),
    [
        (CLOSE, WET, ["closed", "wet"]),
        (CLOSE, delete, ["closed", None]),
        (delete, WET, ["wet", None]),
    ],
)
@pytest.mark.parametrize("decision", ["closed", None])
def test_an_object_that_both_sides_wrote_is_stale_until_the_active_member_decides(
    primary_does, standby_does, states, decision
):
    group = both_sides(primary_does, standby_does)
    versions = group.primary.events[-1].conflicts["RWY"]
    assert sorted(versions, key=str) == sorted([one and {"state": one} for one in states], key=str)
    group.world.run_for(5 * LEASE_S)
    for shown in map(objects_of, group.watches):
        assert "RWY" not in shown or shown["RWY"].stale
        assert not shown["LH224"].stale
    reports = len(group.primary.conflicts)
    group.primary.set("RWY", decision) if decision else group.primary.delete("RWY")
    group.world.run_for(3 * LEASE_S)
    group.all_show(LH224="open", **({"RWY": decision} if decision else {}))
    assert len(group.primary.conflicts) == reports
    assert not any(host.core.subsystems.unmerged.by_key for host in group.hosts)


def test_a_writer_is_told_of_the_merge_though_a_later_version_has_replaced_its_own():
    group = Group(2)
    unmerged, key = group.hosts[0].core.subsystems.unmerged, b"FRA.X"
    first = version_vectors.branched([], 1, 1)
    later = version_vectors.branched([first], 2, 1)
    writer = Mock(closed=False)
    unmerged.keep(key, Claim(1, history=first), {}, Claim(5)).add_writer(writer)
    unmerged.keep(key, Claim(2, history=later), {}, Claim(5))
    unmerged.handle_claim(key, Claim(6, history=version_vectors.branched([later], 3, 0)))
    writer.send_message.assert_called_once_with(VersionMerged(key))


def test_the_same_write_on_both_sides_is_no_conflict():
    group = both_sides(CLOSE, CLOSE)
    group.all_show(RWY="closed", LH224="open")
    assert group.primary.conflicts == []


def test_the_same_tag_created_on_both_sides_is_a_conflict():
    group = both_sides(*[lambda one: one.create("NEW", {"state": one.name})] * 2)
    states = [one["state"] for one in group.primary.events[-1].conflicts["NEW"]]
    assert sorted(states) == ["primary", "standby"]


def test_a_conflict_that_is_not_settled_passes_to_the_next_active_member():
    group = both_sides(CLOSE, WET)
    group.primary.kill()
    group.world.run_for(1)
    states = [one["state"] for one in group.standby.events[-1].conflicts["RWY"]]
    assert sorted(states) == ["closed", "wet"]


def test_a_write_made_before_the_conflict_is_read_does_not_settle_it():
    group = Group(2)
    group.cut_off(1)
    group.world.run_for(LEASE_S)
    WET(group.standby)
    group.primary.handlers[group.primary.membership] = None
    CLOSE(group.primary)
    group.heal()
    group.primary.core.ownership.owned[b"FRA.RWY"].set("wind", 5)
    group.world.run_for(1)
    assert objects_of(group.watches[0])["RWY"].stale


def test_after_two_were_active_the_term_is_above_both():
    group = both_sides(CLOSE, CLOSE)
    terms = [one.term for one in group.standby.events if one.kind == "active"]
    assert group.primary.events[0].term < max(terms) < group.primary.events[-1].term


def test_a_member_that_was_stopped_is_not_active_when_it_wakes():
    group = Group()
    group.primary.frozen = True
    group.world.run_until(lambda: group.standby.active, within_s=LEASE_S)
    assert not group.primary.active
    with pytest.raises(odsbus.NotOwner):
        group.primary.events[0].objects["RWY"].set("state", "closed")


def test_a_lone_member_whose_machine_restarts_replaces_its_old_objects_without_a_conflict():
    group = Group()
    for member in (group.standby, group.primary):
        member.kill()
    group.hosts[0].kill()
    group.hosts[0].start()
    again = Member(group.hosts[0], "primary", 2)
    group.world.run_until(lambda: again.active, within_s=1)
    for tag in ("RWY", "LH224"):
        again.create(tag, {"state": "new"})
    group.world.run_for(LEASE_S)
    group.all_show(RWY="new", LH224="new")
    assert again.conflicts == []


def lose_the_primary_after_unseen_changes(cut_s, is_watched):
    group = Group()
    if not is_watched:
        group.displays[2].kill()
        group.world.run_for(LEASE_S)
    group.cut_off(1)
    group.world.run_for(cut_s)
    group.primary.set("RWY", "closed")
    group.primary.delete("LH224")
    group.primary.create("NEW", {"state": "new"})
    group.world.run_for(0.1)
    group.primary.kill()
    group.hosts[0].kill()
    group.world.heal()
    group.world.run_until(lambda: group.standby.active, within_s=2 * LEASE_S)
    return group


@pytest.mark.parametrize("cut_s", [0.1, 3.2])
def test_a_successor_gets_what_only_a_display_s_host_has_of_its_predecessor(cut_s):
    group = lose_the_primary_after_unseen_changes(cut_s, is_watched=True)
    first = next(one for one in group.standby.events if one.kind == "active")
    taken = {tag: one.copy_attributes()["state"] for tag, one in first.objects.items()}
    assert (taken, first.conflicts) == ({"RWY": "closed", "NEW": "new"}, {})
    group.world.run_for(1)
    expected = {tag: odsbus.ObjectState({"state": state}, False) for tag, state in taken.items()}
    assert [objects_of(watch) for watch in group.watches[1:]] == [expected] * 2


@pytest.mark.parametrize("cut_s", [0.1, 3.2])
def test_a_successor_that_has_missed_changes_for_good_takes_its_objects_over_as_stale(cut_s):
    group = lose_the_primary_after_unseen_changes(cut_s, is_watched=False)
    group.world.run_for(1)
    assert [one.stale for one in objects_of(group.watches[1]).values()] == [True, True]


def test_a_witness_whose_daemon_is_stopped_still_counts():
    group = Group()
    group.hosts[2].stop()
    group.world.run_for(LEASE_S)
    group.cut_off(0)
    group.run_with_one_active(2 * LEASE_S)
    group.hosts[2].start()
    group.run_with_one_active(2 * LEASE_S)
    assert group.standby.active


def test_a_host_that_leaves_during_a_partition_cannot_be_a_witness_for_both_sides():
    group = Group(4)
    group.cut_off(1)
    group.world.run_for(2 * LEASE_S)
    for host in group.hosts[2:]:
        host.stop()
    group.world.run_for(LEASE_S)
    group.world.heal()
    group.cut_off(0)
    for host in group.hosts[2:]:
        host.start()
    group.run_with_one_active(3 * LEASE_S)
    assert group.standby.active


def test_a_host_that_first_appears_during_a_partition_makes_no_second_majority():
    group = Group(4)
    group.cut_off(0, 2)
    group.world.run_for(2 * LEASE_S)
    HostNode(group.world)
    group.cut_off(0, 2)
    group.run_with_one_active(3 * LEASE_S)
    assert group.primary.active


def test_hosts_that_leave_a_whole_bus_no_longer_count():
    group = Group(6)
    for host in group.hosts[3:]:
        host.stop()
    group.world.run_for(LEASE_S)
    group.hosts[0].frozen = True
    group.world.run_until(lambda: group.standby.active, within_s=LEASE_S)


def test_forgetting_the_other_of_two_hosts_gives_a_term_above_the_one_that_it_took():
    group = Group(2)
    group.cut_off(0)
    group.world.run_until(lambda: group.standby.active, within_s=LEASE_S)
    group.hosts[1].kill()
    group.world.run_for(LEASE_S)
    taken = next(one for one in group.standby.events if one.kind == "active")
    assert group.primary.events[-1].term < taken.term
    assert group.hosts[0].core.roster.forget_by_name("host2")
    group.world.run_for(1)
    assert group.primary.events[-1].term > taken.term


def test_a_watch_is_not_synced_while_a_standby_s_host_is_missing():
    group = Group(2)
    group.cut_off(1)
    group.world.run_for(LEASE_S + 0.1)
    assert not group.watches[0].is_synced()


def test_a_successor_s_servant_is_told_that_one_way_calls_may_have_been_lost():
    group = Group()
    for member in (group.primary, group.standby):
        member.serve(lambda *_: None, "FDPS", while_active="fdps")
    group.world.run_for(1)
    assert group.primary.gaps == group.standby.gaps == []
    group.primary.frozen = True
    group.world.run_for(LEASE_S)
    assert len(group.standby.gaps) == 1


def test_an_object_that_one_side_deleted_and_the_other_wrote_is_stale_on_every_display():
    group = Group(2)
    group.cut_off(1)
    group.world.run_until(lambda: group.standby.active, within_s=LEASE_S)
    group.primary.set("RWY", "closed")
    group.standby.delete("RWY")
    group.heal()
    group.world.run_for(LEASE_S)
    stale = odsbus.ObjectState({"state": "closed"}, True)
    assert [objects_of(watch).get("RWY") for watch in group.watches] == [stale, stale]


@pytest.mark.parametrize("is_deleted", [False, True])
def test_a_write_that_never_left_its_host_survives_the_restart_of_that_host_s_daemon(is_deleted):
    group = Group()
    group.cut_off(0, one_way=True)
    group.primary.set("RWY", "closed")
    group.world.run_until(lambda: group.standby.active, within_s=2 * LEASE_S)
    if is_deleted:
        group.standby.delete("RWY")
    group.world.run_for(0.5)
    group.hosts[0].kill()
    group.hosts[0].start()
    group.heal()
    group.world.run_for(LEASE_S)
    shown = objects_of(group.watches[2])["RWY"]
    assert shown == odsbus.ObjectState({"state": "closed"}, stale=is_deleted)


def test_a_conflict_that_was_settled_does_not_come_back_when_a_daemon_restarts():
    group = Group()
    group.cut_off(0, one_way=True)
    group.primary.set("RWY", "closed")
    group.world.run_until(lambda: group.standby.active, within_s=2 * LEASE_S)
    group.standby.set("RWY", "wet")
    group.heal()
    group.world.run_for(LEASE_S)
    group.primary.delete("RWY")
    group.world.run_for(1)
    group.hosts[0].kill()
    group.hosts[0].start()
    group.world.run_for(LEASE_S)
    group.all_show(LH224="open")


def test_a_member_that_starts_empty_is_told_of_the_version_that_an_absent_member_has():
    group = Group()
    group.primary.set("RWY", "closed")
    group.world.run_for(0.5)
    group.primary.kill()
    group.hosts[0].kill()
    group.hosts[1].frozen = True
    group.world.run_for(LEASE_S)
    group.hosts[0].start()
    fresh = Member(group.hosts[0], "primary", 2)
    group.world.run_until(lambda: fresh.active, within_s=5 * LEASE_S)
    assert fresh.objects == {}
    fresh.create("RWY", {"state": "open"})
    group.world.run_for(0.1)
    group.hosts[1].thaw()
    group.world.run_for(3 * LEASE_S)
    assert fresh.conflicts[-1] == {"RWY": [{"state": "open"}, {"state": "closed"}]}
    assert all(objects_of(watch)["RWY"].stale for watch in group.watches[1:])
    fresh.set("RWY", "closed")
    group.world.run_for(LEASE_S)
    closed = odsbus.ObjectState({"state": "closed"}, False)
    assert [objects_of(watch)["RWY"] for watch in group.watches[1:]] == [closed] * 2


def test_a_creation_does_not_silently_replace_an_object_that_was_not_yet_taken_over(monkeypatch):
    group = Group(2)
    group.cut_off(1)
    group.world.run_for(LEASE_S)
    group.standby.create("NEW", {"state": "closed"})
    # The primary sees the object, but is not told to take it over, as when it lacks a majority.
    monkeypatch.setattr(group.primary.membership, "_renew", lambda: None)
    monkeypatch.setattr(group.primary.membership, "_take_over", lambda order: None)
    group.world.heal()
    group.world.run_until(lambda: "NEW" in group.primary.membership.watch.view.entries, within_s=5)
    assert "NEW" not in group.primary.objects
    group.primary.create("NEW", {"state": "open"})
    monkeypatch.undo()
    group.world.run_for(3 * LEASE_S)
    assert group.primary.conflicts[-1] == {"NEW": [{"state": "open"}, {"state": "closed"}]}
