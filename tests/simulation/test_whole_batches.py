"""A batch's creations and deletions stay with its changes, through each kind of fault."""

import pytest

import odsbus
from odsbus._client.core.objects.writes import PLAIN, Creation
from odsbus._protocol.subjects import object_key
from odsbus.daemons.host.settings import Settings
from tests.simulation.day import LEASE_S
from tests.simulation.hosts import DOMAIN, Client, connected, objects_of, ready_hosts
from tests.simulation.world import World

FLIGHTS = ("FDS.A", "FDS.B")


def state(number):
    """What batch `number` leaves: it writes both flights, and replaces the token."""
    return dict.fromkeys([*FLIGHTS, f"TOKEN.{number}"], number)


class Writer(Client):
    def __init__(self, host, name, weight=None, **options):
        super().__init__(host, name, **options)
        self.objects, self.inherited = {}, []
        if weight is not None:
            self.membership = self.join(self._handle, "fdps", ">", weight)

    def _handle(self, event):
        if isinstance(event, odsbus.Active):
            self.objects = dict(event.objects)
            values = {tag: one.attributes["n"] for tag, one in event.objects.items()}
            self.inherited.append((values, sorted(event.conflicts)))

    def write_batch(self, number):
        objects, values = self.objects, {"n": number}
        with self.batch() as batch:
            for tag in objects.keys() - FLIGHTS:
                batch.delete(objects.pop(tag))
            for tag in state(number):
                if tag in objects:
                    batch.update(objects[tag], values, PLAIN)
                else:
                    objects[tag] = batch.create(object_key(DOMAIN, tag), Creation(values))


class Display:
    """Notes each different state that it shows, stale or not."""

    def __init__(self, host, tags=">"):
        self.states, self.client = [], connected(host, "display")
        self.watch = self.client.watch(self._note, tags)

    def _note(self, _):
        values = {tag: one.attributes["n"] for tag, one in objects_of(self.watch).items()}
        if values and values not in self.states[-1:]:
            self.states.append(values)

    @property
    def is_live(self):
        return not any(one.stale for one in objects_of(self.watch).values())


class Bus:
    """The writer of batch 1 is on the first host. Its standby, if it has one, is on the second."""

    def __init__(self, hosts=3, has_standby=False, settings=None, **options):
        self.world = world = World(0)
        self.hosts = ready_hosts(world, hosts, settings)
        self.writer = Writer(self.hosts[0], "primary", 2 if has_standby else None, **options)
        world.run_for(0.5)
        self.standby = Writer(self.hosts[1], "standby", 1) if has_standby else None
        self.write(1)
        world.run_for(LEASE_S)

    def write(self, number, writer=None):
        (writer or self.writer).write_batch(number)
        self.world.run_for(0.1)

    def display(self, host, tags=">"):
        display = Display(self.hosts[host], tags)
        self.world.run_for(0.5)
        return display

    def block(self, sender, receiver):
        self.world.blocked.add((self.hosts[sender], self.hosts[receiver]))

    def await_takeover(self):
        self.world.run_until(lambda: self.standby.membership.active, within_s=2 * LEASE_S)
        self.world.run_for(0.1)

    def heal(self):
        self.world.heal()
        self.world.run_for(2 * LEASE_S)


@pytest.mark.parametrize("cached", ["FDS.A", "TOKEN.*"])
def test_the_initial_state_is_whole_though_the_host_has_part_of_it(cached):
    bus = Bus()
    bus.display(2, cached)
    assert bus.display(2).states == [state(1)]


def test_a_batch_that_comes_before_the_snapshot_is_whole_for_the_old_watch_and_the_new():
    bus = Bus()
    old = bus.display(2, ["FDS.A", "TOKEN.*"])
    bus.block(2, 0)
    new = bus.display(2)
    bus.write(2)
    assert old.states[1:] == [{"FDS.A": 2, "TOKEN.2": 2}]
    bus.heal()
    assert new.states == [state(2)]


def test_an_object_s_first_batch_waits_for_the_objects_that_a_new_watch_still_lacks():
    bus = Bus()
    plain = [bus.writer.create(f"RWY.{name}", {"n": 0}) for name in "AB"]
    bus.display(2, "RWY.A")
    bus.block(2, 0)
    new = bus.display(2, "RWY.*")
    with bus.writer.batch() as batch:
        for owned in plain:
            batch.update(owned, {"n": 1}, PLAIN)
    bus.world.run_for(0.1)
    assert not new.is_live
    bus.heal()
    assert new.states == [{"RWY.A": 0}, {"RWY.A": 1, "RWY.B": 1}]
    assert new.is_live


