"""Hot standby on virtual time: takeovers and quorums."""

import pytest

import odsbus
from odsbus.daemons.host.settings import Settings
from tests.simulation.day import LEASE_S
from tests.simulation.engines import is_data
from tests.simulation.hosts import HostNode, objects_of
from tests.simulation.standby_group import Group, Member


@pytest.mark.parametrize("phase_s", [0, 0.1, 0.2, 0.3, 0.4])
@pytest.mark.parametrize("fault", ["host", "process"])
@pytest.mark.parametrize("seed", range(5))
def test_the_standby_takes_over_within_the_lease_and_nothing_turns_stale(seed, fault, phase_s):
    group = Group(seed=seed)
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


def test_a_member_that_was_stopped_is_not_active_when_it_wakes():
    group = Group()
    group.primary.frozen = True
    group.world.run_until(lambda: group.standby.active, within_s=LEASE_S)
    assert not group.primary.active
    with pytest.raises(odsbus.NotOwner):
        group.primary.events[0].objects["RWY"].set("state", "closed")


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


def lose_both_members(group):
    for member in (group.primary, group.standby):
        member.kill()
        member.host.kill()
    group.world.run_for(2 * LEASE_S)


def test_a_new_member_gets_the_objects_from_a_display_once_all_members_are_lost():
    group = Group()
    group.primary.set("RWY", "closed")
    group.world.run_for(0.1)
    lose_both_members(group)
    group.hosts[0].start()
    group.hosts[1].start()
    new = Member(group.hosts[1], "new", 1)
    group.world.run_until(lambda: new.active, within_s=2 * LEASE_S)
    group.world.run_for(0.1)
    assert {tag: one.copy_attributes() for tag, one in new.objects.items()} == {
        "RWY": {"state": "closed"},
        "LH224": {"state": "open"},
    }
    new.set("LH224", "taxiing")
    group.world.run_for(LEASE_S)
    assert objects_of(group.watches[2]) == {
        "RWY": odsbus.ObjectState({"state": "closed"}, True),
        "LH224": odsbus.ObjectState({"state": "taxiing"}, False),
    }


@pytest.mark.parametrize("what", ["daemon", "member"])
def test_a_member_that_comes_back_beyond_a_cut_makes_no_second_active_one(what):
    group = Group(4)
    group.hosts[0].stop() if what == "daemon" else group.primary.kill()
    group.world.run_until(lambda: group.standby.active, within_s=1)
    group.world.run_for(1)
    group.cut_off(1)
    if what == "daemon":
        group.hosts[0].start()
    else:
        group.primary = Member(group.hosts[0], "primary", 2)
    group.run_with_one_active(3 * LEASE_S)
    assert group.primary.active


def test_a_daemon_that_resumes_does_not_take_over_from_a_member_that_it_has_yet_to_hear_of():
    group = Group()
    world, (first, second, _) = group.world, group.hosts
    second.frozen = True
    group.primary.kill()
    world.run_for(2 * LEASE_S)
    # The last that it reads of that host, once it resumes, is that the member has gone.
    world.drops = lambda sender, receiver, datagram: (
        receiver is second and (sender is first or is_data(datagram))
    )
    group.primary = Member(first, "primary", 2)
    world.run_until(lambda: group.primary.active, within_s=LEASE_S)
    second.thaw()
    group.run_with_one_active(2 * LEASE_S)
    assert group.primary.active
