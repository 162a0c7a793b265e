"""A real thin link, at four times its speed.

`make bench ARGS=link` runs it at its own, waits for the whole megabyte, and times the closure.
"""

from tests import needs
from tests.link.flight import Flight

SPEED = 4


def test_all_arrives_once_through_faults_and_a_closure_overtakes_a_megabyte(lan, site):
    notam = needs.data_file("aixm/notam/DN_RWY.CLS_1_full_runway_closure.xml").read_text()
    flight = Flight(lan, site, lease_s=6 / SPEED, speed=SPEED)
    try:
        flight.suffer_faults()
        flight.check_all_arrived_once()
        first = flight.publish("N.routine", 8000)
        large = flight.publish("N.routine", 1_000_000)
        flight.delay_s(first)
        flight.delay_s(flight.publish("N.closure", notam), within_s=30 / SPEED)
        assert large not in [row[1] for row in flight.got()]
    finally:
        flight.gateway.close()
