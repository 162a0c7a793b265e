"""One round: start a bus, apply the faults, let it converge, and judge the logs."""

import contextlib
import time

from tests.checker import judge
from tests.checker.cluster import Cluster
from tests.checker.faults import Faults
from tests.checker.journal import Journal, now
from tests.checker.plan import LEASE_S
from tests.checker.record import Record

START_S = 60
CONVERGENCE_S = 45


def run_round(plan, lan, folder):
    """Returns the record of the round and its violations. The logs stay in the folder."""
    with contextlib.ExitStack() as stack:
        journal = Journal(stack.enter_context(open(folder / "faults.jsonl", "ab")).fileno())
        journal.log("round", seed=plan.seed, hosts=plan.hosts)
        cluster = stack.enter_context(contextlib.closing(Cluster(plan, lan, folder, journal)))
        record = Record()

        def wait_for(condition, within_s, times):
            deadline, streak = now() + within_s, 0
            while streak < times and now() < deadline:
                time.sleep(0.5)
                cluster.reap()
                record.read(folder)
                streak = streak + 1 if condition() else 0

        def is_started(slot):
            return not slot.popen or record.processes[slot.process_name].all("ready")

        for slot in cluster.slots.values():
            slot.start()
        wait_for(lambda: all(map(is_started, cluster.programs())), START_S, times=1)
        Faults(plan, cluster).run()
        journal.log("healed")
        time.sleep(LEASE_S)  # The programs go on writing while the bus recovers.
        for slot in cluster.programs():
            slot.tell("finish")
        wait_for(lambda: not any(judge.unsettled(record)), CONVERGENCE_S, times=2)
        journal.log("end")
    record.read(folder)
    record.read_errors(folder)
    violations = judge.violations(record)
    (folder / "verdict.txt").write_text("".join(f"{one}\n" for one in violations))
    return record, violations
