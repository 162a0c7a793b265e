"""The demo for browsers: the tower example on three hosts, and switches that break it."""

import shlex
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import odsbus
from odsbus._cli.terminal import exit_on_termination
from odsbus._cli.text import print_line
from odsbus._extras import check_installed, needs_extra
from odsbus.daemons.demo.airport import DOMAIN
from odsbus.daemons.demo.lossy_network import LossyNetwork
from odsbus.daemons.demo.processes import DemoProcesses, demo_processes

# The switches are served from the last host, so no switch kills that one.
_HOSTS = ("server", "tower", "ops")
_TOWER = Path(odsbus.__file__).with_name("_tower")
_PUBLISHERS = {
    "fdps": ("server", f"{_TOWER}/fdps.py"),
    "standby": ("ops", f"{_TOWER}/fdps.py", "standby"),
    "workflow": ("server", f"{_TOWER}/workflow.py"),
    "field": ("ops", f"{_TOWER}/field.py"),
    "radar": ("server", "odsbus.daemons.demo.simulated_tracks", "150"),
}
_LOSS = 0.2
_POLL_S = 0.2


class _Switches:
    """The servant that the demo's page calls. Turning a switch on causes its fault."""

    def __init__(self, processes: DemoProcesses, network: LossyNetwork) -> None:
        self._processes = processes
        self._network = network

    def flip(self, name: str, is_on: bool) -> None:
        if name == "loss":
            self._network.loss = _LOSS if is_on else 0.0
        elif name == "cut":
            self._network.cut_off = frozenset(["tower"] if is_on else [])
        elif name in self.positions():
            self._processes.set_running(name, not is_on)
        else:
            raise ValueError(f"there is no switch {name!r}")

    def positions(self) -> dict[str, bool]:
        names = (*_HOSTS[:-1], *_PUBLISHERS)
        killed = {name: not self._processes.running[name].is_running for name in names}
        return killed | {"loss": self._network.loss > 0, "cut": bool(self._network.cut_off)}


def run(seconds: float) -> None:
    with needs_extra("web", "--web"):
        check_installed("hypercorn", "starlette")
    exit_on_termination()
    print("starting three daemons on loopback, and the tower", file=sys.stderr, flush=True)
    with demo_processes() as processes, ExitStack() as stack:
        network = LossyNetwork(_HOSTS, processes.port)
        processes.start_hosts(network.groups)
        addresses = _start_programs(processes)
        bus = stack.enter_context(odsbus.connect("demo", socket=processes.socket_of("ops")))
        switches = _Switches(processes, network)
        switches_object = bus.domain("demo").create("switches", addresses | switches.positions())
        bus.serve("DEMO", switches, on_gap=lambda _: None)  # The page makes no one-way calls.
        ops, tower = addresses.values()
        print_line(f"ready {ops}pages/")
        print_line(f"  the tower and its switches  {ops}pages/")
        print_line(f"  one position alone          {tower}pages/")
        print_line(f"  the operations console      {ops}")
        socket = shlex.quote(bus.socket)
        print_line(f"  in a terminal               odsbus watch {DOMAIN} --socket {socket}")
        ends_at = time.monotonic() + seconds
        while (left_s := ends_at - time.monotonic()) > 0:
            time.sleep(min(left_s, _POLL_S))
            if changes := dict(switches.positions().items() - switches_object.attributes.items()):
                switches_object.update(changes)


def _start_programs(processes: DemoProcesses) -> dict[str, str]:
    """Returns the two gateways' addresses."""

    def start_gateway(host: str, *options: str) -> str:
        command = "odsbus", "web", "--port", "0", *options
        return processes.start_program(f"gateway-{host}", host, *command).await_ready()

    for name, (host, *command) in _PUBLISHERS.items():
        processes.start_program(name, host, *command)
    calls = ("--allow-invoke", "DEMO", "--allow-invoke", "TOWER.weather")
    ops = start_gateway("ops", "--pages", str(Path(__file__).with_name("pages")), *calls)
    config = str(_TOWER / "odsbus.toml")
    tower = start_gateway("tower", "--config", config, "--allow-origin", ops)
    for name in _PUBLISHERS:
        processes.running[name].await_ready()
    return {"ops_url": ops, "tower_url": tower}
