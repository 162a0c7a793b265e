"""Runs the whole-host simulation over many seeds: `make soak ARGS='--seeds 10000'`."""

import argparse
import multiprocessing
import sys
import traceback
from functools import partial

from tests.simulation.batches import BatchDay
from tests.simulation.scenario import Scenario
from tests.simulation.sites import SitesBatchDay, SitesScenario, SitesWorkflow
from tests.simulation.workflow import Workflow

DAYS = {
    "state": (Scenario, 10_000),
    "recorders": (partial(Scenario, recorders=True), 2000),
    "workflow": (Workflow, 2000),
    "batches": (BatchDay, 2000),
    "sites-batches": (SitesBatchDay, 1000),
    "sites-state": (SitesScenario, 2000),
    "sites-workflow": (SitesWorkflow, 1000),
}


def failure_of(day, seed):
    try:
        DAYS[day][0](seed).run()
    except Exception as error:
        if isinstance(error, AssertionError) and error.args:
            return "".join(traceback.format_exception_only(error))
        return traceback.format_exc()
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, help="Default: 1,000 to 10,000, by the day.")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=None)
    parser.add_argument("--day", choices=DAYS, action="append", help="Default: each.")
    options = parser.parse_args()
    failures = 0
    with multiprocessing.Pool(options.jobs) as pool:
        for day in options.day or DAYS:
            failed, count = 0, options.seeds or DAYS[day][1]
            seeds = range(options.first, options.first + count)
            for failure in filter(None, pool.imap_unordered(partial(failure_of, day), seeds, 10)):
                failed += 1
                print(failure, flush=True)
            print(f"{day}: {count - failed} passed, {failed} failed", flush=True)
            failures += failed
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
