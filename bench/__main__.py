"""`make bench ARGS='peers'`, or with no name, all of them."""

import argparse
import os
import signal
import sys

from bench import (
    growth,
    hosts,
    idle,
    link,
    memory,
    monitor,
    state,
    store,
    tower,
    traffic_map,
    workflow,
)
from bench.peers import command as peers

BENCHMARKS = {
    "peers": peers.run,
    "calls": workflow.calls,
    "certified": workflow.certified,
    "recovery": state.recovery,
    "joining": state.joining,
    "scale": state.scale,
    "listeners": growth.listeners,
    "watches": growth.watches,
    "large-attribute": growth.large_attribute,
    "beside-certified": growth.beside_certified,
    "hosts": hosts.run,
    "tower": tower.run,
    "idle": idle.run,
    "memory": memory.run,
    "record": store.record,
    "state-at": store.state_at,
    "derive": store.derive,
    "map": traffic_map.run,
    "monitor": monitor.cycle,
    "monitor-hours": monitor.long_run,
    "monitor-accuracy": monitor.accuracy,
    "extrapolation": monitor.extrapolation,
    "link": link.thin,
    "compression": link.compression,
}
NEED_NO_ROOT = {"hosts", "map", "record", "state-at", "derive", "compression"}
NEED_NO_ROOT |= {"monitor", "monitor-hours", "monitor-accuracy", "extrapolation"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--repeats", type=int, default=3)
    peers.add_options(parser)
    options = parser.parse_args()
    if options.show:
        peers.show(options.show)
        return
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no benchmark {unknown.pop()!r}: choose from {', '.join(BENCHMARKS)}")
    if os.geteuid() != 0 and set(options.names or BENCHMARKS) - NEED_NO_ROOT:
        sys.exit("the benchmarks make network namespaces: run them as root")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that the namespaces are removed.
    for name in options.names or BENCHMARKS:
        print(f"\n{name}", flush=True)
        BENCHMARKS[name](options.repeats, *([options] if name == "peers" else []))


main()
