"""A value that a page reads as live is less than a lease old, whatever fails."""

import signal
import time

import pytest

from tests.processes import wait_until
from tests.web.rig import Gateway, Page

LEASE_S = 2
OWNER = """
import time, odsbus
bus = odsbus.connect()
flight = bus.domain("FRA").create("F", {"n": 1})
bus.flush()
print("ready")
for n in range(3000):
    flight.set("n", n)
    time.sleep(0.2)
"""
# Each time is taken before its reading, so a slow machine cannot make it too late.
SAMPLE = """() => {
    window.last = {};
    setInterval(() => {
        const time = Date.now() / 1000;
        if (!watch.objects.get("F").stale) last.live = time;
        if (watch.synced) last.synced = time;
    }, 10);
}"""
# Browsers run the timers of a hidden page as seldom as once a minute.
NO_TIMERS = "void (window.setInterval = () => 0)"
SLOW_NETWORK = """(delayMs) => {
    window.WebSocket = class extends WebSocket {
        #take = null;
        constructor(url) {
            super(url);
            this.addEventListener("message", (one) => setTimeout(() => this.#take?.(one), delayMs));
        }
        set onmessage(take) {
            this.#take = take;
        }
    };
}"""
# Once a report has said that the host `far` is late, the page blocks and only reads `missing`.
BLOCK_WHEN_LATE = """(limitMs) => {
    const block = () => {
        const end = Date.now() + limitMs;
        while (!watch.missing.length && Date.now() < end);
        window.whileBlocked ??= watch.missing.length ? watch.missing : undefined;
    };
    window.WebSocket = class extends WebSocket {
        set onmessage(take) {
            super.onmessage = take && ((message) => {
                take(message);
                if (window.isArmed && message.data.includes('"host": "far"')) block();
            });
        }
    };
}"""
IS_FRESH = "watch.synced && watch.objects.get('F')?.stale === false"
READING = "[watch.objects.get('F').stale, watch.synced]"


def watching(page):
    page.watch()
    wait_until(lambda: page.run(IS_FRESH))
    return page


@pytest.fixture
def page(site, connect):
    host = site.daemon("a", discovery_s=0, lease_s=LEASE_S).start()
    host.connect().domain("FRA").create("F", {"n": 1})
    return watching(connect(Gateway(host)))


def test_a_stopped_gateway_takes_one_lease_in_a_page_whose_timers_do_not_run(site, open_page):
    host = site.daemon("a", discovery_s=0, lease_s=LEASE_S).start()
    host.connect().domain("FRA").create("F", {"n": 1})
    gateway = Gateway(host)
    tab = open_page(f"{gateway.url}odsbus.d.ts")
    tab.evaluate(NO_TIMERS)
    page = watching(Page(tab))
    gateway.process.signal(signal.SIGSTOP)
    time.sleep(LEASE_S)  # The bound itself: waiting longer must not help.
    assert page.run(READING) == [True, False]


def test_a_stopped_daemon_takes_one_lease_across_a_slow_network(site, open_page):
    lease_s = 2 * LEASE_S
    host = site.daemon("a", discovery_s=0, lease_s=lease_s).start()
    host.connect().domain("FRA").create("F", {"n": 1})
    tab = open_page(f"{Gateway(host).url}odsbus.d.ts")
    tab.evaluate(SLOW_NETWORK, lease_s * 1000 / 4)
    page = watching(Page(tab))
    page.run(SAMPLE)
    wait_until(lambda: page.run("last.live && last.synced"))
    host.process.signal(signal.SIGSTOP)
    failed_at = time.time()
    wait_until(lambda: page.run(READING) == [True, False])
    assert max(page.run("last").values()) - failed_at < lease_s


