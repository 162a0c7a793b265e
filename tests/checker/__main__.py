"""Runs rounds until the time is up. The exit status is 1 if any round had a violation."""

import argparse
import contextlib
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from random import Random

from tests.checker import judge
from tests.checker.journal import now
from tests.checker.plan import LEASE_S, make_plan
from tests.checker.rounds import run_round
from tests.namespaces import Lan

KEPT_ROUNDS = 20  # Of about 10 MB each.


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.checker", description=__doc__)
    parser.add_argument(
        "--minutes", type=float, default=0, help="start rounds for so long (default: one round)"
    )
    parser.add_argument("--seed", type=int, default=1, help="the seed of the first round")
    parser.add_argument(
        "--fault-seconds", type=float, default=60, help="how long each round's faults go on"
    )
    parser.add_argument("--keep", action="store_true", help="keep the logs of passed rounds too")
    arguments = parser.parse_args()
    if not arguments.fault_seconds >= 2 * LEASE_S:
        parser.error(f"--fault-seconds must be at least {2 * LEASE_S:g}")
    if os.geteuid() != 0:
        parser.error("it needs root, to make network namespaces")
    if lacking := [name for name in ("ip", "nft", "tc", "ethtool") if not shutil.which(name)]:
        parser.error(f"it needs these programs: {', '.join(lacking)}")
    return arguments


def main():
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # Ends the processes and namespaces.
    deadline, seed = now() + 60 * arguments.minutes, arguments.seed
    rounds, kept, failed_seeds = 0, 0, []
    while not rounds or now() < deadline:
        plan = make_plan(seed, arguments.fault_seconds)
        folder = Path(tempfile.mkdtemp(prefix=f"odsbus-checker-{seed}-"))
        with contextlib.closing(Lan()) as lan:
            record, violations = run_round(plan, lan, folder)
        rounds += 1
        print(f"seed {seed}: {'FAILED' if violations else 'passed'}; {judge.extent(record)}")
        if violations:
            failed_seeds.append(seed)
            print(judge.summary(violations))
        if (violations or arguments.keep) and kept < KEPT_ROUNDS:
            kept += 1
            print(f"  logs: {folder}")
        else:
            shutil.rmtree(folder)
        sys.stdout.flush()
        seed = Random(seed).randrange(10**9)
    print(f"{rounds} rounds, {len(failed_seeds)} failed", *failed_seeds)
    return 1 if failed_seeds else 0


if __name__ == "__main__":
    sys.exit(main())
