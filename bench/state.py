"""Initial state: after a restart, for many hosts at once, and at size."""

from pathlib import Path
from time import monotonic
from typing import Any

from bench import rig
from tests.namespaces import plug_in
from tests.processes import Daemon, Process, wait_until

_PATIENCE_S = 120


def _display(host: Daemon, count: int) -> Process:
    display = rig.program(host, "display", count)
    assert display.line() == "connected"
    return display


def _peak_mb(host: Daemon) -> float:
    status = Path(f"/proc/{host.process.popen.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def recovery(repeats: int) -> None:
    """The display's daemon is killed, and all 10,000 objects change while it is away."""
    with rig.hosts(2) as (near, far):
        rig.start([near, far])
        owner = rig.program(near, "owner", 10_000, 8)
        owner.line(_PATIENCE_S)
        display = _display(far, 10_000)
        display.tell("0")
        display.line()
        since_launch, since_ready = [], []
        for number in range(1, repeats + 1):
            display.tell(str(number))
            far.kill()
            owner.tell(str(number))
            owner.line()
            launched_at = monotonic()
            far.start()
            ready_at = monotonic()
            right_at = float(display.line())
            since_launch.append(right_at - launched_at)
            since_ready.append(max(0.0, right_at - ready_at))
    rig.report("display right again, after the ready line", since_ready, "s")
    rig.report("display right again, after the daemon's launch", since_launch, "s")


def _join(joiners: int) -> tuple[float, float]:
    """Seconds from plugging the hosts in until the last has the state, and the owner's MB sent."""
    count = 5000
    with rig.hosts(1 + joiners, offload=False) as (source, *others):
        for host in others:
            host.node.unplug()
        rig.start([source, *others])
        rig.program(source, "owner", count, 900).line(_PATIENCE_S)
        displays = [_display(host, count) for host in others]
        # Until the creations have left the repair window, a joiner would be sent those too.
        wait_until(lambda: source.status()["repair_window_bytes"] == 0)
        for display in displays:
            display.tell("0")
        _, before = source.node.traffic("tx")
        plugged_at = monotonic()
        plug_in([host.node for host in others])
        last_at = max(float(display.line()) for display in displays)
        return last_at - plugged_at, (source.node.traffic("tx")[1] - before) / 1e6


def joining(repeats: int) -> None:
    rounds = [(_join(1), _join(20)) for _ in range(repeats)]
    for index, label in enumerate(("1 host", "20 hosts")):
        rig.report(f"5 MB to {label}", [one[index][0] for one in rounds], "s")
        rig.report(f"sent for {label}", [one[index][1] for one in rounds], "MB")
    rig.report("bytes for 20 / bytes for 1", [many[1] / one[1] for one, many in rounds], "times")


def _grow(count: int) -> dict[str, Any]:
    with rig.hosts(2) as (near, far):
        rig.start([near, far])
        empty_mb = _peak_mb(near)
        create_s = float(rig.program(near, "owner", count, 8).line(_PATIENCE_S))
        display = _display(far, count)
        asked_at = monotonic()
        display.tell("0")
        sync_s = float(display.line(_PATIENCE_S)) - asked_at
        return {
            "create, s": create_s,
            "initial state, s": sync_s,
            "owner's daemon, peak MB": _peak_mb(near),
            "display's daemon, peak MB": _peak_mb(far),
            "both daemons, MB above empty": _peak_mb(near) + _peak_mb(far) - 2 * empty_mb,
        }


def scale(repeats: int) -> None:
    rounds = [(_grow(10_000), _grow(100_000)) for _ in range(repeats)]
    for name in rounds[0][0]:
        small = rig.report(f"10,000 objects: {name}", [one[name] for one, _ in rounds], "")
        large = rig.report(f"100,000 objects: {name}", [one[name] for _, one in rounds], "")
        print(f"  {'':<52} {large / small:>12.1f} times")
