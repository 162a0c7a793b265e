"""The simulation's checks, on real processes in namespaces under random faults.

ODSBUS_CHAOS_SEEDS=N runs N schedules of faults in place of one.
"""

import os
from random import Random

import pytest

from tests.network.chaos import FAULTS, LEASE_S, SLACK_S, Chaos
from tests.processes import wait_until


@pytest.mark.parametrize("seed", range(int(os.environ.get("ODSBUS_CHAOS_SEEDS", 1))))
def test_displays_are_right_or_know_it_while_real_processes_fail(site, lan_daemon, seed):
    rng = Random(seed)
    hosts = site.start(*(lan_daemon(name, lease_s=LEASE_S) for name in "abc"))
    for host in hosts:
        host.node.lose(3)
    chaos = Chaos(hosts, rng)
    wait_until(lambda: all(len(program.log()) > 50 for program in chaos.displays))
    # Each fault once briefly, and once for longer than a wrong value may be shown.
    schedule = [(fault, seconds) for fault in FAULTS for seconds in (0.4, LEASE_S + SLACK_S + 0.5)]
    rng.shuffle(schedule)
    for fault, seconds in schedule:
        chaos.strike(fault, seconds)
    chaos.check_to_the_end()