def test_a_new_watch_does_not_get_the_part_that_its_host_has_of_a_lost_host_s_batch():
    bus = Bus()
    bus.display(2, "FDS.*")
    bus.hosts[0].kill()
    bus.world.run_for(LEASE_S)
    assert bus.display(2).states == []
    assert bus.display(2, ["FDS.A", "FDS.B"]).states == [dict.fromkeys(FLIGHTS, 1)]


@pytest.mark.parametrize("has_standby", [False, True])
def test_a_deletion_that_another_host_passes_on_does_not_overtake_its_batch(has_standby):
    bus = Bus(4, has_standby)
    behind, _ = bus.display(2), bus.display(3)
    bus.block(0, 2)
    bus.write(2)
    bus.hosts[0].kill()
    bus.world.run_for(2 * LEASE_S)
    assert behind.states == [state(1), state(2)][: 1 + has_standby]


@pytest.mark.parametrize("restarted", [0, 2])
def test_a_batch_that_was_made_while_a_daemon_was_down_comes_with_its_deletion(restarted):
    bus = Bus()
    display = bus.display(2)
    bus.hosts[restarted].kill()
    bus.world.run_for(0.1)
    bus.write(2)
    bus.writer.frozen = restarted == 0  # It then restores its objects after the snapshot.
    bus.hosts[restarted].start()
    bus.world.run_for(1)
    bus.writer.thaw()
    bus.world.run_for(LEASE_S)
    assert display.states == [state(1), state(2)]
    assert display.is_live


def test_of_two_recorders_that_stopped_at_different_batches_only_one_gives_the_objects():
    bus = Bus(4)
    for host in bus.hosts[1:3]:
        connected(host, "recorder").keep(lambda _: None)
    bus.world.run_for(0.5)
    bus.block(0, 1)
    bus.write(2)
    bus.hosts[0].kill()
    bus.world.run_for(2 * LEASE_S)
    assert bus.display(3).states in ([state(1)], [state(2)])


@pytest.mark.parametrize("cut_off", [0, 1])
def test_a_healed_partition_brings_the_other_side_s_batch_all_at_once(cut_off):
    bus = Bus(2, has_standby=True)
    displays = [bus.display(0), bus.display(1)]
    bus.world.split([bus.hosts[cut_off]])
    bus.await_takeover()
    bus.write(2, [bus.writer, bus.standby][cut_off])
    bus.heal()
    for states in [one.states for one in displays] + [[one for one, _ in bus.writer.inherited[1:]]]:
        assert states[-1] == state(2)
        assert all(one in (state(1), state(2)) for one in states)
    assert all(one.is_live for one in displays)


def test_what_both_sides_wrote_is_a_conflict_from_the_moment_that_both_batches_show():
    bus = Bus(2, has_standby=True)
    bus.world.split(bus.hosts[:1])
    bus.await_takeover()
    bus.write(2)
    bus.write(3, bus.standby)
    bus.heal()
    merged = [
        one for one in bus.writer.inherited[1:] if one not in [(state(n), []) for n in (2, 3)]
    ]
    assert merged
    for values, conflicts in merged:
        assert (sorted(values), conflicts) == ([*FLIGHTS, "TOKEN.2", "TOKEN.3"], [*FLIGHTS])


def test_a_batch_that_a_thawed_daemon_reads_after_the_takeover_is_merged_whole():
    bus = Bus(has_standby=True)
    displays = [bus.display(0), bus.display(2)]
    bus.hosts[0].frozen = True
    bus.write(2)
    bus.await_takeover()
    bus.hosts[0].thaw()
    bus.world.run_for(2 * LEASE_S)
    inherited = [one for one, _ in bus.writer.inherited[1:] + bus.standby.inherited]
    for states in [one.states for one in displays] + [inherited]:
        assert all(one in (state(1), state(2)) for one in states)
    assert [one.states[-1] for one in displays] == [state(2)] * 2


def test_a_witness_that_joined_after_a_deletion_does_not_let_the_successor_keep_the_object():
    bus = Bus(has_standby=True)
    bus.block(0, 1)
    bus.write(2)
    witness = bus.display(2)
    bus.hosts[0].kill()
    bus.await_takeover()
    assert [one for one, _ in bus.standby.inherited] == [state(2)]
    assert witness.states == bus.display(2).states == [state(2)]


