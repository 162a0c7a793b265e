"""`odsbus derive` on the example's rules, with real daemons, crashes and both kinds of database."""

import contextlib
import json
import random
import runpy
import shutil
import signal
import sys
from collections import defaultdict
from pathlib import Path

import pytest

import odsbus
from tests.commands.helpers import run
from tests.processes import follow_until, read_until, wait_until
from tests.store.helpers import column, rows, started, stop

EXAMPLE = Path(__file__).parents[2] / "examples" / "gates"
life_of = runpy.run_path(str(EXAMPLE / "legacy.py"))["life_of"]


@pytest.fixture
def rules(site):
    folder = Path(site.folder) / "gates"
    (folder / "logs").mkdir(parents=True)
    shutil.copy(EXAMPLE / "legacy.py", folder)
    return Path(shutil.copy(EXAMPLE / "rules.py", folder))


def log(rules, node, *transactions):
    with (rules.parent / f"logs/node-{node}.jsonl").open("a") as file:
        file.writelines(json.dumps(one) + "\n" for one in transactions)


def sequential(lives):
    """What the rules should make of these, worked out without them."""
    objects, messages, gates = {}, [], defaultdict(list)
    for life in lives:
        name, of = life[0]["flight"], defaultdict(list)
        for step in life:
            of[step["type"]].append(step)
        sums = {
            kind: sum(one["passengers"] for one in of[kind]) for kind in ("checked_in", "boarded")
        }
        sums["bags"] = sum(one["bags"] for one in of["bags"])
        is_ready = of["closed"] and len(of["bags"]) == 2
        status = "CLOSED" if of["closed"] else "BOARDING" if sums["boarded"] else "ON TIME"
        line = {
            "to": life[0]["to"],
            "departs": life[0]["departs"],
            "status": "READY" if is_ready else status,
        }
        for step in of["gate"]:
            gates[step["gate"]] += []
        messages += [{"flight": name, "gate": step["gate"]} for step in of["gate"][1:]]
        if is_ready:
            messages.append({"flight": name, "passengers": sums["boarded"], "bags": sums["bags"]})
        if not of["departed"]:
            objects[f"FLIGHT.{name}"] = line | sums | {"gate": of["gate"][-1]["gate"]}
            gates[of["gate"][-1]["gate"]].append((line["departs"], name, line))
    for gate, flights in gates.items():
        (_, now, line), (_, then, _), *_ = (
            *sorted(flights),
            *[(0, None, {"to": None, "status": "FREE"})] * 2,
        )
        objects[f"GATE.{gate}"] = {
            "flight": now,
            "to": line["to"],
            "status": line["status"],
            "next": then,
        }
    return {tag: odsbus.ObjectState(one, False) for tag, one in objects.items()}, messages


def some_lives(count, rng):
    lives = [life_of(f"DL{number}", float(number), rng) for number in range(count)]
    return [life[: rng.choice([3, 8, -2, -1, None])] for life in lives]


def canonical(values):
    return sorted(json.dumps(one, sort_keys=True) for one in values)


def test_shuffled_doubled_and_missing_input_and_crashes_give_the_sequential_result(
    host, rules, store
):
    rng, bus = random.Random(4), host.connect("legacy")
    lives = some_lives(600, rng)
    history = {
        (one["flight"], one["seq"]): one for life in lives for one in life if one["type"] != "bags"
    }
    rules.write_text(
        rules.read_text().replace('for node in "abc"],', 'for node in "abc"], patience=0.3,')
    )

    def resend(request):
        flight, first, last = (request.value[key] for key in ("flight", "first", "last"))
        log(rules, "a", *(history[flight, number] for number in range(first, last + 1)))

    heard, watch = bus.subscribe("GATES.>", durable="heard"), bus.domain("ATL").watch(max_age=None)
    bus.subscribe("LEGACY.resend", callback=resend)
    lost = [key for key in history if (key[0], key[1] + 1) in history and rng.random() < 0.02]
    stream = [one for life in lives for one in life for _ in range(rng.choice([1, 1, 1, 2]))]
    stream = [
        one for one in stream if one["type"] == "bags" or (one["flight"], one["seq"]) not in lost
    ]
    rng.shuffle(stream)
    for turn in range(6):
        engine = started(host, "derive", rules, "--store", store)
        [before] = column(store, "SELECT last FROM derivation")
        with bus.transaction() as transaction:
            for one in stream[turn::6]:
                transaction.publish("BAGS.loaded", one) if one["type"] == "bags" else log(
                    rules, rng.choice("bc"), one
                )
        wait_until(
            lambda before=before: column(store, "SELECT last FROM derivation") > [before + 300]
        )
        engine.kill()
        if turn == 2:
            (rules.parent / "logs/node-b.jsonl").rename(rules.parent / "logs/node-b.jsonl.1")
    engine = started(host, "derive", rules, "--store", store)

    objects, messages = sequential(lives)
    wait_until(
        lambda: (
            not column(store, "SELECT id FROM inputs UNION ALL SELECT id FROM outbox")
            and bus.listeners()[0].backlog == 0
        ),
        60,
    )

    def is_right():
        with contextlib.suppress(odsbus.Timeout):
            while watch.get(0):
                pass
        return dict(watch.objects.items()) == objects

    wait_until(is_right)
    stop(engine)
    bus.publish("GATES.end", "end", certified=True)
    assert canonical(iter(lambda: heard.get(20).value, "end")) == canonical(messages)
    assert (len(lost) > 50, rows(store, "SELECT * FROM rejected")) == (True, [])


