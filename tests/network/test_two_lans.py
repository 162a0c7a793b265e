"""Real daemons on two LANs, under load, while each LAN fails in turn."""

import pytest

import odsbus
from odsbus.transports.security import keys
from tests.browsers import chromium
from tests.commands.helpers import finish
from tests.commands.test_early_warnings import metrics_port
from tests.commands.test_metrics import scrape
from tests.namespaces import plug_in
from tests.network.test_doctor import examine, only
from tests.processes import PATIENCE_S, Daemon, wait_until
from tests.steady_load import Load
from tests.web.rig import Gateway


@pytest.fixture
def browser():
    with chromium() as started:
        yield started


def dual_hosts(site, lan, names, **limits):
    nodes = [lan.node() for _ in names]
    lan.add_second_lan(nodes)
    hosts = [Daemon.on_node(site, *pair, limits) for pair in zip(names, nodes, strict=True)]
    for host in hosts:
        host._options += ["--interface", "eth1"]
    return hosts


def faults_at(host):
    lans = host.status()["lans"]
    return {(one["host"], lan["lan"], one["fault"]) for lan in lans for one in lan["faults"]}


def wait_for_faults(hosts, *faults):
    wait_until(lambda: all(faults_at(host) == set(faults) for host in hosts))


@pytest.mark.parametrize(("name", "suffix"), [("A", ""), ("B", "b")])
def test_each_lan_is_cut_in_every_way_with_no_loss_and_nothing_stale(site, lan, name, suffix):
    hosts = site.start(*dual_hosts(site, lan, "abc", lease_s=2))
    assert "interfaces eth0 and eth1" in hosts[0].ready_line
    load, ports = Load(hosts), [host.node.port + suffix for host in hosts]
    for ports_from, ports_to in [(ports[:1], []), ([], ports[:1]), (ports[:1], ports[:1])]:
        lan.cut(ports_from, ports_to)
        wait_for_faults(hosts, ("a", name, "silent"))
        lan.cut()
        wait_for_faults(hosts)
    lan.cut(ports)
    wait_until(lambda: all(faults_at(one) == {(one.name, name, "silent")} for one in hosts))
    lan.cut()
    wait_for_faults(hosts)
    interface = "eth1" if suffix else "eth0"
    hosts[1].node.run("ip", "link", "set", interface, "down")
    wait_for_faults(hosts, ("b", name, "interface"))
    hosts[1].node.run("ip", "link", "set", interface, "up")
    wait_for_faults(hosts)
    load.check_nothing_was_lost_or_stale()
    for host in hosts:
        counters = host.status()["counters"]
        assert counters["dropped_replayed"] == 0


def test_a_silent_fault_of_the_spare_is_named_by_every_tool_until_its_cure(site, lan, browser):
    hosts = site.start(*dual_hosts(site, lan, ["tower", "apron", "server"], lease_s=1.5))
    tower, ports = hosts[0], [host.node.port + "b" for host in hosts]
    tower._prefix = []  # Its tools need only the socket, and their ports must be reached.
    port, page = metrics_port(tower), browser.new_page()
    page.goto(Gateway(tower).url)

    lan.cut([], ports[1:2], larger_than=1400)
    wait_for_faults(hosts, ("apron", "B", "small_packets_only"))
    fault = only(examine(tower)[0], "lans")
    assert fault["text"].startswith("LAN B has a fault at apron: small packets get from the other")
    assert "MTU" in fault["cure"]
    status, lines, stderr = finish(tower.command("status"))
    assert (status, "LAN B at apron" in stderr) == (1, True)
    assert "LAN B    eth1 10.80.0.1, MTU 1500, FAULT at apron" in lines
    series = {key[1:]: value for key, value in scrape(port).items() if key[0] == "lan_fault"}
    assert (len(series), [key for key in series if series[key]]) == (6, [("apron", "B")])
    page.locator("#hosts").get_by_text("LAN B has a fault at apron").first.wait_for()

    lan.cut(ports)
    wait_until(lambda: all(faults_at(one) == {(one.name, "B", "silent")} for one in hosts))
    assert "LAN B has a fault at every host" in only(examine(tower)[0], "lans")["text"]
    lan.cut()
    wait_for_faults(hosts)
    assert examine(tower) == [[]]
    assert finish(tower.command("status")).status == 0


