"""Hot standby on virtual time: what a partition leaves to be merged."""

from unittest.mock import Mock

import pytest

import odsbus
from odsbus._protocol import version_vectors
from odsbus._protocol.kinds import Claim
from odsbus._protocol.messages.to_client import VersionMerged
from tests.simulation.day import LEASE_S
from tests.simulation.hosts import objects_of
from tests.simulation.standby_group import Group, Member

CLOSE, WET = (lambda one: one.set("RWY", "closed")), (lambda one: one.set("RWY", "wet"))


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
    group.displays[2].close(group.watches[2])  # Or its host would give the new member the objects.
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
    group.watches[2] = group.displays[2].watch(group.events[2].append)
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


def test_a_version_that_only_a_member_without_a_daemon_has_is_not_replaced_silently():
    group = Group(2)
    group.primary.set("RWY", "closed")
    group.world.run_for(0.5)
    group.displays[0].kill()
    group.primary.kill()
    for host in group.hosts:
        host.kill()
    group.hosts[0].start()
    fresh = Member(group.hosts[0], "primary", 2)
    group.world.run_until(lambda: fresh.active, within_s=5 * LEASE_S)
    fresh.create("RWY", {"state": "open"})
    group.hosts[1].start()
    group.world.run_for(2 * LEASE_S)
    assert fresh.conflicts[-1] == {"RWY": [{"state": "open"}, {"state": "closed"}]}


def test_a_member_that_has_handed_over_does_not_claim_a_conflicting_object_back():
    group = Group()
    group.hosts[0].frozen = True
    group.primary.set("RWY", "closed")
    group.world.run_until(lambda: group.standby.active, within_s=2 * LEASE_S)
    group.standby.set("RWY", "wet")
    group.world.run_for(LEASE_S)
    before = len(group.primary.events)
    group.hosts[0].thaw()
    group.world.run_for(2 * LEASE_S)
    actives = [one for one in group.primary.events[before:] if one.kind == "active"]
    assert [(sorted(one.objects), list(one.conflicts)) for one in actives] == [
        (["LH224", "RWY"], ["RWY"])
    ]