def test_an_output_without_a_listener_reaches_plain_subscribers_with_a_warning(host, rules):
    heard, life = host.connect().subscribe("GATES.>"), life_of("DL1", 0.0, random.Random(0))[:2]
    log(rules, "a", *life, life[1] | {"seq": 3, "gate": "Z9"})
    engine = started(host, "derive", rules)
    assert heard.get(20).value == {"flight": "DL1", "gate": "Z9"}
    wait_until(lambda: "no listener is registered for GATES.changed: such" in engine.stderr)


def test_an_output_that_was_sent_and_not_yet_noted_is_not_doubled(host, rules, file_store):
    bus, life = host.connect(), life_of("DL1", 0.0, random.Random(0))[:2]
    heard = bus.subscribe("GATES.>", durable="heard")
    log(rules, "a", *life, life[1] | {"seq": 3, "gate": "Z9"})
    die = "from odsbus.daemons.derive.output_publisher import OutputPublisher; import os"
    die += "; OutputPublisher.publish_objects = lambda _: os._exit(9)"
    script = f"{die}; import odsbus._cli; odsbus._cli.main()"
    assert host.python(script, "derive", rules, "--store", file_store).wait() == 9
    assert column(file_store, "SELECT subject FROM outbox") == ["GATES.changed"]
    stop(started(host, "derive", rules, "--store", file_store))
    bus.publish("GATES.end", "end", certified=True)
    assert list(iter(lambda: heard.get(20).value, "end")) == [{"flight": "DL1", "gate": "Z9"}]
    assert column(file_store, "SELECT subject FROM outbox") == []


def test_an_output_is_not_doubled_by_a_takeover_on_another_host(site, rules, file_store):
    one, two = site.hosts("one", "two", lease_s=60)
    bus, life = two.connect(), life_of("DL1", 0.0, random.Random(0))[:2]
    subscriptions = bus.subscribe("GATES.>", durable="heard"), bus.subscribe("GATES.>")
    log(rules, "a", *life, life[1] | {"seq": 3, "gate": "Z9"})
    die = "from odsbus.daemons.derive.output_publisher import OutputPublisher; import os"
    die += "; OutputPublisher.publish_objects = lambda _: os._exit(9)"
    script = f"{die}; import odsbus._cli; odsbus._cli.main()"
    assert one.python(script, "derive", rules, "--store", file_store).wait() == 9
    assert column(file_store, "SELECT subject FROM outbox") == ["GATES.changed"]
    for heard in subscriptions:
        assert heard.get(20).value == {"flight": "DL1", "gate": "Z9"}
    stop(started(two, "derive", rules, "--store", file_store))
    assert column(file_store, "SELECT subject FROM outbox") == []
    bus.publish("GATES.end", "end", certified=True)
    assert [heard.get(20).value for heard in subscriptions] == ["end", "end"]


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_standby_on_another_host_takes_over(site, rules, postgres, fault):
    store, (one, two) = postgres.new_store(), site.hosts("one", "two")
    first = started(one, "derive", rules, "--store", store)
    second = started(two, "derive", rules, "--store", store)
    assert ("active" in first.ready, "standby" in second.ready) == (True, True)
    life = [step for step in life_of("DL1", 0.0, random.Random(0)) if step["type"] != "bags"][:-1]
    watch = two.connect().domain("ATL").watch(max_age=None)

    def shows(steps):
        expected = sequential([steps])[0]
        follow_until(watch, lambda: dict(watch.objects.items()) == expected, 40)

    log(rules, "a", *life[:4])
    shows(life[:4])
    first.signal(fault)
    log(rules, "b", *life[2:-1])
    shows(life[:-1])
    if fault == signal.SIGSTOP:
        first.signal(signal.SIGCONT)
        second.kill()
    log(rules, "c", life[-1])
    shows(life)


