"""Whether a job's cost grows with its size alone, and not with what else the daemon does."""

from bench import rig
from tests.processes import wait_until

_PATIENCE_S = 300
_PACED_MESSAGES = 3000


def _seconds(*arguments: object) -> float:
    with rig.hosts(2) as (near, far):
        rig.start([near, far])
        return float(rig.program(near, "growth", *arguments).line(_PATIENCE_S))


def _compare(repeats: int, unit: str, jobs: dict[str, tuple[object, ...]]) -> None:
    scale = 1e6 if unit == "µs" else 1
    rounds = [[_seconds(*job) * scale for job in jobs.values()] for _ in range(repeats)]
    for index, label in enumerate(jobs):
        rig.report(label, [one[index] for one in rounds], unit)
    rig.report("the second / the first", [second / first for first, second in rounds], "times")


def listeners(repeats: int) -> None:
    jobs = {f"registering {count:,} listeners": ("listeners", count) for count in (100, 1000)}
    _compare(repeats, "s", jobs)


def watches(repeats: int) -> None:
    job = ("watches", 10_000)
    _compare(repeats, "s", {"10,000 watches, unnamed": job, "and named": (*job, "display")})


def large_attribute(repeats: int) -> None:
    jobs = {f"a small set() beside {mb} MB": ("small-sets", int(mb * 1e6)) for mb in (1.5, 15)}
    _compare(repeats, "µs", jobs)


def _plain_delays(beside_certified: bool) -> list[float]:
    with rig.hosts(2) as (near, far):
        rig.start([near, far])
        receiver = rig.program(far, "paced", "receive", _PACED_MESSAGES)
        assert receiver.line() == "ready"
        if beside_certified:
            assert rig.program(far, "certified", "listen", _PATIENCE_S, 1).line() == "ready"
            rig.program(near, "certified", "publish", _PATIENCE_S, 100)
            wait_until(lambda: near.status()["counters"]["packets_sent"] > 100)
        rig.program(near, "paced", "send", _PACED_MESSAGES)
        delays: list[float] = receiver.json(_PATIENCE_S)
        return delays


def beside_certified(repeats: int) -> None:
    rounds = [(_plain_delays(False), _plain_delays(True)) for _ in range(repeats)]
    for percent in (50, 90, 99):
        at = _PACED_MESSAGES * percent // 100
        rig.report(f"plain p{percent} alone", [alone[at] * 1e6 for alone, _ in rounds], "µs", 0)
        rig.report("beside certified traffic", [busy[at] * 1e6 for _, busy in rounds], "µs", 0)
        rig.report("beside / alone", [busy[at] / alone[at] for alone, busy in rounds], "times")
