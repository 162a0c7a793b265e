"""The preload, held messages, latency and missing NOTAMs, through a real gateway."""

import time
from contextlib import closing

import pytest

from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.processing import current, replacement, stored
from odsbus.transports.datalink.store import GATEWAY, LinkStore
from tests.link import samples as s
from tests.link.rig import take, values
from tests.processes import wait_until


def around_now(start, end):
    now = round((time.time() - s.MONDAY) / 3600)
    return now + start, now + end


def test_a_new_subscription_gets_what_is_in_force_and_then_each_new_message_once(host, start):
    gateway, bus, hours = start(preload=["WX.>"]), host.connect("aim"), around_now(-2, 9)
    old, new = s.notam(hours=hours), s.notam(hours=hours, number=2, refers=1)
    other, over = s.notam(hours=hours, number=3), s.notam(hours=around_now(-9, -2), number=4)
    for value in old, other, over, new:
        bus.publish("WX.notam", value, certified=True)
    bus.publish("WX.notam", "secret", headers={"security": 1}, certified=True)
    bus.publish("WX.chart", "chart", certified=True)
    first = gateway.connect()
    first.configure([{"match": ">", "preload": True}])
    assert list(first.offer()["preload"]) == ["WX.>"]
    assert values(first.subscribe("WX.chart"), 1) == ["chart"]
    assert "keeps none" in take(first.subscribe("N.>"), 1)[0].reason
    gateway.process.kill()
    gateway.start()

    session = gateway.connect("DLH2")
    session.configure([{"match": "WX.chart", "preload": False}])
    notices = session.subscribe("WX.*")
    assert [(one.value, one.headers["preloaded"]) for one in take(notices, 2)] == [
        (other, True),
        (new, True),
    ]
    for number in range(2):
        bus.publish("WX.notam", number, certified=True)
    assert values(notices, 2) == [0, 1]


def test_a_preload_that_is_larger_than_the_queue_loses_nothing(host, start):
    gateway, bus = start(preload=["WX.>"], queue_mb=0.05), host.connect("aim")
    texts = [f"{number:2000}" for number in range(60)]
    for text in texts:
        bus.publish("WX.text", text, certified=True)
    bus.publish("WX.last", "last", certified=True)
    assert values(gateway.connect().subscribe("WX.last"), 1) == ["last"]
    assert values(gateway.connect("DLH2").subscribe("WX.text"), 60) == texts


def test_a_cancellation_does_not_come_before_a_notam_that_waits_for_the_preload(host, start):
    gateway, bus, hours = (
        start(preload=["WX.>"], queue_mb=0.05),
        host.connect("aim"),
        around_now(-2, 9),
    )
    first, cancellation = s.notam(hours=hours), s.notam(hours=hours, number=2, refers=1, type="C")
    for number in range(60):
        bus.publish("WX.text.a", f"{number:2000}", certified=True)
    bus.publish("WX.text.b", first, certified=True)
    bus.publish("WX.last", "last", certified=True)
    other = gateway.connect().subscribe("WX.last")
    assert values(other, 1) == ["last"]
    # Its inbox fills, so the preload cannot end before it reads.
    session = gateway.connect("DLH2", queue_mb=0.01)
    notices = session.subscribe("WX.text.*")
    bus.publish("WX.text.b", cancellation, certified=True)
    bus.publish("WX.last", "again", certified=True)
    assert values(other, 1) == ["again"]
    assert session.report()["preloading"] == ["WX.text.*"]
    assert [one for one in values(notices, 62) if one[0] == "<"] == [first, cancellation]


def test_what_is_not_yet_valid_comes_when_it_is_or_before_its_cancellation(host, gateway):
    bus, session = host.connect("aim"), gateway.connect()
    session.configure([{"match": ">", "validity": "drop"}])
    notices = session.subscribe("N.>")
    planned = s.notam(hours=around_now(5, 9))
    bus.publish("N.a", planned)
    bus.publish("N.b", later := {"valid_from": time.time() + 9999})
    bus.publish("N.c", {"valid_from": (start := time.time() + 0.5)})
    assert values(notices, 1) == [{"valid_from": start}]
    assert time.time() >= start
    assert session.report()["held"] == 2
    # It ends sooner, which would put it first in the queue.
    bus.publish(
        "N.a", cancellation := s.notam(hours=around_now(5, 6), number=2, refers=1, type="C")
    )
    assert values(notices, 2) == [planned, cancellation]
    session.configure([{"match": ">", "validity": "flag"}])
    assert values(notices, 1) == [later]


