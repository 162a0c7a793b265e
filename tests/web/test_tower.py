"""The tower example: its programs, and its positions in Chromium."""

import re
import sys
from datetime import timedelta
from pathlib import Path

import pytest

from tests.processes import PATIENCE_S, follow_until, wait_until
from tests.web.rig import MARKUP, TOKEN, Gateway, assert_stays_text, expect

TOWER = Path(__file__).parents[2] / "examples/tower"


class Tower:
    """The backends on one host, and the positions on another."""

    def __init__(self, site, open_page, lease_s=20):
        self.server, self.displays = site.hosts("server", "tower", lease_s=lease_s)
        self.programs = {}
        self.start("workflow", "field", "fdps")
        self.gateway = Gateway(self.displays, "--config", TOWER / "odsbus.toml")
        self.bus = self.server.connect()
        self.watch = self.bus.domain("FRA").watch(max_age=None)
        self._open_page = open_page

    def start(self, *names):
        for name in names:
            self.programs[name] = self.server.spawn([sys.executable, TOWER / f"{name}.py"])
        assert {self.programs[name].line() for name in names} == {"ready"}

    def open(self, position):
        page = self._open_page(f"{self.gateway.url}pages/?position={position}")
        expect(page.locator("#standing")).to_have_text("● live")
        return page

    def attributes(self, tag, condition=bool):
        objects = self.watch.objects
        follow_until(self.watch, lambda: tag in objects and condition(objects[tag].attributes))
        return objects[tag].attributes

    def owner_of(self, tag):
        return (state := self.watch.objects.get(tag)) and state.owner


@pytest.fixture
def tower(site, open_page):
    return Tower(site, open_page)


def first_active(page):
    return page.locator("#active .strip").first.get_attribute("data-tag")


def strip(page, bay, tag):
    return page.locator(f"#{bay} [data-tag='{tag}']")


def press(shown, button):
    """Again if the flight had just changed, as it may whenever the minute turns."""

    def is_taken():
        shown.locator(button).click()
        expect(shown.filter(has_text="Asked…")).to_have_count(0)
        return not shown.filter(has_text="has just changed").count()

    wait_until(is_taken)


def test_a_flight_is_handed_from_page_to_page_and_takes_off(tower):
    startup, taxi, runway = map(tower.open, ("startup", "taxi", "runway"))
    tag = first_active(startup)
    expect(strip(taxi, "upcoming", tag)).to_be_visible()
    for giver, taker in (startup, taxi), (taxi, runway):
        press(strip(giver, "active", tag), ".clear")
        expect(strip(giver, "outgoing", tag)).to_contain_text("handed over")
        expect(strip(taker, "active", tag).locator(".clear")).to_be_enabled()
    press(strip(runway, "active", tag), "button:text('Take off')")
    expect(strip(runway, "outgoing", tag)).to_contain_text("handed over")
    expect(startup.locator("#field .occupied")).to_contain_text(tag.removeprefix("FDS."))
    expect(startup.locator(f"[data-tag='{tag}']")).to_have_count(0)


def test_a_handover_that_is_not_confirmed_is_shown_and_can_be_tried_again(tower):
    startup = tower.open("startup")
    tag = first_active(startup)
    press(strip(startup, "active", tag), ".clear")
    expect(strip(startup, "active", tag)).to_contain_text("HANDOVER FAILED: taxi did not confirm")
    taxi = tower.open("taxi")
    expect(strip(taxi, "upcoming", tag)).to_contain_text("HANDOVER FAILED")

    # If the processor dies in the middle of one, the next processor ends it.
    taxi.close()
    press(strip(startup, "active", tag), ".clear")
    tower.programs["fdps"].kill()
    expect(startup.locator(f"[data-tag='{tag}']")).to_contain_text("STALE")
    tower.start("fdps")
    expect(strip(startup, "active", tag).locator(".clear")).to_be_enabled()
    expect(strip(startup, "active", tag)).to_contain_text("HANDOVER FAILED")

    taxi = tower.open("taxi")
    press(strip(startup, "active", tag), ".clear")
    expect(strip(startup, "outgoing", tag)).to_contain_text("handed over")
    expect(strip(taxi, "active", tag)).not_to_contain_text("FAILED")


def test_deicing_moves_the_ctd_everywhere_also_if_the_workflow_was_away(tower):
    startup, taxi = tower.open("startup"), tower.open("taxi")
    tag = first_active(startup)
    before = tower.attributes(tag)["CTD"]
    tower.programs["workflow"].kill()
    press(strip(startup, "active", tag), "button:text('De-ice')")
    expect(strip(taxi, "upcoming", tag)).to_contain_text("de-icing requested")
    tower.start("workflow")
    flight = tower.attributes(tag, lambda one: one["CTD"] >= before + timedelta(minutes=8))
    assert flight["deicing"] in (12, 20)

    def is_shown_everywhere():
        with tower.bus.domain("FRA").watch(tag) as watch:  # Anew: the minute may have turned.
            time = f"{watch.get(PATIENCE_S).attributes['CTD']:%H:%M}"
        places = [strip(startup, "active", tag), strip(taxi, "upcoming", tag)]
        return {one.locator("[data-show=CTD]").text_content() for one in places} == {time}

    wait_until(is_shown_everywhere)
    expect(strip(taxi, "upcoming", tag)).to_contain_text(f"de-icing, {flight['deicing']} min")

    tower.bus.invoke("TOWER.weather", "set_fog", True)
    expect(taxi.locator("#field")).to_contain_text("CAT III")
    expect(startup.locator("#active .strip").filter(has_not_text="de-icing, ")).to_have_count(0)


