"""The gateway while a host that has owned objects is missing, and after a suspend."""

import pytest

from odsbus import Live
from tests.corba.rig import LONG_LEASE_MS
from tests.network.test_suspend import Machine
from tests.processes import read_until, wait_until


@pytest.fixture
def lose_owner(site, host):
    """Makes a host that owns LOST in that domain, and kills it."""

    def lose(domain):
        beta = site.daemon("beta").start()
        watch = host.connect().domain(domain).watch("LOST", max_age=None)
        beta.connect().domain(domain).create("LOST")
        wait_until(lambda: host.sees(beta))
        while "LOST" not in watch.objects:
            watch.get(20)
        watch.close()
        beta.kill()
        wait_until(lambda: host.status()["missing"] == ["beta"])

    return lose


def test_publishers_are_restored_and_a_setter_takes_over_nothing_that_it_cannot_see(
    program, gateway, watch, lose_owner
):
    owner, _ = program.own(gateway, "MINE", {"n": 1})
    lose_owner("FRA")
    gateway.kill()
    gateway.start()
    wait_until(lambda: program.attempt(owner, "alive") is None)
    assert read_until(watch, Live)[-1] == Live("MINE", {"n": 1})

    unseen = program.call(gateway.address, "reference_for", "ODS.FRA.modify.UNSEEN.n")
    name, reason = program.attempt(unseen, "set_long", "n", 1)
    assert (name, "missing host (beta)" in reason) == ("Refused", True)
    program.call(unseen, "obj_created", {"n": 1})
    elsewhere = program.call(gateway.address, "reference_for", "ODS.ZRH.modify.NEW.n")
    program.call(elsewhere, "set_long", "n", 1)


@pytest.mark.parametrize("domain", ["FRA", "ZRH"])
def test_an_object_is_called_absent_only_if_no_missing_host_can_have_it(
    host, program, gateway, fra, lose_owner, domain
):
    gone = fra.create("FDS.GONE")
    program.subscribe(gateway, "FDS.>")
    program.until("synced")
    gateway.kill()
    gone.delete()
    lose_owner(domain)
    gateway.start()
    *_, last, synced = program.until("synced")
    assert synced == ("synced", ["beta"])
    if domain == "FRA":
        assert last[:2] == ("stale", "FDS.GONE")
        assert host.command("saved", "forget-host", "beta").wait() == 0
        last = program.until("deleted")[-1]
    assert last == ("deleted", "FDS.GONE", "absent")


def test_a_long_lease_does_not_let_a_slow_subscriber_fall_further_behind(program, gateway, fra):
    flight = fra.create("A", {"n": 0})
    program.subscribe(gateway, lease_ms=LONG_LEASE_MS)
    program.until("synced")
    program.ask("delay", "display", 0.05)
    for number in range(1, 201):
        flight.set("n", number)
    kinds = []
    while {"n": 200} not in (event := program.next()):
        kinds.append(event[0])
    assert "gap" in kinds and len(kinds) < 100


def test_a_subscribers_lease_runs_while_the_gateways_machine_sleeps(
    host, program, new_gateway, fra, tmp_path
):
    machine = Machine(host, tmp_path)
    gateway = new_gateway().start()
    fra.create("A")
    program.subscribe(gateway, lease_ms=1000)
    program.until("synced")
    machine.suspend(gateway.process)
    wait_until(lambda: machine.asleep_s > 1.1)
    machine.wake()
    assert program.next() == ("gap", "the lease ran out")
