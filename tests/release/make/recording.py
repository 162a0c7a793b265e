"""The same events, recorded in SQLite and in PostgreSQL: two runs, an hour apart."""

from pathlib import Path

from tests.postgres import running_server
from tests.release.make.tools import keep, keep_dump
from tests.release.samples import FOREVER_DAYS
from tests.release.values import EVERY_TYPE
from tests.store.helpers import await_rows, recorder, stop

WORDS = ("ODS.FRA.>", "WX.>", "--keep-days", FOREVER_DAYS)


def make(site, clock):
    with running_server() as server:
        stores = [str(Path(site.folder) / "store.db"), server.new_store()]
        clock.set()
        [host] = site.hosts("alpha", lease_s=600)
        fdps = host.connect("fdps")

        def wait_for(where, count=1):
            for store in stores:
                await_rows(store, where, count)

        recorders = [recorder(host, store, *WORDS) for store in stores]
        wait_for("kind = 'synced'")
        flight = fdps.domain("FRA").create("FDS.LH224", {"CTD": "12:30", "plan": EVERY_TYPE})
        flight.set("CTD", "12:44")
        other = fdps.domain("FRA").create("FDS.BA901", {"CTD": "13:05"})
        other.mark_stale()
        fdps.domain("FRA").create("FDS.AF100", {}).delete()
        wait_for("kind = 'deleted'")
        fdps.publish("WX.EDDF.wind", {"knots": 12}, headers={"source": "mast"})
        fdps.publish("WX.EDDF.metar", "CAVOK", certified=True, id="metar-1")
        wait_for("kind = 'message'", 2)
        for process in recorders:
            stop(process)

        # After so long, the recorder writes a checkpoint that holds objects.
        clock.set("2025-01-15T13:00:00Z")
        recorders = [recorder(host, store, *WORDS) for store in stores]
        wait_for("kind = 'synced'", 2)
        flight.set("CTD", "13:10")
        wait_for("kind = 'changed'", 2)
        for process in recorders:
            stop(process)
        clock.restore()
        keep("recording", site.folder, "store.db")
        keep_dump("recording", stores[1])