@pytest.mark.parametrize("first", ["owner", "its host", "the gateway's daemon"])
def test_two_failures_in_a_row_take_one_lease(site, connect, first):
    near, far = site.hosts("near", "far", lease_s=LEASE_S)
    owner = far.python(OWNER)
    assert owner.line() == "ready"
    gateway = Gateway(near)
    page = watching(connect(gateway))
    page.run(SAMPLE)
    wait_until(lambda: page.run("last.live && last.synced"))
    page.run("events.length = 0")

    victims = {"owner": owner, "its host": far.process, "the gateway's daemon": near.process}
    victims[first].signal(signal.SIGSTOP)
    failed_at = time.time()
    time.sleep(LEASE_S * 0.6)  # The second failure comes before the first one has been noticed.
    gateway.process.signal(signal.SIGSTOP)
    page.events_until("stale")
    wait_until(lambda: not page.run("watch.synced"))
    last = page.run("last")
    assert last["live"] - failed_at < LEASE_S
    if first != "owner":  # A silent owner does not make a watch incomplete.
        assert last["synced"] - failed_at < LEASE_S

    for process in victims[first], gateway.process:
        process.signal(signal.SIGCONT)
    page.events_until("live")
    wait_until(lambda: page.run(IS_FRESH))


@pytest.mark.parametrize("step_ms", [0, -3_600_000])
def test_a_blocked_page_reads_stale_by_its_clock_even_if_that_is_set_back(page, step_ms):
    reading = page.run(f"""() => {{
        const wall = Date.now;
        Date.now = () => wall() + {step_ms};
        events.length = 0;
        for (const end = performance.now() + {LEASE_S * 1000}; performance.now() < end; );
        return [{READING}, events.length];
    }}""")
    assert reading == [[True, False], 0]
    assert [one["kind"] for one in page.events_until("live")] == ["gap", "stale", "live"]
    wait_until(lambda: page.run(IS_FRESH))


def test_the_time_asleep_counts_and_setting_the_clock_back_does_not_undo_it(page):
    # A page sees a suspend as this: the wall clock has gone on, and performance.now() has not.
    readings = page.run(f"""() => {{
        const wall = Date.now;
        events.length = 0;
        Date.now = () => wall() + {LEASE_S * 1000};
        const awake = {READING};
        Date.now = wall;
        return [awake, {READING}];
    }}""")
    assert readings == [[True, False], [True, False]]
    assert [one["kind"] for one in page.events_until("live")] == ["gap", "stale", "live"]
    wait_until(lambda: page.run(IS_FRESH))


def test_an_entry_that_was_replaced_turns_stale(site, connect):
    host = site.daemon("a", discovery_s=0, lease_s=LEASE_S).start()
    flight = host.connect().domain("FRA").create("F", {"n": 1})
    page = watching(connect(Gateway(host)))
    page.run("void (window.kept = watch.objects.get('F'))")
    flight.set("n", 2)
    wait_until(lambda: page.objects["F"]["attributes"] == {"n": 2})
    time.sleep(LEASE_S)  # The bound itself.
    assert page.run("[kept.attributes, kept.stale]") == [{"n": 1}, True]
    wait_until(lambda: page.run(IS_FRESH))


def test_a_page_that_needs_more_than_a_lease_for_unchanging_objects_gets_in_sync(site, connect):
    host = site.daemon("a", discovery_s=0, lease_s=LEASE_S).start()
    owner = host.connect()
    for number in range(250):
        owner.domain("FRA").create(f"F.{number}")
    owner.flush()
    page = connect(Gateway(host))
    slow = "(one) => { take(one); for (const end = Date.now() + 20; Date.now() < end; ); }"
    page.watch(callback=slow)
    live = "[...watch.objects.values()].filter((one) => !one.stale).length"
    wait_until(lambda: page.run(f"[watch.synced, {live}]") == [True, 250])


