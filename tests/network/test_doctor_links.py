"""A lossy link and too small an MTU, on real daemons: who is blamed, and that the cure works."""

import json

from tests.commands.helpers import finish, run
from tests.commands.test_top_why import by_name, repeating
from tests.network.test_doctor import examine, only
from tests.processes import wait_until


def is_losing(host):
    return "loss.high" in {one["topic"] for one in host.status()["conditions"]}


def test_loss_fails_the_doctor_until_it_is_cured(site, lan_daemon):
    alpha, _, lossy = site.start(*(lan_daemon(name, lease_s=2) for name in ("a", "b", "lossy")))
    bus = alpha.connect()
    with repeating(lambda: bus.publish("radar", 1)):
        lossy.node.lose(10)
        wait_until(lambda: is_losing(lossy))
        fault = only(examine(alpha)[0], "loss")
        assert "% from a to lossy" in fault["text"] and "`ip -s link` of lossy." in fault["cure"]
        assert "TROUBLE  packets are lost on the way here" in "\n".join(run(lossy, "status").lines)
    lossy.node.drop()
    observer = lossy.connect()
    wait_until(lambda: not is_losing(observer), within_s=60)
    assert examine(alpha) == [[]]


def test_the_host_whose_mtu_is_too_small_is_blamed_from_everywhere(site, lan_daemon):
    sender, healthy, narrow = (lan_daemon(name, lease_s=2) for name in ("a", "b", "narrow"))
    # The switch's port keeps its MTU, or Linux's bridge would fragment the packets to fit.
    narrow.node.run("ip", "link", "set", "eth0", "mtu", "1300")
    site.start(sender, healthy, narrow)
    bus = sender.connect()
    for number in range(200):  # More packets than a host asks for at a time.
        bus.publish("radar", number.to_bytes() * 5000)
    wait_until(lambda: "a" in narrow.status()["missing"] and is_losing(narrow))
    hosts = sender, healthy, narrow
    tops = [host.command("top", "--once", "--json", "--interval", "1") for host in hosts]
    from_sender, *from_others = (only(faults, "mtu")["cure"] for faults in examine(*hosts))
    assert from_sender.startswith("on narrow, raise the MTU to 1500")
    assert from_others == ["run `ip link set eth0 mtu 1500` on narrow"] * 2
    for top in tops:
        rows = by_name(json.loads(finish(top).lines[0])["hosts"])
        assert rows["narrow"]["loss_percent"] > 10 and rows["b"]["loss_percent"] == 0

    narrow.node.run("ip", "link", "set", "eth0", "mtu", "1500")
    wait_until(lambda: not (narrow.status()["missing"] or is_losing(narrow)))
    wait_until(lambda: all(host["in_pace"] for host in sender.status()["hosts"]))
    assert examine(sender) == [[]]
