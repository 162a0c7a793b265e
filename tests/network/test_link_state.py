"""The daemon knows when its own link is down, which keeps a hot standby from taking over."""

import signal

import pytest

from tests.namespaces import plug_in
from tests.network.nats_servers import Server, nats_daemon
from tests.processes import wait_until

# Runs the daemon, and prints `link_is_up` for each line of input.
PROBED = """
import sys, threading
from odsbus._cli import main
from odsbus.daemons.host import service

def answer(plane):
    for _ in sys.stdin:
        plane.call(lambda: print(plane.host.roster.link_is_up))

def new_plane(*parts, new=service.EventLoop):
    plane = new(*parts)
    threading.Thread(target=answer, args=[plane], daemon=True).start()
    return plane

service.EventLoop = new_plane
main()
"""


def probed(daemon):
    """Starts it, and returns a function that asks it whether its link is up."""
    daemon.command = lambda *words: daemon.python(PROBED, *words)
    daemon.start()

    def link_is_up():
        daemon.process.tell()
        return daemon.process.line() == "True"

    return link_is_up


def test_the_link_is_down_while_the_interface_cannot_be_used(lan_daemon):
    host = lan_daemon("a", lease_s=1)
    node = host.node

    def ip(words):
        return lambda: node.run("ip", *words.split())

    ip("link set eth0 down")()
    link_is_up = probed(host)
    assert not link_is_up()
    ip("link set eth0 up")()
    for fault, cure in [
        (node.unplug, lambda: plug_in([node])),
        (ip("addr flush eth0"), ip(f"addr add {node.address}/24 dev eth0")),
        (lambda: node.drop(outgoing=""), node.drop),
    ]:
        wait_until(link_is_up)
        fault()
        wait_until(lambda: not link_is_up())
        cure()
    wait_until(link_is_up)


@pytest.mark.parametrize("fault", [signal.SIGSTOP, signal.SIGKILL], ids=["hung", "dead"])
def test_the_link_is_down_from_the_loss_of_a_nats_server_until_another_is_found(site, lan, fault):
    node = lan.node()
    used, *spares = (Server(site, node, port).start() for port in (4222, 4223, 4224))
    host = nats_daemon(site, "a", lan.node(), [used, *spares], lease_s=2)
    link_is_up = probed(host)
    assert link_is_up()
    for spare in spares:
        spare.process.signal(signal.SIGSTOP)
    used.process.signal(fault)
    wait_until(lambda: not link_is_up())
    assert host.status()["troubles"] == []  # It takes seconds more to try the two others.
    spares[0].process.signal(signal.SIGCONT)
    wait_until(link_is_up)