def test_a_host_with_one_interface_joins_and_one_that_starts_with_a_lan_down(site, lan, lan_daemon):
    near, far = dual_hosts(site, lan, ["near", "far"])
    single = lan_daemon("single")
    far.node.unplug()
    site.start(near, far)
    assert "eth0 (waiting for it to come up) and eth1" in far.ready_line
    single.start()
    wait_until(lambda: single.sees(near) and near.status()["single_lan_hosts"] == ["single"])
    plug_in([far.node])
    wait_until(lambda: single.sees(far) and far.sees(single))
    messages = single.connect().subscribe("a")
    far.connect().publish("a", bytes(5000))
    assert messages.get(PATIENCE_S).value == bytes(5000)
    wait_for_faults([near, far])
    assert "lans" not in single.status()


def test_a_host_starts_without_one_card_and_doctor_never_advises_dropping_a_lan(site, lan):
    near, far, stray = dual_hosts(site, lan, ["near", "far", "stray"], lease_s=1.5)
    far.node.run("ip", "link", "set", "eth1", "down", "name", "spare")
    site.start(near, far)
    assert "eth1 (WHICH DOES NOT EXIST" in far.ready_line
    wait_for_faults([near, far], ("far", "B", "interface"))
    far.node.run("ip", "link", "set", "spare", "name", "eth1")
    far.node.run("ip", "link", "set", "eth1", "up")
    wait_for_faults([near, far])
    stray._options[stray._options.index("--key-file") + 1] = other = stray.folder / "other.key"
    keys.generate(other)
    (faults,) = examine(stray.start())
    assert {fault["check"] for fault in faults} == {"keys"}


@pytest.mark.parametrize("group", ["broadcast:7500", "[ff15::4f44]:7500"])
def test_two_lans_carry_broadcast_and_ipv6_too(site, lan, group):
    hosts = dual_hosts(site, lan, "ab", lease_s=1.5)
    for number, host in enumerate(hosts, 1):
        host._options += ["--group", group]
        for lan_number in range(2):
            address = f"fd79:{lan_number}::{number}/64"
            host.node.run("ip", "addr", "add", address, "dev", f"eth{lan_number}", "nodad")
    site.start(*hosts)
    messages, bus = hosts[1].connect().subscribe("a"), hosts[0].connect()
    for name, port in [("A", hosts[0].node.port), ("B", hosts[0].node.port + "b")]:
        lan.cut([port])
        wait_until(lambda: faults_at(hosts[1]) == {("a", name, "silent")})  # noqa: B023
        bus.publish("a", name)
        assert isinstance(event := messages.get(PATIENCE_S), odsbus.Message) and event.value == name


@pytest.mark.parametrize(
    ("interfaces", "said"),
    [
        (["eth0", "eth0"], "are not two LANs"),
        (["eth0", "10.79.0.1"], "are not two LANs"),
        (["eth0", "lo"], "are not two LANs"),
        (["eth0", "eth1", "lo"], "one --interface, or two"),
        (["eth2", "eth3"], "there is no interface 'eth2'"),
    ],
)
def test_interfaces_that_are_not_two_lans_are_refused(site, lan, interfaces, said):
    (host,) = dual_hosts(site, lan, "a")
    flags = [word for one in interfaces for word in ("--interface", one)]
    status, _, stderr = finish(host.command("daemon", "--check", "--insecure", *flags))
    assert (status, said in stderr) == (2, True), stderr
    host.configure(f"[daemon]\ninsecure = true\ninterface = {interfaces}")
    status, _, stderr = finish(host.command("daemon", "--check", "--config", host.config))
    assert (status, said in stderr, "daemon.interface" in stderr) == (1, True, True), stderr