@pytest.mark.parametrize("victim", ["displays", "server"])
def test_a_killed_daemon_is_unmistakable_and_all_recovers(site, open_page, victim):
    tower = Tower(site, open_page, lease_s=3)
    startup, taxi = tower.open("startup"), tower.open("taxi")
    tag = first_active(startup)
    getattr(tower, victim).kill()
    for page in startup, taxi:
        expect(page.locator("#alarm")).to_contain_text(re.compile("NOT IN SYNC|STALE DATA|MISSING"))
        expect(page.locator(".strip, #field li").filter(has_not_text="STALE")).to_have_count(0)
        expect(page.locator("#active button:enabled")).to_have_count(0)
    callsign = strip(startup, "active", tag).locator("[data-show=callsign]")
    expect(callsign).to_have_css("text-decoration-line", "line-through")
    getattr(tower, victim).start()
    for page in startup, taxi:
        expect(page.locator("#alarm")).to_be_hidden()
        expect(page.locator("body")).not_to_contain_text("STALE")
    press(strip(startup, "active", tag), ".clear")
    expect(strip(taxi, "active", tag).locator(".clear")).to_be_enabled()


def test_work_goes_on_while_a_host_is_missing_and_the_board_says_it_is_incomplete(site, open_page):
    tower = Tower(site, open_page, lease_s=5)
    other = site.daemon("other", lease_s=5).start()
    other.connect().domain("FRA").create("ILS.07L", {"category": "CAT I"})
    startup, taxi = tower.open("startup"), tower.open("taxi")
    expect(startup.locator("#field")).to_contain_text("07L")
    tower.attributes("ILS.07L")
    other.kill()
    expect(startup.locator("#alarm")).to_contain_text(re.compile("MISSING.*other.*INCOMPLETE"))
    expect(startup.locator("#field li").filter(has_text="STALE")).to_contain_text("07L")
    follow_until(tower.watch, lambda: tower.watch.missing == ["other"])

    tag = first_active(startup)
    tower.programs["fdps"].kill()
    expect(strip(startup, "active", tag)).to_contain_text("STALE")
    tower.start("fdps")  # It must not wait for the missing host.
    press(strip(startup, "active", tag), ".clear")
    expect(strip(taxi, "active", tag).locator(".clear")).to_be_enabled()
    expect(taxi.locator("#alarm")).to_contain_text("INCOMPLETE")


def test_markup_stays_text_and_a_refusal_is_shown(tower):
    page = tower.open("taxi")
    names = ["callsign", "type", "stand", "SID", "CTD", "slot", "phase", "problem"]
    odd = dict.fromkeys(names, MARKUP) | {"controller": "taxi", "handover": "failed"}
    tower.bus.domain("FRA").create(f"FDS.{TOKEN}", odd)
    tower.bus.domain("FRA").create(f"FDS.RWY.{TOKEN}", {"occupied_by": MARKUP})
    tower.bus.domain("FRA").create(f"ILS.{TOKEN}", stale=MARKUP)
    tower.bus.domain("FRA").create("FDS.bare")
    follow_until(tower.watch, lambda: tower.owner_of(f"FDS.{TOKEN}") == "fdps")
    shown = page.locator("#active .strip").filter(has_text=MARKUP)
    expect(shown.locator("[data-show=callsign]")).to_have_text(MARKUP)
    expect(shown).to_contain_text(f"HANDOVER FAILED: {MARKUP}")
    expect(page.locator("#field")).to_contain_text(f"RWY {TOKEN}{MARKUP}")
    expect(page.locator("#field")).to_contain_text(f"STALE ILS {TOKEN}: {MARKUP}")
    press(shown, ".clear")
    expect(shown).to_contain_text(re.compile(r"NOT DONE: .* at `\$\.\w+`"))  # It is no Flight.
    assert_stays_text(page)


def test_a_position_that_cannot_draw_says_so(tower):
    page, fra = tower.open("taxi"), tower.bus.domain("FRA")
    fra.create("FDS.LARGE", {"CTD": 2**62})
    odd = fra.create("ILS.ODD", {"category": {"toString": 1}})
    expect(page.locator("#alarm")).to_contain_text("DISPLAY FAULT")
    expect(page.locator("#active")).to_be_hidden()
    odd.delete()
    expect(page.locator("#standing")).to_have_text("● live")
