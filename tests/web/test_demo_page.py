"""`odsbus demo --web`, and each of its switches."""

import re
from pathlib import Path

from tests.commands.helpers import ODSBUS
from tests.processes import wait_until
from tests.web.rig import expect
from tests.web.test_tower import first_active, press


def processes_using(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if f"TMPDIR={folder}\0".encode() in (process / "environ").read_bytes():
                found.append(process.name)
        except OSError:
            continue
    return found


def test_each_switch_breaks_something_visibly_and_it_recovers(site, open_page):
    demo = site.spawn([*ODSBUS, "demo", "--web"], {"TMPDIR": site.folder})
    ready, address = demo.line(60).split()
    assert ready == "ready"
    page = open_page(address)
    startup, taxi = (page.frame_locator(f"[name={name}]") for name in ("startup", "taxi"))

    def flip(title, is_on):
        switch = page.get_by_role("switch", name=re.compile(f"^. {title}"))
        switch.click()
        expect(switch).to_have_attribute("aria-checked", str(is_on).lower())

    def await_recovery():
        for position in startup, taxi:
            expect(position.locator("#standing")).to_have_text("● live")

    await_recovery()
    flights = set(startup.locator(".strip .who b").all_text_contents())
    flip("Flight data", True)
    expect(page.locator("#journal")).to_contain_text("fdps-standby is now active")
    await_recovery()
    assert flights <= set(startup.locator(".strip .who b").all_text_contents())
    flip("Its standby", True)
    expect(startup.locator("#active")).to_contain_text("STALE")
    for title in "Flight data", "Its standby":
        flip(title, False)
    await_recovery()
    for title, place, words in [
        ("Weather", "#field", "STALE Wind"),
        ("Tower", "#alarm", "NOT IN SYNC"),
        ("Server", "#alarm", "MISSING"),
        ("All of", "#field", "STALE Wind"),
    ]:
        flip(title, True)
        expect(startup.locator(place)).to_contain_text(words)
        flip(title, False)
        await_recovery()

    flip("One in five", True)
    health = f"{address.removesuffix('pages/')}console/health"

    def worst_loss():
        hosts = page.request.get(health).json().get("hosts", [])
        return max((host["loss_percent"] or 0 for host in hosts), default=0)

    wait_until(lambda: worst_loss() > 5)
    flip("One in five", False)
    flip("Freezing fog", True)
    expect(page.locator("#journal")).to_contain_text("ILS to CAT III")
    expect(startup.locator("#field")).to_contain_text("STALE Wind: iced")
    flip("Taxi display off", True)
    press(startup.locator(f"[data-tag='{first_active(startup)}']"), ".clear")
    expect(startup.locator("#active")).to_contain_text("HANDOVER FAILED")
    expect(page.locator("#journal")).to_contain_text("stays with startup: taxi did not confirm")

    assert len(processes_using(site.folder)) == 11
    demo.kill()
    wait_until(lambda: not processes_using(site.folder))
