"""The release's host.db."""

import odsbus
from tests.processes import PATIENCE_S, follow_until, read_until, wait_until
from tests.release.samples import FOREVER_S, copy, json_output

# When alpha stopped, bravo was up with an object, charlie had left with one, and delta had none.
KNOWN = {"bravo": "5b45a1a17ab2f563", "charlie": "0d94bdba79f988ac", "delta": "1b61c44b16823ef2"}


def start(site, **limits):
    host = site.daemon("alpha", discovery_s=0, **limits)
    copy("host", host.folder)
    return host.start()


def known_hosts(host):
    return {one["name"]: one["host_id"] for one in host.status()["hosts"]}


def test_the_host_keeps_its_id_and_misses_the_hosts_that_had_objects(site):
    host = start(site, lease_s=1, remember_s=FOREVER_S)
    assert host.status()["host_id"] == "171d389836a88eaf"
    assert known_hosts(host) == KNOWN
    watch = host.connect().domain("FRA").watch(max_age=None)
    assert {"bravo", "charlie"} <= set(read_until(watch, odsbus.Synced)[-1].missing)


def test_a_host_that_left_long_ago_is_missing_until_it_is_forgotten(site):
    host = start(site, lease_s=1)
    watch = host.connect().domain("FRA").watch(max_age=None)
    assert "charlie" in read_until(watch, odsbus.Synced)[-1].missing
    assert host.command("saved", "forget-host", "charlie").wait() == 0
    wait_until(lambda: "charlie" not in known_hosts(host))
    assert "bravo" in known_hosts(host)


def test_saved_registrations_resume_in_order(site):
    host = start(site, lease_s=1)
    expected = [
        {"name": "strips", "kind": "subscribe", "pattern": "WF.>", "durable": "strips"},
        {"name": "taxi", "domain": "FRA", "attributes": ["CTD"], "max_rate": 5, "max_age": None},
        {"name": "taxi", "kind": "subscribe", "pattern": "WX.*.wind"},
        {"name": "taxi", "domain": "MUC", "attributes": None, "max_age": "lease"},
    ]
    saved = json_output(host, "saved", "list")
    pairs = zip(saved, expected, strict=True)
    assert [{key: one[key] for key in keys} for one, keys in pairs] == expected

    flights, winds, munich = host.connect("taxi").resume()
    [steps] = host.connect("strips").resume()
    patterns = [one.pattern for one in (flights, winds, munich, steps)]
    assert patterns == ["FDS.>", "WX.*.wind", ">", "WF.>"]
    assert (flights.domain, munich.domain) == ("FRA", "MUC")

    fdps = host.connect("fdps")
    fdps.domain("FRA").create("FDS.LH224", {"CTD": "12:30", "runway": "18"})
    fdps.publish("WX.EDDF.wind", 12)
    fdps.publish("WF.step", 1, certified=True, id="step-1", timeout=PATIENCE_S)
    follow_until(flights, lambda: "FDS.LH224" in flights.objects)
    assert flights.objects["FDS.LH224"].attributes == {"CTD": "12:30"}
    assert read_until(winds, odsbus.Message)[-1].value == 12
    assert read_until(steps, odsbus.Message)[-1].id == "step-1"