def test_doubts_missing_notams_schedules_and_latency_are_reported(host, gateway):
    bus, session, hours = host.connect("aim"), gateway.connect(), around_now(-2, 70)
    session.configure([{"match": ">", "validity": "flag", "latency_s": 1000, **s.near(0, 0)}])
    notices = session.subscribe("N.>")
    bus.publish("N.a", s.notam(hours=hours))  # It is elsewhere, but it did come.
    bus.publish("N.a", s.notam(hours=hours, number=2, refers=1))
    bus.publish("N.a", s.notam(s.sheet(), hours=hours, number=9, refers=8))
    bus.publish("N.a", "text", headers={"replaces": "XAAA A0009/30", "issued": time.time()})
    bus.publish("N.a", "text", headers={"not_understood": "forged"})
    found = [one.headers for one in take(notices, 4)]
    assert [one.get("missing_notams") for one in found] == [None, ["XAAA A0008/30"], None, None]
    assert found[1]["valid_periods"][1][0] % 86400 == 8 * 3600
    assert [one.get("not_understood") for one in found] == [
        None,
        None,
        ["validity"],
        ["corridor", "validity"],
    ]
    # The two NOTAMs were issued hours ago.
    wait_until(lambda: session.report()["latency"] == {"met": 2, "missed": 2, "rate": 0.5})
    report = session.report()
    assert [report[one] for one in ("filtered", "not_understood", "missing_notams")] == [1, 2, 1]


@pytest.fixture
def store():
    with closing(LinkStore(":memory:", GATEWAY)) as made:
        for statement in *stored.TABLES, *replacement.TABLES:
            made.run(statement)
        yield made


def kept_after(messages, *published, at=1):
    for value in published:
        messages.keep("N", MessageContent("N", value), True, s.hour(1))
    messages.expire(s.hour(at))
    return [messages.stored.content(one).value for one in messages.stored.where("TRUE")]


def test_a_message_is_kept_until_it_expires_or_is_surely_replaced(store):
    messages = current.CurrentMessages(store, ["N"], 0)
    first, second, elsewhere = s.taf(), s.taf("AMENDMENT", issued=1), s.taf(code="XBBB")
    assert kept_after(messages, first, elsewhere, second, first) == [elsewhere, second]
    assert kept_after(messages, at=26) == []
    earlier = s.tags(cancelledReportSequenceNumber=1, cancelledReportValidPeriod=s.period(0, 4))
    cancellation = s.sigmet(more=earlier, hours=(1, 4)).replace(">1</seq", ">2</seq")
    assert kept_after(messages, s.sigmet(), cancellation) == [cancellation]
    assert kept_after(messages, at=4) == []
    # An amendment that names nothing stays as long as what it may amend.
    notice, vague = {"valid_until": s.hour(9)}, {"amends": True, "valid_until": s.hour(2)}
    assert kept_after(messages, notice, notice, vague, "text", at=8) == [notice, vague, "text"]
    assert kept_after(messages, at=9) == ["text"]


def test_a_preload_says_when_it_may_be_incomplete(store, monkeypatch):
    monkeypatch.setattr(current, "MAX_MESSAGES", 1)
    messages = current.CurrentMessages(store, ["N"], 0)
    assert (messages.doubt("N", 0), messages.doubt(">", 0)) == ("", "the gateway keeps only N")
    assert kept_after(messages, s.sigmet(), "text") == ["text"]
    assert ["room" in messages.doubt("N", s.hour(one)) for one in (3, 4)] == [True, False]
    assert current.CurrentMessages(store, ["N"], s.hour(5)).doubt("N", s.hour(5)) == ""
    messages.keep("N", MessageContent("N", "text"), False, s.hour(5))
    assert "restart" in current.CurrentMessages(store, ["N"], s.hour(5)).doubt("N", s.hour(5))
    assert current.CurrentMessages(store, [], s.hour(5)).stored.count == 0


