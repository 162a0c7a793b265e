"""The gateway's WebSocket, as any program could use it."""

import base64
import threading
from types import SimpleNamespace

import pytest

import odsbus
from tests import needs
from tests.daemon.rules import allow
from tests.processes import PATIENCE_S, read_until, wait_until
from tests.web.rig import Gateway


def refusal(message):
    assert message["op"] == "error", message
    return f"{message['name']}: {message['message']}"


@pytest.mark.smoke
def test_it_is_read_only_but_for_what_is_allowed(calm_host):
    calls = []
    servant = SimpleNamespace(run=lambda: calls.append(odsbus.current_call()))
    calm_host.connect().serve(">", servant)
    with Gateway(calm_host).session() as page:
        assert "--allow-invoke" in refusal(page.ask("invoke", subject="ILS.25C", method="run"))
        assert "no op" in refusal(page.ask("publish", subject="ILS.25C", value=1))
    gateway = Gateway(calm_host, "--allow-invoke", "ILS.*", "--allow-name", "taxi-*")
    with gateway.session(name="fdps") as page:
        assert "--allow-name" in refusal(page.welcome)
    with gateway.session(name="taxi-1") as page:
        for subject in ("ILS", "ILS.25C.x", "ILS.>", "ILS.*", ">", "ILS.\ud800"):
            refusal(page.ask("invoke", subject=subject, method="run"))
        late = page.welcome["clock"] - 61
        assert "longer than a lease" in refusal(
            page.ask("invoke", subject="ILS.25C", method="run", clock=late)
        )
        assert page.ask("invoke", subject="ILS.25C", method="run")["op"] == "result"
    assert [(call.caller, call.subject) for call in calls] == [("taxi-1", "ILS.25C")]


def test_the_daemons_rules_bind_a_page(site):
    site.use_key()
    host = site.daemon("a", discovery_s=0).configure(allow(subscribe=["WX.>"])).start()
    with Gateway(host).session() as page:
        assert refusal(page.ask("watch", domain="FRA")).startswith("Refused")
        assert page.ask("subscribe", pattern="WX.a")["op"] == "opened"


def test_a_bad_request_is_refused_with_its_cause_and_the_others_go_on(calm_host):
    gateway = Gateway(calm_host, "--allow-invoke", ">")
    call = {"subject": "a", "method": "b"}
    with gateway.session() as page:
        assert page.ask("subscribe", id=7, pattern="a")["op"] == "opened"
        for op, fields, cause in [
            ("subscribe", {}, "pattern must be text"),
            ("subscribe", {"pattern": "a..b"}, "empty token"),
            ("subscribe", {"pattern": "a", "id": 7}, "in use"),
            ("watch", {"domain": "F.RA"}, "holds a dot"),
            ("watch", {"domain": "\ud800"}, "bad domain"),
            ("watch", {"domain": "FRA", "attributes": [1]}, "must be a str"),
            ("watch", {"domain": "FRA", "max_rate": float("nan")}, "above zero"),
            ("watch", {"domain": "FRA", "max_age": 10**400}, "must be a number"),
            ("watch", {"domain": "FRA", "claims": [1]}, "pairs of texts"),
            ("more", {"id": 7, "count": "all"}, "whole number"),
            ("invoke", call | {"timeout": -1}, "timeout must be"),
            ("invoke", call | {"arguments": [2**70]}, "64"),
            ("invoke", call | {"arguments": [{"$bytes": "*"}]}, "base64"),
            ("invoke", call, "NoServant"),
        ]:
            assert cause in refusal(page.ask(op, **fields)), fields
        calm_host.connect().publish("a", 1)
        assert page.events_until("message", id=7)[0]["value"] == 1
    for junk in ("", "[]", '{"op": 1}', "[" * 100_000, b"{}", '{"op": "more"}'):
        with gateway.session() as page:
            page.connection.send(junk)
            assert page.next()["id"] is None
            with pytest.raises(needs.module("websockets").ConnectionClosed):
                page.next()
    with gateway.session(version=2) as page:
        assert "version 1" in refusal(page.welcome)


def test_pages_channels_and_calls_are_bounded(calm_host):
    (calm_host.folder / "web.toml").write_text("[web]\nmax_browsers = 1\ninvoke = ['a']")
    gateway, release = (
        Gateway(calm_host, "--config", calm_host.folder / "web.toml"),
        threading.Event(),
    )
    calm_host.connect().serve("a", SimpleNamespace(wait=lambda: release.wait(PATIENCE_S)))
    with gateway.session() as page:
        with gateway.session() as second:
            assert "limit of 1 pages" in refusal(second.welcome)
        for number in range(256):
            assert page.ask("subscribe", id=number, pattern="a")["op"] == "opened"
        assert "may have 256" in refusal(page.ask("subscribe", id=256, pattern="a"))
        for number in range(64):
            page.send("invoke", id=number, subject="a", method="wait", timeout=PATIENCE_S)
        assert "64 calls" in refusal(page.ask("invoke", subject="a", method="wait"))
        release.set()
        assert {page.next()["op"] for _ in range(64)} == {"result"}


def test_a_page_that_falls_behind_gets_a_gap_and_the_present(site):
    host = site.daemon("a", discovery_s=0, lease_s=2).start()
    bus = host.connect()
    flight = bus.domain("FRA").create("F", {"n": 0})
    with Gateway(host).session() as page:
        page.ask("watch", domain="FRA")
        page.events_until("synced")
        page.ask("subscribe", id=2, pattern="a")
        for number in range(1, 20_001):
            flight.set("n", number)
            bus.publish("a", number)
        bus.flush()
        page.idle_for(2.1)
        events = page.events_until("synced")
        assert events[0]["kind"] == "gap"
        assert [one["attributes"] for one in events if "attributes" in one] == [{"n": 20_000}]
        assert [one["kind"] for one in page.events_until("gap", id=2)] == ["gap"]
        bus.publish("a", "now")
        assert page.events_until("message", id=2)[-1]["value"] == "now"


def test_a_silent_page_is_dropped_and_leaves_nothing_saved(site):
    host = site.daemon("a", discovery_s=0, lease_s=1).start()

    def is_there():
        return "taxi" in [client["name"] for client in host.status()["clients"]]

    with Gateway(host, "--allow-name", "taxi").session(name="taxi") as page:
        page.ask("watch", domain="FRA")
        assert is_there()
        wait_until(lambda: not is_there())
    assert host.connect("taxi").resume() == []


def test_a_claim_that_the_gateway_did_not_sign_is_ignored(calm_host):
    owner = calm_host.connect()
    flight = owner.domain("FRA").create("F")
    gateway = Gateway(calm_host)
    with gateway.session() as page:
        page.ask("watch", domain="FRA")
        claim = page.events_until("synced")[0]["claim"]
    watch = owner.domain("FRA").watch()
    flight.delete()
    read_until(watch, odsbus.Deleted)
    later = base64.b64encode(b"\xff" + base64.b64decode(claim)[1:]).decode()
    for claims, kinds in [
        ([["F", later], ["G", claim], ["H", "é"]], ["synced"]),
        ([["F", claim]], ["deleted", "synced"]),
    ]:
        with gateway.session() as page:
            page.ask("watch", domain="FRA", claims=claims)
            assert [event["kind"] for event in page.events_until("synced")] == kinds
