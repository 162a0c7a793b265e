"""The datalink over 32 kbit/s with 600 ms each way, and its compression of Digital NOTAMs."""

import tempfile
from contextlib import closing
from time import monotonic, sleep

from bench import rig
from odsbus.transports.datalink.packing import Codecs, dictionary_id, pack
from tests import needs
from tests.link.flight import Flight
from tests.namespaces import Lan
from tests.processes import Site

CLOSURE = "aixm/notam/DN_RWY.CLS_1_full_runway_closure.xml"


def thin(_repeats: int) -> None:
    notam = needs.data_file(CLOSURE).read_text()
    with (
        closing(Lan()) as lan,
        tempfile.TemporaryDirectory() as folder,
        closing(Site(folder)) as site,
    ):
        flight = Flight(lan, site)
        with closing(flight.gateway):
            routine = [
                flight.publish("N.routine", size) for size in (20_000, 500_000, *[10_000] * 48)
            ]
            flight.delay_s(routine[0])
            for label, value in (
                ("a line of text", "RWY 09L/27R CLSD"),
                ("a Digital NOTAM of 50 kB", notam),
            ):
                delays = []
                for _ in range(10):
                    sleep(3.3)
                    delays.append(flight.delay_s(flight.publish("N.closure", value)))
                rig.report(f"a closure behind 1 MB, as {label}", delays, "s")
            flight.delay_s(routine[1], 600)
            began = monotonic()
            flight.delay_s(routine[11])
            rig.report("payload / the link's rate", [100_000 / (monotonic() - began) / 4000], "")
            flight.suffer_faults()
            flight.check_all_arrived_once()
            print(f"  of {len(flight.sent)} messages, all that had not expired arrived once")


def compression(_repeats: int) -> None:
    notams = [one.read_bytes() for one in sorted(needs.data_file(CLOSURE).parent.glob("*.xml"))]
    for method in ("gzip", "zstd", "zstd with the other twelve"):
        savings = []
        for notam in notams:
            dictionary = b"".join(one for one in notams if one is not notam)
            name = method if " " not in method else dictionary_id(dictionary)
            packed = Codecs([dictionary]).compress(pack({"value": notam}), name)
            savings.append(100 - 100 * len(packed) / len(notam))
        rig.report(f"saved by {method}", savings, "%", 1)
