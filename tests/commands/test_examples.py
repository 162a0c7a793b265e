import signal
import sys
from pathlib import Path

from tests.commands.helpers import finish

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_display_follows_the_publisher_and_knows_when_it_cannot(host):
    bus = host.connect()
    bus.domain("FRA").create("FDS.LH224", {"phase": "planned"}).mark_stale()
    bus.flush()
    display = host.spawn([sys.executable, EXAMPLES / "display.py"])
    while display.line() != "--- in sync":
        pass
    assert display.line() == "FDS.LH224 STALE {'phase': 'planned'}"

    publisher = host.spawn([sys.executable, EXAMPLES / "publisher.py"])
    for phase, time in ("start-up", "12:30"), ("de-icing", "12:31"):
        assert display.line() == "--- in sync"
        assert display.line() == f"FDS.LH224 live {{'phase': '{phase}', 'CTD': '{time}'}}"
    publisher.signal(signal.SIGINT)
    assert finish(publisher) == (0, [], "")
    while not display.line().startswith("FDS.LH224 STALE {'phase': 'de-icing'"):
        pass
    host.kill()
    assert display.line() == "--- NOT IN SYNC"
    assert display.line().startswith("FDS.LH224 STALE")
    display.signal(signal.SIGINT)
    assert finish(display)[:2] == (0, [])
