"""The monitor's rules on the console's map, in Chromium."""

import time

from tests.monitor.helpers import saved
from tests.monitor.test_live import HIGH, Sky
from tests.processes import wait_until
from tests.store.helpers import await_rows, iso, recorder, started
from tests.web.rig import MARKUP, Gateway, assert_stays_text, expect
from tests.web.test_console import INK, STALE

RED = (255, 107, 107)


def test_each_rule_is_a_layer_with_a_table_live_and_in_the_past(calm_host, open_page, tmp_path):
    rules = HIGH.replace("high", "critical").replace("altitude_ft FROM", f"'{MARKUP}' AS note FROM")
    rules = saved(tmp_path, "rules.sql", rules + "CREATE VIEW broken AS FROM nothing")
    recorder(calm_host, store := str(tmp_path / "store.db"), "ODS.FRA.>")
    monitor, sky = (
        started(calm_host, "monitor", "--domain", "FRA", "--rules", rules),
        Sky(calm_host),
    )
    page = open_page(f"{Gateway(calm_host, '--store', store).url}#map/FRA")
    row, table = (
        page.locator("#rules tr").filter(has=page.get_by_text("critical", exact=True)),
        page.locator("#alerts"),
    )
    sky.step(3, a=9500, b=1000)
    row.get_by_role("button").click()
    expect(table.locator("tbody td")).to_have_text(["a", "22:13:24", MARKUP, ""])
    expect(row).to_contain_text("ms")
    expect(page.locator("#rules tr").filter(has_text="weather")).to_contain_text("no file")
    page.get_by_role("button", name="Fit").click()
    wait_until(lambda: page.evaluate(INK, RED))
    row.get_by_role("checkbox").uncheck()
    wait_until(lambda: not page.evaluate(INK, RED))
    row.get_by_role("checkbox").check()
    table.locator("tbody tr").click()
    expect(page.locator("#track")).to_contain_text("TRACK.a")
    assert_stays_text(page)

    await_rows(store, "tag = 'ALERT.critical.a'")
    then = int(time.time()) + 1
    wait_until(lambda: time.time() > then)
    sky.step(3, a=8900, b=1000)
    expect(table).to_have_text("No alerts")
    sky.step(3, a=9500, b=1000)
    expect(table).to_contain_text(MARKUP)
    monitor.kill()
    expect(page.locator("#monitor-cycle")).to_have_text("STALE")
    expect(table).to_contain_text("STALE")
    wait_until(lambda: page.evaluate(INK, STALE) and not page.evaluate(INK, RED))

    wait_until(lambda: page.locator("#moment").input_value() > iso(then)[:19].replace("T", " "))
    page.locator("#moment").fill(iso(then)[:19])
    page.locator("#moment").press("Enter")
    expect(page.locator("#past")).to_contain_text(iso(then)[11:19])
    expect(table.locator("tbody td")).to_have_text(["a", "22:13:24", MARKUP, ""])
    page.get_by_role("button", name="broken").click()
    expect(table).to_contain_text("rules.sql:2: broken: there is no table")
