"""The release's datalink: the gateway's state and the client's, each with messages to pass on."""

import json
from contextlib import closing

from odsbus import Message
from tests.processes import read_until
from tests.release.link_gateway import sample_gateway
from tests.release.samples import copy
from tests.release.values import EVERY_TYPE


def messages(events, count):
    """Without the gaps that a restart of the gateway gives."""
    return [read_until(events, Message)[-1] for _ in range(count)]


def test_both_ends_go_on_with_their_session(host):
    bus = host.connect("ais")
    positions = bus.subscribe("UP.>", durable="positions")
    reports = bus.subscribe("LINK.to.>", durable="ops")
    with closing(sample_gateway(host)) as gateway:
        copy("link", host.folder)
        gateway.keys |= json.loads((host.folder / "public_keys.json").read_text())
        gateway.write()
        gateway.start()
        session = gateway.connect(dictionaries=[host.folder / "notam.dictionary"])
        assert session.patterns == ["NOTAM.>", "WIND.>"]

        # The first was at the gateway, and the second at the client.
        first, second = messages(positions, 2)
        assert (first.id, first.value, first.publisher) == ("up-1", "at the gateway", "link-DLH1")
        assert (second.id, second.value, second.headers["leg"]) == ("up-2", EVERY_TYPE, 2)

        # The first was unread at the client. The other two were at the gateway.
        notams = session.subscribe("NOTAM.>")
        assert [
            (one.id, one.subject, one.value, one.headers["priority"], one.headers.get("series"))
            for one in sorted(messages(notams, 3), key=lambda one: one.id)
        ] == [
            ("50703e6f1", "NOTAM.RWY.25C", "at the client", 9, None),
            ("50703e6f2", "NOTAM.TWY.N", EVERY_TYPE, 4, "A"),
            ("50703e6f3", "NOTAM.RWY.18", "RWY 18 CLSD DUE TO WIP", 9, None),
        ]
        [wind] = messages(session.subscribe("WIND.>"), 1)
        assert (wind.value["knots"]["count"], wind.value["knots"]["mean"]) == (2, 12)

        # The session's rule and its profile apply to a new message.
        bus.publish("NOTAM.RWY.07", "new")
        [new] = messages(notams, 1)
        assert (new.value, new.headers["priority"]) == ("new", 9)
        assert new.headers["provenance"]["source"] == "ais"

        # The first summary was waiting for the bus. The others show that ops still follows.
        summaries = messages(reports, 4)
        assert {one.subject for one in summaries} == {"LINK.to.ops.DLH1.summary"}
        assert summaries[0].value["id"] == "50703e6f1"
        assert {one.value["id"] for one in summaries[1:]} == {"50703e6f2", "50703e6f3", new.id}

        assert gateway.call("profile", "route/FRA-JFK") == [{"match": "NOTAM.RWY.>", "priority": 9}]
        assert "NOTAM.RWY.25C" in gateway.call("lineage", "50703e6f1")
