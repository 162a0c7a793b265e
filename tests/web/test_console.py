"""The operations console in Chromium."""

import re
import signal
from datetime import UTC, datetime

from tests import needs
from tests.processes import wait_until
from tests.web.rig import MARKUP, TOKEN, Gateway, assert_stays_text, expect

INK = """(wanted) => {
    const canvas = document.getElementById("sky");
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    const pixels = [];
    for (let at = 0; at < data.length; at += 4) {
        if (data[at + 3] > 60 && wanted.every((value, n) => Math.abs(data[at + n] - value) < 6)) {
            pixels.push([(at / 4) % canvas.width, Math.floor(at / 4 / canvas.width)]);
        }
    }
    return pixels;
}"""
TIME_OF_DAY = re.compile(r"\d\d:\d\d:\d\d$")
SECONDS = re.compile(r"^[\d.]+ s$")
AIR, TRAIL, LABEL, STALE = (127, 224, 195), (63, 122, 114), (201, 214, 226), (255, 200, 87)


def test_health_shows_hosts_rates_slow_consumers_backlogs_and_advisories(site, open_page):
    alpha, beta = site.hosts("alpha", "beta", lag_warning_s=1)
    gateway = Gateway(alpha)
    page, bus = open_page(gateway.url), beta.connect("fdps")
    expect(page.locator("#tiles")).to_contain_text("2 of 2")
    bus.certify("WF.>", [MARKUP])
    for _ in range(3):
        bus.publish("WF.step", 1, certified=True)
    alpha.connect(MARKUP).subscribe("radar")
    for number in range(30_000):
        bus.publish("radar", number)
    expect(page.locator("#clients tr").filter(has_text=MARKUP)).to_contain_text("SLOW")
    expect(page.locator("#listeners tbody td")).to_have_text([MARKUP, "beta", "AWAY", "3", SECONDS])
    expect(page.locator("#advisories")).to_contain_text(f"{MARKUP} reads radar too slowly")
    expect(page.locator("#hosts")).to_contain_text(re.compile(r"is \d+ s behind in reading radar"))
    expect(page.locator("#clients tr").filter(has_text=MARKUP)).to_contain_text(
        re.compile(r"[1-9][\d.]* s")
    )
    expect(page.locator("#tiles .amiss").filter(has_text="Worst lag")).to_be_visible()
    published = page.locator(".chart").first
    expect(published.locator(".legend")).to_contain_text(re.compile("alpha.*beta"))
    expect(published.locator("text").nth(2)).to_have_text(re.compile(r"\d,000"))
    assert_stays_text(page)

    beta.kill()
    expect(page.locator("#hosts tr").filter(has_text="beta").first).to_contain_text("SILENT")
    expect(page.locator("#tiles .amiss").first).to_contain_text("1 of 2")
    for victim, cause in (alpha, "daemon"), (gateway.process, "the gateway does not answer"):
        victim.kill()
        expect(page.locator("#alarm")).to_contain_text(re.compile(f"STALE.*{cause}"))
        expect(page.locator("#hosts td").first).to_have_css("text-decoration-line", "line-through")
    alpha.start()
    gateway.start()
    expect(page.locator("#standing")).to_have_text("● live")


def test_the_tree_finds_its_domains_and_is_live_searchable_and_plain_text(calm_host, open_page):
    owner, other = calm_host.connect(MARKUP), calm_host.connect()
    flights = [owner.domain("FRA").create(f"FDS.LH{n}", {"stand": f"A{n}"}) for n in range(500)]
    other.domain("FRA").create(f"WX.{TOKEN}", {TOKEN: MARKUP, "deep": {MARKUP: [MARKUP]}})
    owner.domain(f"Z{TOKEN}").create("ILS", {"n": 2**63 - 1})
    page = open_page(f"{Gateway(calm_host).url}#objects")
    rows, detail = page.locator(".row:visible"), page.locator("#object")
    expect(rows.locator(".name")).to_have_text(["FDS", "WX", TOKEN])
    rows.last.click()
    expect(detail.locator("tr").first.locator("th, .value")).to_have_text([TOKEN, MARKUP])
    other.close()
    expect(rows.locator(".flag")).to_have_text(["", "1 STALE", "STALE"])
    expect(detail.locator("h2")).to_have_text(f"WX.{TOKEN} STALE")

    rows.first.click()
    expect(rows.nth(3)).to_contain_text('LH2stand: "A2"')
    assert rows.count() < 50
    page.keyboard.press("ArrowDown")
    flights[0].set("stand", "B77")
    expect(detail.locator(".value")).to_have_text("B77")
    flights[0].update({"gate": 1}, at=datetime(2024, 3, 5, 12, 0, 1, tzinfo=UTC))
    expect(detail.locator(".written")).to_have_text([TIME_OF_DAY, "2024-03-05 12:00:01"])
    expect(detail.locator(".owner")).to_have_text(f"Owner: {MARKUP}")
    flights[0].mark_stale(MARKUP)
    expect(detail.locator(".reason")).to_have_text(f"Stale: {MARKUP}")
    assert_stays_text(page)
    flights[0].set("stand", "B77")
    expect(detail.locator(".reason")).to_have_count(0)
    flights[0].update(remove=["gate"])
    expect(detail.locator("th")).to_have_text(["stand"])
    page.get_by_label("Search objects").fill("fds STAND=b7")
    expect(rows.locator(".name")).to_have_text(["FDS", "LH0"])
    flights[400].set("stand", "B70")
    expect(page.locator("#object-count")).to_have_text("2 of 501 objects")
    flights[0].delete()
    expect(detail.locator("h2")).to_contain_text("GONE")

    page.get_by_label("Search objects").fill("")
    page.locator("#domain").select_option(f"Z{TOKEN}")
    expect(rows).to_have_text([f"ILSn: {2**63 - 1}"])
    assert_stays_text(page)