def metar(observed, issued=None, status="NORMAL", body="<observation><Wind/></observation>"):
    text = s.taf(status, issued=observed if issued is None else issued).replace("TAF", "METAR")
    times = s.tags(observationTime=s.instant(observed))
    return text.replace(s.tags(validPeriod=s.period(2, 26)), times + body)


def cancelled(start):
    earlier = s.tags(cancelledReportSequenceNumber=1, cancelledReportValidPeriod=s.period(0, 4))
    return s.sigmet(more=earlier, hours=(start, 4)).replace(">1</seq", ">2</seq")


def exercise(report):
    return report.replace(" reportStatus", ' permissibleUsage="NON-OPERATIONAL" reportStatus')


def text_notam(number, replaces=None, **fields):
    return {"notam": f"A{number}/30", "replaces": replaces and f"A{replaces}/30"} | fields


TAF = s.taf(hours=(0, 24), issued=-1)
NEXT_TAF = s.taf(hours=(2, 26), issued=1)
AMENDED_TAF = s.taf("AMENDMENT", hours=(1, 24), issued=1)
OTHER_TAF = s.taf(code="XBBB")
FUTURE_TAF = s.taf(hours=(0, 24), issued=8760)
# What is published at hour 1; and the indexes of those that are kept then, and at hour 3.
REPLACEMENTS = {
    "test cancellation": ([s.sigmet(), exercise(cancelled(1))], [0, 1], [0, 1]),
    "test TAF": ([TAF, exercise(AMENDED_TAF)], [0, 1], [0, 1]),
    "two test TAFs": ([exercise(TAF), exercise(AMENDED_TAF)], [1], [1]),
    "next METAR": ([metar(0), metar(0.5)], [1], [1]),
    "corrected METAR": ([metar(0), metar(0, 1, "CORRECTION")], [1], [1]),
    "corrected earlier METAR": ([metar(0.5), metar(0, 1, "CORRECTION")], [0], [0]),
    "NIL METAR": ([metar(0), metar(1, body="<observation/>")], [0, 1], [0, 1]),
    "METAR from the future": ([metar(0), metar(99), metar(1)], [1, 2], [1, 2]),
    "shorter TAF": ([TAF, s.taf(hours=(1, 2), issued=1)], [0, 1], [0]),
    "next TAF": ([TAF, NEXT_TAF], [0, 1], [1]),
    "TAFs out of order": ([NEXT_TAF, TAF], [0, 1], [0]),
    "TAF issued next year": ([TAF, FUTURE_TAF, AMENDED_TAF], [1, 2], [1, 2]),
    "TAF issued last year": ([TAF, s.taf("AMENDMENT", (1, 24), -8760)], [0, 1], [0, 1]),
    "old TAF in a bulletin": ([AMENDED_TAF, s.bulletin(TAF, OTHER_TAF)], [0, 1], [0, 1]),
    "later cancellation": ([s.sigmet(), cancelled(2)], [0, 1], [1]),
    "cancellation first": ([cancelled(1), s.sigmet()], [0], [0]),
    "later NOTAM": ([s.notam(), s.notam(hours=(2, 9), number=2, refers=1)], [0, 1], [1]),
    "later text": ([text_notam(1), text_notam(2, 1, valid_from=s.hour(2))], [0, 1], [1]),
    "unreadable start": ([text_notam(1), text_notam(2, 1, valid_from="soon")], [0, 1], [0, 1]),
    "replacement first": ([s.notam(number=2, refers=1), s.notam()], [0], [0]),
    "later replacement first": (
        [text_notam(2, 1, valid_from=s.hour(2)), text_notam(1)],
        [0, 1],
        [0],
    ),
    "expired cancellation first": (
        [text_notam(2, 1, valid_until=s.hour(0)), text_notam(1)],
        [],
        [],
    ),
    "chain out of order": ([text_notam(1), text_notam(3, 2), text_notam(2, 1)], [1], [1]),
    "name used again": (
        [text_notam(2, 1, issued=s.hour(0)), text_notam(1, issued=s.hour(1))],
        [0, 1],
        [0, 1],
    ),
}


