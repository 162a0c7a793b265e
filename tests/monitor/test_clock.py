"""Data time when reports stop, on a virtual wall clock."""

from odsbus.daemons.monitor.data_clock import DataClock
from odsbus.daemons.monitor.scheduler import CycleScheduler
from tests.monitor.helpers import flight, opened


def test_a_feed_that_falls_silent_turns_its_alerts_stale_and_a_gap_stops_time(tmp_path):
    with opened(
        tmp_path, "CREATE VIEW mine AS SELECT aircraft FROM tracks", only=("mine",)
    ) as monitor:
        scheduler = CycleScheduler(monitor.engine, 4, lambda _: None)
        clock, raised = DataClock(scheduler, None), monitor.engine.rules["mine"].alert_set.raised

        def at(wall):
            clock.report("a", track, wall)  # As when an attribute that is no report changes.
            clock.tick(wall)
            scheduler.flush()
            return [one.stale for one in raised.values()]

        track = flight("a", 0, 0, 5000, 90, 200, (4, 0))[0]._asdict()
        clock.report("a", track, 1000)
        clock.gain_sync(1000)
        assert [at(wall) for wall in (1001, 1004, 1028, 1036)] == [[], [False], [False], [True]]
        clock.lose_sync()
        assert at(1100) == [True]
        clock.delete("a")
        clock.gain_sync(1100)
        assert at(1101) == []