def test_a_stalled_flight_and_its_gate_are_stale_until_the_input_comes(host, rules):
    life = life_of("DL1", 0.0, random.Random(0))
    rules.write_text(
        rules.read_text().replace('for node in "abc"],', 'for node in "abc"], patience=0.2,')
    )
    watch = host.connect().domain("ATL").watch(max_age=None)
    log(rules, "a", *life[:2], life[3], "not an object")
    with (rules.parent / "logs/node-b.jsonl").open("wb") as file:
        file.write(b"\xef\xbb\xbf\r\n\xff\xfe{\0}\0\n")
    engine = started(host, "derive", rules)
    follow_until(watch, lambda: [one.stale for one in watch.objects.values()] == [True, True])
    log(rules, "c", life[2])
    follow_until(watch, lambda: dict(watch.objects.items()) == sequential([life[:4]])[0])
    assert "Flight DL1 lacks 3 to 3 from control" in engine.stderr
    reasons = column(str(rules.with_suffix(".db")), "SELECT reason FROM rejected ORDER BY reason")
    assert reasons == ["it has no field 'flight'", "it holds zero bytes: the log must be UTF-8"]


def test_the_example_runs(host, rules):
    watch = host.connect().domain("ATL").watch("GATE.>", max_age=None)
    started(host, "derive", rules)
    assert host.spawn([sys.executable, rules.with_name("legacy.py")]).line() == "ready"
    assert read_until(watch, odsbus.Created, 60)[-1].attributes["flight"].startswith("DL")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("def move(", "def move(:", "rules.py:{line}: "),
        (
            'rules = Rules("gates"',
            'rules = Rules("ga tes"',
            "rules.py:{line}: ValueError: bad name",
        ),
        ("def move(", "async def move(", "must be a plain function"),
        ("    gate: str | None = None", "    gate: str | None", "each field needs a default"),
        ('subjects=["BAGS.>"]', 'subjects="BAGS.>"', "are lists"),
        ("@baggage.rule()", "@control.rule()", "the source baggage has no rule"),
    ],
)
def test_a_fault_in_the_rules_is_named_with_its_line(host, rules, old, new, cause):
    text = rules.read_text()
    rules.write_text(text.replace(old, new))
    done = run(host, "derive", rules, "--check")
    assert done.status == 1
    assert cause.format(line=text[: text.index(old)].count("\n") + 1) in done.stderr


def test_a_store_serves_one_set_of_rules(host, rules):
    stop(started(host, "derive", rules))
    rules.write_text(rules.read_text().replace('Rules("gates"', 'Rules("other"'))
    assert "belongs to the rules gates" in run(host, "derive", rules).stderr


def test_objects_are_stale_while_a_log_is_out_of_reach(host, rules):
    life, logs = life_of("DL1", 0.0, random.Random(0)), rules.with_name("logs")
    watch = host.connect().domain("ATL").watch("FLIGHT.>", max_age=None)
    log(rules, "a", *life[:2])
    script = "from odsbus.daemons.derive import pipeline; pipeline._BEHIND_S = 0.2"
    host.python(f"{script}; import odsbus._cli; odsbus._cli.main()", "derive", rules)
    read_until(watch, odsbus.Created)
    logs.rename(logs.with_name("away"))
    read_until(watch, odsbus.Stale)
    logs.with_name("away").rename(logs)
    read_until(watch, odsbus.Live)


def test_slow_rules_are_committed_on_the_way_and_keep_their_engine_active(host, rules, file_store):
    slow = "\nimport time\ncontrol.rule()(lambda *_: time.sleep(0.002))\n"
    rules.write_text(rules.read_text() + slow)
    log(rules, "a", *(life_of(f"DL{n}", 0.0, random.Random(0))[0] for n in range(1500)))
    script = "from odsbus.daemons.derive import service; service._WATCHDOG_S = 2"
    script += "; import odsbus._cli; odsbus._cli.main()"
    engine, counts = host.python(script, "derive", rules, "--store", file_store), set()
    assert "active" in engine.line()
    wait_until(
        lambda: (
            counts.update(column(file_store, "SELECT count(*) FROM instances")) or 1500 in counts
        )
    )
    assert counts - {0, 1500}
    assert "standby" not in engine.stderr