@pytest.mark.parametrize("name", REPLACEMENTS)
def test_a_message_stays_until_its_replacement_surely_holds(store, name):
    messages, (published, now, later) = current.CurrentMessages(store, ["N"], 0), REPLACEMENTS[name]
    assert [published.index(one) for one in kept_after(messages, *published)] == now
    assert [published.index(one) for one in kept_after(messages, at=3)] == later


def test_a_doubtful_report_without_an_end_stays_for_30_hours_beside_the_next(store):
    messages = current.CurrentMessages(store, ["N"], 0)
    assert kept_after(messages, metar(99), metar(1), at=30) == [metar(99), metar(1)]
    assert kept_after(messages, at=31) == [metar(1)]
    endless = TAF.replace("validPeriod", "period")
    assert kept_after(messages, endless, TAF, at=30) == [metar(1), endless]
    assert kept_after(messages, at=31) == [metar(1)]


def test_only_reports_of_aerodromes_are_replaced_within_one_subject(store):
    messages = current.CurrentMessages(store, ["N"], 0)
    for value in TAF, s.sigmet(), s.notam(), text_notam(1):
        messages.keep("N", MessageContent("other", value), True, s.hour(1))
    later = [AMENDED_TAF, cancelled(1), s.notam(number=2, refers=1), {"replaces": "A1/30"}]
    assert kept_after(messages, *later) == [TAF, *later]


def test_new_filters_bring_what_is_in_force_and_now_applies(host, start):
    gateway, bus = start(preload=["WX.>"]), host.connect("aim")
    session, later = gateway.connect(), time.time() + 9999

    def publish(name, north=None, **fields):
        place = {} if north is None else {"latitude": north, "longitude": 0}
        bus.publish("WX.a", {"notam": name} | place | fields, certified=True)

    def route(*norths, **more):
        corridor = [[one, 0] for one in norths]
        session.configure([{"match": ">", "corridor": corridor, "corridor_km": 9} | more])
        wait_until(lambda: not session.report()["preloading"])

    def received():
        bus.publish("WX.a", {"notam": "end", "valid_until": time.time() - 1}, certified=True)
        return list(iter(lambda: values(notices, 1)[0]["notam"], "end"))

    route(10)
    notices = session.subscribe("WX.>")
    for north in 10, 20, 30:
        publish(f"at {north}", north)
    publish("everywhere")
    publish("replaces 30", replaces="at 30", valid_from=later)
    assert received() == ["at 10", "everywhere", "replaces 30"]
    route(20)
    assert received() == ["at 20"]
    route(10, 30)
    assert received() == ["at 30", "replaces 30"]
    assert session.report()["filtered"] == 2

    # A held message that narrower filters have dropped was never sent.
    route(40, validity="drop")
    publish("held", 40, valid_from=later)
    wait_until(lambda: session.report()["held"] == 1)
    route(50)
    wait_until(lambda: session.report()["held"] == 0)
    route(40)
    assert received() == ["held"]

    route(40, preload=True)
    others = session.subscribe("N.>")
    assert values(others, 1) == ["gap"]
    route(50, preload=True)
    assert "keeps none" in take(others, 1)[0].reason


def test_filters_that_change_during_a_preload_lose_and_repeat_nothing(host, start):
    gateway, bus = start(preload=["WX.>"], queue_mb=0.05), host.connect("aim")
    for number in range(40):
        bus.publish("WX.text", f"{number:2000}", headers={"type": "ab"[number % 2]}, certified=True)
    bus.publish("WX.last", "last", certified=True)
    assert values(gateway.connect().subscribe("WX.last"), 1) == ["last"]
    session = gateway.connect("DLH2")
    # That link is down, so the queue fills and the preload pauses.
    session.configure([{"match": ">", "kinds": ["a"], "links": ["satcom"]}])
    texts = session.subscribe("WX.text")
    gateway.await_queued(10, "DLH2")
    assert session.report()["preloading"] == ["WX.text"]
    session.configure([])
    assert sorted(map(int, values(texts, 40))) == list(range(40))
