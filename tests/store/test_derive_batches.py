"""The derivation engine on the events of objects whose owner writes batches."""

from contextlib import closing
from dataclasses import dataclass

import odsbus
from odsbus.daemons.derive import input_reader, pipeline
from odsbus.daemons.derive.store import DerivationStore
from odsbus.derive import Rules
from tests.processes import PATIENCE_S, read_until, wait_until

FLIGHTS = 600


@dataclass
class Count:
    flights: int = 0


def test_no_object_is_derived_from_half_a_batch(host, tmp_path, monkeypatch):
    """The batch is longer than one read, than one read that goes on, and than one commit."""
    monkeypatch.setattr(input_reader, "BATCH_INPUTS", 100)
    monkeypatch.setattr(input_reader, "MAX_RUN_RECORDS", 150)
    monkeypatch.setattr(pipeline, "_BATCH_S", 0)
    monkeypatch.setattr(pipeline, "_BEHIND_S", 1e6)
    monkeypatch.setattr(pipeline, "_INPUTS_AT_ONCE", 10)
    rules = Rules("count", "OUT")
    source = rules.source("s", Count, key=lambda _: "all", sequence="n", subjects=["ODS.FRA.>"])

    @source.rule()
    def count(total, _):
        total.state.flights += 1
        total.show("TOTAL", {"flights": total.state.flights})

    bus, fra = host.connect(), host.connect().domain("FRA")
    watch = host.connect().domain("OUT").watch(max_age=None)
    read_until(watch, odsbus.Synced)
    with (
        closing(DerivationStore(str(tmp_path / "store.db"), "count")) as store,
        closing(pipeline.Pipeline(rules, tmp_path, store, bus, 1000, lambda: None)) as engine,
    ):
        engine.begin()
        engine.run_batch()
        with fra.batch() as batch:
            for number in range(1, FLIGHTS + 1):
                batch.create(f"F{number}", {"n": number})

        def has_published():
            engine.run_batch()
            return engine._publisher._sent

        wait_until(has_published)
        assert watch.get(PATIENCE_S) == odsbus.Created("TOTAL", {"flights": FLIGHTS})
