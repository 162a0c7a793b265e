"""The console's time slider, in Chromium."""

import re
from pathlib import Path

from tests.store.helpers import written
from tests.web.rig import MARKUP, Gateway, assert_stays_text, expect

NOON = 1772712000.0  # 2026-03-05
PLACE = {"latitude": 50.0, "longitude": 8.5}


def test_the_slider_shows_what_was_and_never_passes_for_live(site, calm_host, open_page):
    hole = ("hole", None, None, {"until": NOON + 400}, "nothing was recorded")
    details = (None, None, None, [1, int(NOON) * 10**6], "fdps")  # The last two: stamp and owner.
    store = written(
        str(Path(site.folder) / "store.db"),
        (NOON, ("created", "FRA", "FDS.A", {"CTD": MARKUP, "n": 2**63 - 1}, *details)),
        (
            NOON + 100,
            ("changed", "FRA", "FDS.A", {"CTD": "12:44"}),
            ("created", "FRA", "TRACK.a", PLACE),
        ),
        (NOON + 300, hole),
        (NOON + 600,),
    )
    calm_host.connect().domain("FRA").create("FDS.A", {"CTD": "now"})
    page = open_page(f"{Gateway(calm_host, '--store', store).url}#objects/FRA")
    row = page.locator(".row:visible").filter(has_text="CTD")
    expect(row).to_contain_text("now")
    expect(page.locator("#holes i")).to_have_count(1)

    page.locator("#slider").press("Home")
    expect(page.locator("#past")).to_have_text("NOT LIVE: as it was at 2026-03-05 12:00:00 UTC")
    expect(row).to_contain_text(re.compile("onerror.*9223372036854775807"))
    expect(page.locator("#standing")).to_have_text("◀ the past")
    row.click()
    expect(page.locator("#object .owner")).to_have_text("Owner: fdps")
    expect(page.locator("#object .written")).to_have_text(["2026-03-05 12:00:00"] * 2)
    assert_stays_text(page)

    page.locator("#moment").fill("2026-03-05 12:02:01")
    page.locator("#moment").press("Enter")
    expect(row).to_contain_text("12:44")
    page.get_by_role("link", name="Map").click()
    expect(page.locator("#track-count")).to_have_text("1 aircraft")
    page.locator("#speed").select_option("60")
    page.locator("#play").click()
    expect(page.locator("#alarm")).to_contain_text("NOT IN SYNC: nothing was recorded")
    expect(page.locator("#track-count")).to_contain_text("1 STALE")

    page.locator("#now").click()
    expect(page.locator("#track-count")).to_have_text("0 aircraft")
    expect(page.locator("#standing")).to_have_text("● live")
    expect(page.locator("#past")).to_be_hidden()