def test_a_takeover_brings_the_deletions_that_a_display_has_missed():
    bus = Bus(has_standby=True)
    display = bus.display(2)
    bus.world.split(bus.hosts[2:])
    bus.write(2)
    bus.writer.kill()
    bus.hosts[0].stop()
    bus.await_takeover()
    bus.heal()
    assert display.states == [state(1), state(2)]


def test_a_host_that_watches_part_of_a_batch_does_not_have_that_part_merged():
    bus = Bus(has_standby=True)
    narrow = bus.display(2, ["FDS.A", "TOKEN.*"])
    bus.block(0, 1)
    bus.write(2)
    bus.writer.kill()
    bus.hosts[0].kill()
    bus.await_takeover()
    bus.world.run_for(LEASE_S)
    assert [one for one, _ in bus.standby.inherited] == [state(1)]
    assert narrow.states == [{"FDS.A": n, f"TOKEN.{n}": n} for n in (1, 2, 1)]


@pytest.mark.parametrize("is_first_to_return", [False, True])
@pytest.mark.parametrize("has_later_batch", [False, True])
def test_a_display_whose_daemon_restarts_across_a_takeover_keeps_nothing_apart(
    has_later_batch, is_first_to_return
):
    bus = Bus(4, has_standby=True)
    display = bus.display(2)
    if has_later_batch:  # Only the display gets it.
        bus.block(0, 1)
    else:
        bus.hosts[2].kill()
    bus.write(2)
    for host in bus.hosts[0], bus.hosts[2]:
        host.kill()
    bus.writer.kill()
    bus.world.run_for(0.1)
    bus.hosts[0].start()
    bus.heal()
    display.client.frozen = not is_first_to_return
    bus.hosts[2].start()
    bus.display(2)
    display.client.thaw()
    bus.world.run_for(LEASE_S)
    assert display.states == [state(n) for n in (1, 2, 1)][: 2 + has_later_batch]


def test_a_batch_that_changes_a_stale_object_is_shown_whole():
    bus = Bus(watchdog_s=2 * LEASE_S)
    display = bus.display(2)
    bus.world.run_until(lambda: not display.is_live, within_s=LEASE_S)
    bus.write(2)
    assert (display.states, display.is_live) == ([state(1), state(2)], False)


@pytest.mark.parametrize("tags", [["FDS.A", "TOKEN.*", "RWY.*"], ["TOKEN.*", "RWY.*"]])
def test_an_unbatched_object_s_lost_write_does_not_have_part_of_a_batch_merged(tags):
    bus = Bus(5, has_standby=True)
    runway = bus.writer.create("RWY.A", {"n": 0})
    bus.display(4, tags)
    bus.world.split([bus.hosts[0], bus.hosts[4]])
    runway.update({"n": 1}, PLAIN)
    bus.write(2)
    bus.hosts[0].kill()
    bus.await_takeover()
    bus.world.run_for(LEASE_S)
    bus.heal()
    assert bus.standby.inherited[-1] == (state(1) | {"RWY.A": 1}, [])


def test_a_new_member_gets_a_lost_group_s_batch_whole_from_a_watching_host():
    bus = Bus(4, has_standby=True)
    bus.display(2)
    bus.write(2)
    for member in bus.standby, bus.writer:
        member.host.kill()
        member.kill()
    bus.world.run_for(LEASE_S)
    for host in bus.hosts[:2]:
        host.start()
    new = Writer(bus.hosts[3], "new", 1)
    bus.world.run_for(2 * LEASE_S)
    assert new.inherited[-1] == (state(2), [])
    assert all(values in ({}, state(2)) for values, _ in new.inherited)


def test_a_recorder_whose_daemon_has_restarted_gives_a_lost_host_s_batch_at_once():
    bus = Bus()
    connected(bus.hosts[1], "recorder").keep(lambda _: None)
    bus.world.run_for(0.5)
    for host in bus.hosts[:2]:
        host.kill()
    bus.hosts[1].start()
    displays = [bus.display(1), bus.display(2)]
    bus.world.run_for(2 * LEASE_S)
    displays += [bus.display(1, ["FDS.*", "TOKEN.*"]), bus.display(2, ["FDS.*", "TOKEN.*"])]
    assert [one.states for one in displays] == [[state(1)]] * 4


