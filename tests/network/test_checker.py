"""One short round of the checker in tests/checker. `make check-processes` runs it for an hour."""

import shutil
import tempfile
from pathlib import Path

import pytest

from tests import needs
from tests.checker import judge
from tests.checker.plan import KINDS, make_plan
from tests.checker.rounds import run_round

# This seed has three hosts, three members, and nearly every kind of fault within that time.
SEED, FAULT_SECONDS = 57422, 21


@pytest.mark.timeout(180)
def test_real_processes_keep_the_guarantees_through_seeded_faults(lan):
    needs.programs("tc")
    plan = make_plan(SEED, FAULT_SECONDS)
    assert len({fault.kind for fault in plan.faults}) >= len(set(KINDS)) - 2
    # The path of pytest's own folder can be too long for a socket.
    folder = Path(tempfile.mkdtemp(prefix=f"odsbus-checker-{SEED}-"))
    record, violations = run_round(plan, lan, folder)
    if violations:
        pytest.fail(f"the logs are in {folder}\n{judge.summary(violations)}", pytrace=False)
    assert {name for name, count in judge.evidence(record).items() if not count} <= {"conflicts"}
    shutil.rmtree(folder)
