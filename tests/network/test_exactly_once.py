"""Certified delivery between real processes in namespaces, under kill -9 and loss."""

import os
import sqlite3
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path
from random import Random

import pytest

from tests.processes import wait_until

PROGRAMS = Path(__file__).parent / "workflow_programs.py"
COUNT = 10_000
KILLS_EACH = 4


@pytest.mark.timeout(300)
@pytest.mark.parametrize("seed", range(int(os.environ.get("ODSBUS_CHAOS_SEEDS", "1"))))
def test_each_message_has_its_effect_once_and_in_order(site, lan_daemon, tmp_path, seed):
    site.use_key()
    near, far = site.start(lan_daemon("near"), lan_daemon("far"))
    for host in (near, far):
        host.node.lose(10)
    starters = {
        "listener": lambda: far.spawn([sys.executable, "-u", PROGRAMS, "listen", tmp_path / "l"]),
        "publisher": lambda: near.spawn(
            [sys.executable, "-u", PROGRAMS, "publish", tmp_path / "p", COUNT]
        ),
        "near": lambda: near.launch().process,
        "far": lambda: far.launch().process,
    }
    running = {"near": near.process, "far": far.process, "listener": starters["listener"]()}
    assert running["listener"].line() == "listening"
    running["publisher"] = starters["publisher"]()
    rng, victims, struck_midway = Random(seed), list(starters) * KILLS_EACH, Counter()
    rng.shuffle(victims)
    with closing(sqlite3.connect(tmp_path / "l", timeout=30)) as database:

        def column(table):
            return [value for (value,) in database.execute(f"SELECT * FROM {table} ORDER BY rowid")]

        marks = sorted(rng.sample(range(100, COUNT * 8 // 10), len(victims)))
        for victim, mark in zip(victims, marks, strict=True):
            wait_until(lambda: len(column("effects")) >= mark, within_s=60)  # noqa: B023
            running[victim].kill()
            struck_midway[victim] += len(column("effects")) < COUNT
            running[victim] = starters[victim]()
        assert running["publisher"].line(within_s=120) == "drained"
        assert column("effects") == list(range(COUNT))
        assert all(column("repeats"))
    assert min(struck_midway.values()) >= 2
    assert min(host.node.dropped() for host in (near, far)) > 50