def test_the_map_draws_marks_labels_and_trails_and_crosses_out_what_is_stale(calm_host, open_page):
    radar = calm_host.connect()
    sky = radar.domain("NZ")
    west = {"latitude": -20.0, "longitude": 179.0, "time": 0, "callsign": MARKUP}
    track = sky.create("TRACK.000001", west)
    sky.create("TRACK.000002", {"latitude": -21.0, "longitude": -179.0, "callsign": "ANZ2"})
    sky.create("TRACK.000003", {"latitude": float("nan"), "longitude": MARKUP})
    page = open_page(f"{Gateway(calm_host).url}#map/NZ")
    expect(page.locator("#track-count")).to_have_text("2 aircraft, 1 more without a position")
    marks = page.evaluate(INK, AIR)
    (left, top), (right, bottom) = min(marks), max(marks)
    assert right - left > 1000 and bottom - top > 500, "it fits them, across the date line"
    assert page.evaluate(INK, LABEL) and not page.evaluate(INK, TRAIL)

    page.locator("#sky").click(position={"x": right, "y": bottom})
    expect(page.locator("#track h2")).to_contain_text("TRACK.000002")
    track.update({"longitude": 179.1, "time": 10})
    assert abs(wait_until(lambda: page.evaluate(INK, TRAIL))[0][0] - left) < 5
    page.get_by_label("Find a callsign").fill("<img")
    expect(page.locator("#track")).to_contain_text(MARKUP)
    page.get_by_role("button", name="Fit").click()
    radar.close()
    expect(page.locator("#track-count")).to_contain_text("2 STALE")
    assert page.evaluate(INK, STALE) and not page.evaluate(INK, AIR)
    assert_stays_text(page)


def test_the_map_follows_real_traffic(calm_host, open_page):
    recording = needs.data_file("tracks/opensky_japan_korea.csv.gz")
    calm_host.command("feed", recording, "--domain", "RJJJ", "--speed", "40")
    page = open_page(f"{Gateway(calm_host).url}#map")
    expect(page.locator("#domain")).to_have_value("RJJJ")
    expect(page.locator("#track-count")).to_contain_text(re.compile(r"([7-9]|\d\d) aircraft"))
    wait_until(lambda: len(page.evaluate(INK, AIR)) > 500 and page.evaluate(INK, TRAIL))


def test_a_missing_host_is_named_and_the_objects_of_others_stay_live(site, open_page):
    alpha, beta = site.hosts("alpha", "beta")
    place = {"latitude": 50.0, "longitude": 8.5}
    alpha.connect().domain("FRA").create("TRACK.A", place)
    beta.connect().domain("FRA").create("TRACK.B", place | {"latitude": 51.0})
    gateway = Gateway(alpha)
    tree, chart = (open_page(f"{gateway.url}#{view}/FRA") for view in ("objects", "map"))
    expect(tree.locator("#object-count")).to_have_text("2 objects")
    expect(chart.locator("#track-count")).to_have_text("2 aircraft")
    beta.process.signal(signal.SIGSTOP)
    for page in tree, chart:
        expect(page.locator("#alarm")).to_contain_text(re.compile("MISSING.*beta.*INCOMPLETE"))
    expect(tree.locator(".row:visible .flag")).to_have_text(["1 STALE", "", "STALE"])
    expect(chart.locator("#track-count")).to_have_text("2 aircraft, 1 STALE")
    gateway.process.kill()
    expect(tree.locator("#alarm")).to_contain_text(re.compile("NOT IN SYNC.*MISSING.*beta"))
    expect(tree.locator("#object-count")).to_have_text("2 objects, 2 stale")
    expect(chart.locator("#track-count")).to_have_text("2 aircraft, 2 STALE")
