"""Real daemons in namespaces, one of which cannot receive the others' full packets."""

import time

from odsbus import Message
from tests.processes import PATIENCE_S, read_until, wait_until


def test_a_small_mtu_costs_a_trickle_of_repairs_until_it_is_corrected(site, lan_daemon):
    sender, healthy, narrow = (lan_daemon(name) for name in "abc")
    # The switch's port keeps its MTU, or Linux's bridge would fragment the packets to fit.
    narrow.node.run("ip", "link", "set", "eth0", "mtu", "1300")
    site.start(sender, healthy, narrow)
    inboxes = [host.connect().subscribe("a") for host in (healthy, narrow)]
    bus, sent = sender.connect(), [bytes([number]) * 5000 for number in range(100)]
    for value in sent:
        bus.publish("a", value)
    assert [inboxes[0].get(PATIENCE_S).value for _ in sent] == sent

    def repairs_in_a_second():
        before = bus.status()["counters"]["repairs_sent"]
        time.sleep(1)  # The span of the measurement.
        return bus.status()["counters"]["repairs_sent"] - before

    wait_until(lambda: 0 < repairs_in_a_second() <= 30, within_s=10)
    assert repairs_in_a_second() <= 30
    narrow.node.run("ip", "link", "set", "eth0", "mtu", "1500")
    # At the rate of the trickle these 350 packets would take more than half a minute.
    wait_until(lambda: narrow.status()["counters"]["repairs_received"] >= 300, within_s=10)
    # A Gap comes first, since the sender's lease has lapsed.
    assert [read_until(inboxes[1], Message)[-1].value for _ in sent] == sent
