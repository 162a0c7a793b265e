"""What a seed decides: the hosts, where each program runs, and the schedule of faults."""

from dataclasses import dataclass
from random import Random

LEASE_S = 3.0  # The daemon's default.
NETWORK_FAULTS = ("partition", "one-way partition", "unplug", "loss", "slow link")
PROCESS_FAULTS = tuple(
    f"{action} {victim}"
    for action in ("kill", "terminate", "stop")
    for victim in ("daemon", "program")
)
# Stopping a program is listed twice, because each role fails in its own way when it wakes.
KINDS = (*NETWORK_FAULTS, *PROCESS_FAULTS, "stop program", "machine death")
_VICTIM_WEIGHTS = {"member": 2, "owner": 3}


@dataclass(frozen=True)
class Fault:
    at: float  # Seconds after the first programs are ready.
    seconds: float
    kind: str
    hosts: tuple[str, ...]  # One side of a partition. Other faults use the first.
    program: str


@dataclass(frozen=True)
class Plan:
    seed: int
    hosts: list[str]
    programs: dict[str, tuple[str, str]]  # By name: the role and the first host.
    loss_percent: int  # On every host, for as long as there are faults.
    faults: list[Fault]
    slow_link_kbit: int
    slow_link_queue_ms: int


def make_plan(seed, seconds):
    rng = Random(seed)
    hosts = [f"host{number}" for number in range(1, rng.choice([2, 3, 3, 4, 5]) + 1)]
    members = rng.sample(hosts, min(len(hosts), rng.choice([2, 3])))
    programs = {f"member{n}": ("member", host) for n, host in enumerate(members, 1)}
    for role in ("owner", "publisher"):
        programs |= {f"{role}{n}": (role, host) for n, host in enumerate(rng.sample(hosts, 2), 1)}
    spread = rng.sample(hosts, len(hosts))
    for index, role in enumerate(("polling", "callback", "async", "caller", "listener")):
        programs[role] = (role, spread[index % len(hosts)])
    loss_percent = rng.choice([0, 0, 1, 3])
    faults = _schedule(rng, seconds, hosts, programs)
    # On the slowest link with a short queue, a host falls silent. On the others it is only late.
    slow_link = rng.choice([(4000, 200), (4000, 2000), (10_000, 1000), (10_000, 50)])
    return Plan(seed, hosts, programs, loss_percent, faults, *slow_link)


def _schedule(rng, seconds, hosts, programs):
    """Bursts of up to four faults that begin within a lease, with a pause after each burst."""
    faults, kinds, burst_at = [], [], 1.0
    weights = [_VICTIM_WEIGHTS.get(role, 1) for role, _ in programs.values()]
    while burst_at < seconds - LEASE_S:
        offsets = [0, *(rng.uniform(0, LEASE_S) for _ in range(rng.choice([0, 1, 2, 2, 3])))]
        for offset in sorted(offsets):
            # Every kind comes once before any comes again.
            kinds = kinds or rng.sample(KINDS, len(KINDS))
            at = round(burst_at + offset, 2)
            length = rng.choice([0.4, LEASE_S + rng.uniform(-1, 1), *[rng.uniform(4.5, 8)] * 2])
            side = rng.sample(hosts, rng.randint(1, len(hosts) - 1))
            (program,) = rng.choices(list(programs), weights)
            if rng.random() < 0.25:  # This member is the most likely to be active.
                program, side = "member1", [programs["member1"][1]]
            length = round(min(length, seconds - at), 2)
            faults.append(Fault(at, length, kinds.pop(), tuple(side), program))
        burst_at = max(one.at + one.seconds for one in faults) + rng.choice([0.2, 1, 2, 5])
    return faults
