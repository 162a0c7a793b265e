"""Two sites in namespaces, each with a key and a pair of routers, and only TCP between them."""

import itertools
import re
import subprocess
from time import monotonic

import pytest

import odsbus
from odsbus.transports.security import keys
from tests.namespaces import Lan
from tests.network.chaos import LEASE_S, SLACK_S, Chaos
from tests.processes import Daemon, wait_until
from tests.router.rig import Router, far_hosts_up, join, start

# Longer than the routers' time-out for TCP. tests/simulation has a cut of minutes.
CUT_S = 23


def ip(namespace, *commands):
    lines = "\n".join(commands) + "\n"
    subprocess.run(["ip", "-n", namespace, "-batch", "-"], input=lines, text=True, check=True)


class Wan:
    """A network that the routers' hosts reach by a second interface. A cut drops in silence."""

    def __init__(self, node):
        self._node, self._numbers = node, itertools.count(1)
        ip(node.namespace, "link add name wan type bridge", "link set wan up")

    def plug(self, node):
        number = next(self._numbers)
        ip(
            self._node.namespace,
            f"link add wan{number} type veth peer name eth1 netns {node.namespace}",
            f"link set wan{number} master wan up",
        )
        ip(node.namespace, f"addr add 10.80.0.{number}/24 dev eth1", "link set eth1 up")
        return f"10.80.0.{number}:7502"

    def carry(self, works):
        ip(self._node.namespace, f"link set wan {'up' if works else 'down'}")


class Workflow:
    """Certified messages one way, and calls the other."""

    def __init__(self, tower, approach):
        self.sent, self.received, self.calls_run = 0, [], []
        self._publisher, self._caller = tower.connect("fdps"), approach.connect()
        self._publisher.serve("ILS", self)
        self._caller.subscribe("WF.>", durable="engine", callback=self._hear)
        self._numbers = itertools.count()

    def switch(self, number):
        self.calls_run.append(number)

    def _hear(self, message):
        self.received.append(message.value)
        message.ack()

    def send(self):
        self._publisher.publish("WF.step", self.sent, certified=True)
        self.sent += 1

    def call(self):
        try:
            self._caller.invoke("ILS", "switch", next(self._numbers), timeout=1)
        except (odsbus.NoServant, odsbus.Timeout):
            return False
        return True

    def run_until(self, condition, within_s=30):
        wait_until(lambda: self.send() or condition(), within_s)

    def drain(self):
        self._publisher.drain(timeout=30)


@pytest.fixture
def other_lan(lan):
    network = Lan()
    yield network
    network.close()


def start_site(site, lan, wan, name):
    """Returns the host for programs, and the routers on the other two."""
    site.key_options = ["--key-file", f"{site.folder}/{name}.key"]
    keys.generate(site.key_options[1])
    limits = {"lease_s": LEASE_S}
    hosts = [Daemon.on_node(site, f"{name}{n}", lan.node(), limits) for n in range(3)]
    site.start(*hosts)
    return hosts[0], [Router(host, name, wan.plug(host.node)) for host in hosts[1:]]


def router_in_use(host, routers):
    name = re.findall(r"within reach, by the router on (\w+)", host.process.stderr)[-1]
    return next(router for router in routers if router.host.name == name)


@pytest.mark.timeout(300)
def test_guarantees_hold_through_a_cut_and_a_router_s_death(site, lan, other_lan):
    wan = Wan(lan.node())
    tower, tower_routers = start_site(site, lan, wan, "tower")
    approach, approach_routers = start_site(site, other_lan, wan, "approach")
    for one, other in itertools.product(tower_routers, approach_routers):
        join(one, other)
    start(*tower_routers, *approach_routers)
    wait_until(lambda: len(far_hosts_up(tower)) == len(far_hosts_up(approach)) == 3)
    for host in (tower, approach):
        host.node.lose(3)
    chaos, workflow = Chaos([tower, approach]), Workflow(tower, approach)
    watch = approach.connect().domain("FRA").watch("KEPT.*", callback=lambda _: None)

    def stale_tags():
        return {tag for tag, one in watch.objects.items() if one.stale}

    def is_whole():
        is_shown = len(watch.objects) == 4 and watch.synced and not stale_tags()
        return is_shown and len(workflow.received) > workflow.sent - 100 and workflow.call()

    workflow.run_until(is_whole)

    wan.carry(False)
    cut_at = monotonic()
    workflow.run_until(lambda: monotonic() - cut_at > LEASE_S + SLACK_S)
    delivered = len(workflow.received)
    workflow.run_until(lambda: monotonic() - cut_at > CUT_S, within_s=2 * CUT_S)
    assert stale_tags() == {"KEPT.0", "KEPT.0b"}
    assert not workflow.call()
    assert len(workflow.received) == delivered < workflow.sent - 100
    wan.carry(True)
    workflow.run_until(is_whole)

    for host, routers in ((tower, tower_routers), (approach, approach_routers)):
        victim = router_in_use(host, routers)
        victim.process.kill()
        workflow.run_until(lambda: router_in_use(host, routers) is not victim)  # noqa: B023
        workflow.run_until(is_whole)

    workflow.drain()
    assert workflow.received == list(range(workflow.sent))
    assert len(set(workflow.calls_run)) == len(workflow.calls_run)
    chaos.check_to_the_end()
