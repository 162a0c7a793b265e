"""How smoothly the console's map moves, in headless Chromium, with 2,000 aircraft and with one."""

import statistics
import sys
import tempfile
from contextlib import closing
from time import sleep

from bench import rig
from tests.browsers import chromium
from tests.processes import Site
from tests.web.rig import Gateway, expect

AIRCRAFT = 2000
TRAILS_GROW_S = 60
# Moves the map at every frame for ten seconds, and returns the time between frames.
_PAN = """async () => {
    const [sky, times] = [document.getElementById("sky"), []];
    while (!times.length || times.at(-1) - times[0] < 10000) {
        const key = times.length % 4 < 2 ? "ArrowLeft" : "ArrowRight";
        sky.dispatchEvent(new KeyboardEvent("keydown", { key }));
        times.push(await new Promise(requestAnimationFrame));
    }
    return times.slice(1).map((time, n) => time - times[n]);
}"""


def _frames_ms(count: int, repeats: int) -> list[list[float]]:
    with tempfile.TemporaryDirectory() as folder, closing(Site(folder)) as site, chromium() as web:
        host = site.daemon("host").start()
        assert host.spawn(
            [sys.executable, "-m", "odsbus.daemons.demo.simulated_tracks", count]
        ).line()
        page = web.new_page(viewport={"width": 1920, "height": 1080})
        page.goto(f"{Gateway(host).url}#map/FRA")
        sleep(TRAILS_GROW_S if count > 1 else 2)
        runs = [page.evaluate(_PAN) for _ in range(repeats)]
        expect(page.locator("#track-count")).to_have_text(f"{count:,} aircraft")
        return runs


def run(repeats: int) -> None:
    rates = []
    for count in (1, AIRCRAFT):
        runs = _frames_ms(count, repeats)
        per_s = [1000 / statistics.mean(frames) for frames in runs]
        rates.append(rig.report(f"{count:,} aircraft, while the map moves", per_s, "frames/s", 0))
        worst = [statistics.quantiles(frames, n=100)[-1] for frames in runs]
        rig.report("  time between frames, p99", worst, "ms", 0)
    print(f"  ratio {rates[1] / rates[0]:.2f}")