def test_a_watch_that_may_lag_gets_every_change_but_reads_stale_while_it_lags(site, connect):
    host = site.daemon("a", discovery_s=0, lease_s=2 * LEASE_S).start()
    owner = host.connect()
    flight = owner.domain("FRA").create("F", {"n": 0})
    page = connect(Gateway(host))
    slow = """(one) => {
        if (one.kind !== "changed") return take(one);
        const time = Date.now() / 1000;
        changes.push([one.attributes.n, time, watch.objects.get("F").stale]);
        while (Date.now() / 1000 < time + 0.02);
    }"""
    page.run("void (window.changes = [])")
    page.watch(callback=slow, options="{maxAge: 600}")
    for number in range(1, 401):
        flight.set("n", number)
    owner.flush()
    written_at = time.time()
    page.events_until("live")
    wait_until(lambda: page.run(IS_FRESH))
    changes = page.run("changes")
    assert [number for number, _, _ in changes] == list(range(1, 401))
    late = {stale for _, at, stale in changes[:-1] if at - written_at >= 2 * LEASE_S}
    assert late == {True}


@pytest.mark.parametrize("victim", ["owner", "host"])
def test_one_failure_and_its_end_leave_the_objects_of_others_live(site, connect, victim):
    near, far = site.hosts("near", "far", lease_s=6)
    near.connect().domain("FRA").create("OTHER", {"n": 1})
    owner = far.python(OWNER)
    assert owner.line() == "ready"
    page = connect(Gateway(near))
    page.run("""() => {
        window.doubts = 0;
        window.look = () => (doubts += watch.objects.get("OTHER")?.stale ?? 0);
    }""")
    page.watch(callback="(event) => (take(event), look())")
    wait_until(lambda: page.run(IS_FRESH))
    page.run("events.length = doubts = 0; setInterval(look, 10)")

    process = owner if victim == "owner" else far.process
    process.signal(signal.SIGSTOP)
    standing = [True, []] if process is owner else [False, ["far"]]
    wait_until(lambda: page.run(f"[...{READING}, watch.missing]") == [True, *standing])
    if victim == "host":  # The watch then gets a gap when the host returns.
        wait_until(lambda: not near.sees(far))
    process.signal(signal.SIGCONT)
    wait_until(lambda: page.run(f"{IS_FRESH} && !watch.missing.length"))
    assert set(page.run("events.flatMap(({tag}) => tag ?? [])")) == {"F"}
    assert page.run("doubts") == 0


def test_synced_is_false_only_while_a_host_with_objects_in_the_domain_is_missing(site, connect):
    near, server, display = site.hosts("near", "server", "display", lease_s=LEASE_S)
    near.connect().domain("FRA").create("F")
    server.connect().domain("FRA").create("ALERT")
    display.connect().domain("MUC").create("F")
    page = connect(Gateway(near))
    page.run("""() => {
        window.told = [];
        const note = ({ kind, missing }) => kind === "synced" && (told = [watch.synced, missing]);
        window.watch = bus.domain("FRA").watch("F", note);
    }""")

    def await_standing(*standing):
        wait_until(lambda: page.run("[told, [watch.synced, watch.missing]]") == [[*standing]] * 2)

    await_standing(True, [])
    display.process.signal(signal.SIGSTOP)
    await_standing(True, ["display"])
    server.process.signal(signal.SIGSTOP)
    await_standing(False, ["display", "server"])
    wait_until(lambda: page.objects["F"]["stale"] is False)
    server.process.signal(signal.SIGCONT)
    await_standing(True, ["display"])


@pytest.mark.slow
def test_a_blocked_page_reads_a_late_host_as_missing_by_its_clock(site, open_page):
    near, far = site.hosts("near", "far", lease_s=LEASE_S)
    far.connect().domain("FRA").create("F")
    tab = open_page(f"{Gateway(near).url}odsbus.d.ts")
    tab.evaluate(BLOCK_WHEN_LATE, LEASE_S * 1000)
    page = watching(Page(tab))
    wait_until(lambda: page.run("!watch.missing.length && (window.isArmed = true)"))
    far.process.signal(signal.SIGSTOP)
    assert wait_until(lambda: page.run("window.whileBlocked")) == ["far"]
    far.process.signal(signal.SIGCONT)
