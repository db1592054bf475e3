"""Runs many walks over the available cores: `python -m tests.simulation.soak [COUNT [FIRST]]`."""

import argparse
import multiprocessing
import os
import sys

from tests.simulation.file_walk import FileWalker
from tests.simulation.job_walk import JobWalker
from tests.simulation.losing_walk import LosingWalker
from tests.simulation.walk import Walker, walk

KINDS = (Walker, Walker, Walker, JobWalker, LosingWalker, FileWalker)


def either_walk(seed):
    return walk(seed, KINDS[seed % len(KINDS)])


def main():
    parser = argparse.ArgumentParser(description="Names each seed that breaks a promise.")
    parser.add_argument("count", nargs="?", type=int, default=10_000)
    parser.add_argument("first", nargs="?", type=int, default=0, help="the first seed")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.count)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    broken = 0
    with multiprocessing.Pool(cores) as pool:
        for done, failure in enumerate(pool.imap(either_walk, seeds), start=1):
            if failure:  # the whole history of the first only
                print(failure.splitlines()[0] if broken else failure, flush=True)
                broken += 1
            if done % 500 == 0 or done == options.count:
                print(f"{done - broken} of {done} walks kept every promise", flush=True)
    sys.exit(bool(broken))


if __name__ == "__main__":
    main()
