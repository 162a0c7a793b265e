"""One publisher to one subscriber on another host, flat out, beside pyzmq over TCP."""

from bench import rig

SYSTEMS = ("odsbus", "odsbus with a key", "pyzmq")
SECONDS = 10


def measure(system: str, offload: bool) -> tuple[float, float]:
    """Messages a second, and the bytes of Ethernet frames for each, both ways."""
    system, _, keyed = system.partition(" ")
    with rig.hosts(2, offload, bool(keyed)) as (near, far):
        if system == "odsbus":
            rig.start([near, far])
        subscriber = rig.program(far, "stream", system, "subscribe", SECONDS, near.node.address)
        assert subscriber.line() == "ready"
        rig.program(near, "stream", system, "publish", SECONDS, near.node.address)
        result = subscriber.json(within_s=6 * SECONDS)
        sent = sum(host.node.traffic("tx")[1] for host in (near, far))
        return result["rate"], sent / result["messages"]


def run(repeats: int) -> None:
    for offload in (True, False):
        rounds = [{system: measure(system, offload) for system in SYSTEMS} for _ in range(repeats)]
        print(f" segmentation offload {'on' if offload else 'off'}")
        for system in SYSTEMS:
            rig.report(system, [one[system][0] for one in rounds], "msg/s", 0)
        for system, base in ("odsbus", "pyzmq"), ("odsbus with a key", "odsbus"):
            ratios = [one[system][0] / one[base][0] for one in rounds]
            rig.report(f"{system} / {base}", ratios, "times")
        # With offload, the interface counts the headers of a whole burst once.
        for system in () if offload else SYSTEMS:
            rig.report(f"{system} on the wire", [one[system][1] for one in rounds], "B/msg", 1)
