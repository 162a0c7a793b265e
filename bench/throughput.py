"""One publisher to one subscriber on another host, flat out, beside pyzmq over TCP."""

from bench import rig

SYSTEMS = ("odsbus", "pyzmq")
SECONDS = 10


def measure(system: str, offload: bool) -> tuple[float, float]:
    """Messages a second, and the bytes of Ethernet frames for each, both ways."""
    with rig.hosts(2, offload) as (near, far):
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
        rig.report(
            "odsbus / pyzmq", [one["odsbus"][0] / one["pyzmq"][0] for one in rounds], "times"
        )
        # With offload, the interface counts the headers of a whole burst once.
        for system in () if offload else SYSTEMS:
            rig.report(f"{system} on the wire", [one[system][1] for one in rounds], "B/msg", 1)