def test_a_restarted_recorder_of_a_part_of_a_batch_gives_it_to_no_wider_watch():
    bus = Bus()
    connected(bus.hosts[1], "recorder").keep(lambda _: None, patterns="*.FDS.*")
    bus.world.run_for(0.5)
    for host in bus.hosts[:2]:
        host.kill()
    bus.hosts[1].start()
    wide = [bus.display(1), bus.display(2)]
    bus.world.run_for(2 * LEASE_S)
    narrow = [bus.display(1, "FDS.*"), bus.display(2, "FDS.*")]
    wide += [bus.display(1), bus.display(2)]
    assert [one.states for one in narrow] == [[dict.fromkeys(FLIGHTS, 1)]] * 2
    assert [one.states for one in wide] == [[]] * 4


@pytest.mark.parametrize("loses_host", [False, True])
def test_a_dead_owner_s_batched_objects_expire_together(loses_host):
    bus = Bus(settings=Settings(remember_s=5))
    display = bus.display(2)
    bus.writer.kill()
    if loses_host:
        bus.hosts[0].kill()
        bus.hosts[0].start()
    bus.world.run_until(lambda: not objects_of(display.watch), within_s=10)
    assert display.states == [state(1)]


def test_a_version_that_is_kept_for_merging_does_not_take_the_changes_of_its_replacement():
    bus = Bus(2, has_standby=True)
    bus.block(0, 1)
    bus.write(2)
    bus.await_takeover()
    assert all(one.ended for one in bus.writer.objects.values())
    bus.writer.objects = {}
    bus.write(3)
    bus.write(4)
    bus.standby.kill()
    bus.heal()
    assert bus.writer.inherited[-1][1] == [*FLIGHTS]


def test_a_new_watch_does_not_get_the_part_that_its_host_has_of_a_superseded_batch():
    bus = Bus(has_standby=True)
    bus.display(2, "FDS.*")
    bus.block(1, 2)
    bus.writer.kill()
    bus.await_takeover()
    assert bus.display(2).states == []


def test_a_batch_that_only_a_member_without_a_daemon_has_is_merged_whole():
    bus = Bus(has_standby=True)
    behind = Writer(bus.hosts[2], "behind", 0)
    bus.world.run_for(1)
    bus.hosts[2].kill()
    bus.write(2)
    bus.writer.kill()
    for host in bus.hosts[:2]:
        host.kill()
    for host in bus.hosts[::2]:
        host.start()
    bus.world.run_until(lambda: behind.membership.active, within_s=5 * LEASE_S)
    bus.hosts[1].start()
    bus.world.run_for(2 * LEASE_S)
    inherited = [values for values, _ in behind.inherited + bus.standby.inherited]
    assert (inherited[0], inherited[-1]) == (state(1), state(2))
    assert all(one in (state(1), state(2)) for one in inherited)


def test_a_version_of_which_a_host_has_only_part_does_not_keep_an_object_from_a_new_watch():
    bus = Bus(4, has_standby=True)
    bus.display(2, "FDS.A")
    bus.block(0, 1)
    bus.write(2)
    bus.writer.kill()
    bus.hosts[0].kill()
    wide = bus.display(2)
    bus.await_takeover()
    bus.world.run_for(LEASE_S)
    assert wide.states == [one for one, _ in bus.standby.inherited] == [state(1)]


def test_a_reopened_watch_that_keeps_its_own_values_keeps_the_deleted_object_too():
    bus = Bus(4, has_standby=True)
    display, _ = bus.display(2), bus.display(3)
    bus.hosts[2].kill()
    display.client.frozen = True
    bus.write(2)
    for member in bus.standby, bus.writer:
        member.host.kill()
        member.kill()
    bus.world.run_for(LEASE_S)
    bus.hosts[2].start()
    other = bus.display(2)
    display.client.thaw()
    bus.world.run_for(2 * LEASE_S)
    assert (display.states, other.states) == ([state(1)], [state(2)])
    bus.hosts[1].start()
    Writer(bus.hosts[3], "new", 1)
    bus.world.run_for(2 * LEASE_S)
    assert display.states == [state(1), state(2)]


def test_a_batch_that_only_deletes_is_merged_from_a_display_s_host():
    bus = Bus(has_standby=True)
    display = bus.display(2)
    bus.world.split(bus.hosts[::2])
    with bus.writer.batch() as batch:
        batch.delete(bus.writer.objects["TOKEN.1"])
    bus.world.run_for(0.1)
    bus.writer.kill()
    bus.hosts[0].kill()
    bus.heal()
    flights = dict.fromkeys(FLIGHTS, 1)
    assert (display.states, bus.standby.inherited[-1]) == ([state(1), flights], (flights, []))
