"""Runs the whole-host simulation over many seeds: `make soak ARGS='--seeds 10000'`."""

import argparse
import multiprocessing
import sys
import traceback

from tests.simulation.scenario import Scenario


def failure_of(seed):
    try:
        Scenario(seed).run()
    except Exception as error:
        if isinstance(error, AssertionError) and error.args:
            return "".join(traceback.format_exception_only(error))
        return traceback.format_exc()
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=None)
    options = parser.parse_args()
    failed = 0
    with multiprocessing.Pool(options.jobs) as pool:
        seeds = range(options.first, options.first + options.seeds)
        for failure in filter(None, pool.imap_unordered(failure_of, seeds, chunksize=10)):
            failed += 1
            print(failure, flush=True)
    print(f"{options.seeds - failed} passed, {failed} failed")
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
