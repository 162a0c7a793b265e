"""`odsbus doctor` names faults that are set up for real, and its cures work."""

import json
import signal
from pathlib import Path

import pytest

import odsbus
from odsbus.transports.security import keys
from tests.commands.helpers import finish, run
from tests.processes import PATIENCE_S, Daemon, follow_until, wait_until

GOOD_BUFFER_BYTES = 4 * 1024 * 1024
RMEM_MAX = int(Path("/proc/sys/net/core/rmem_max").read_text())


def examine(*daemons, options=(), with_buffers=RMEM_MAX >= GOOD_BUFFER_BYTES):
    """For each daemon, the faults that the doctor finds there. They are examined side by side."""
    found = []
    for process in [daemon.command("doctor", "--json", *options) for daemon in daemons]:
        status, lines, stderr = finish(process)
        faults = [one for one in map(json.loads, lines) if one["level"] == "fault"]
        assert status == bool(faults), stderr
        assert all(fault["cure"] for fault in faults)
        found.append([one for one in faults if with_buffers or one["check"] != "buffers"])
    return found


def only(faults, check):
    assert [fault["check"] for fault in faults] == [check], faults
    return faults[0]


@pytest.fixture(autouse=True)
def keyed(site):
    site.use_key()


def test_a_healthy_bus_passes_and_a_switch_with_a_small_mtu_is_found_without_harm(
    site, lan, lan_daemon
):
    alpha, *others = site.start(
        *(lan_daemon(name, lease_s=10) for name in ("alpha", "beta", "gamma"))
    )
    status, lines, _ = run(alpha, "doctor")
    levels = {line.split()[1]: line.split()[0] for line in lines if line[0] != " "}
    assert levels.pop("buffers") == ("ok" if RMEM_MAX >= GOOD_BUFFER_BYTES else "FAULT")
    assert status == (RMEM_MAX < GOOD_BUFFER_BYTES)
    checks = ["daemon", "interface", "keys", "multicast", "mtu", "versions", "loss"]
    assert levels == dict.fromkeys(checks, "ok")
    assert "both ways between alpha, beta and gamma" in "\n".join(lines)

    delta = lan_daemon("delta", lease_s=10).start()
    hosts = [alpha, *others, delta]
    wait_until(lambda: all(one.sees(*hosts) for one in hosts))
    for one in hosts:  # The lists of hosts that they exchange on joining fill whole packets.
        with one.connect().domain("FRA").watch(max_age=None) as watch:
            follow_until(watch, lambda watch=watch: watch.synced)
    lan._ip(delta.node.switch, f"link set {delta.node.port} mtu 1400")
    fault = only(examine(alpha)[0], "mtu")
    assert "mismatched MTU" in fault["text"] and "from delta to alpha" in fault["text"]
    assert "from alpha to beta" not in fault["text"]
    message = alpha.connect().subscribe("still")
    delta.connect().publish("still", "flowing")
    assert message.get(PATIENCE_S).value == "flowing"


def test_multicast_that_does_not_get_in_is_named_from_both_ends(site, lan_daemon):
    alpha, beta, deaf = site.start(*(lan_daemon(name) for name in ("alpha", "beta", "deaf")))
    deaf.node.drop(incoming=f"ip saddr != {deaf.node.address}")
    wait_until(lambda: len(alpha.status()["troubles"]) > (RMEM_MAX < GOOD_BUFFER_BYTES))
    wait_until(lambda: not any(host["heard"] for host in deaf.status()["hosts"]))
    wait_until(lambda: not all(host["hears_us"] for host in beta.status()["hosts"]))
    outside, inside = examine(alpha, deaf)
    fault = only(outside, "multicast")
    assert "blocked one way: it does not get from alpha and beta to deaf" in fault["text"]
    assert "239.255.79.68:7500 in to deaf" in fault["cure"]
    text = only(inside, "multicast")["text"]
    assert "from alpha and beta reach eth0, and this host's firewall" in text


def test_multicast_that_does_not_get_out_is_named_though_the_host_never_joined(site, lan_daemon):
    alpha, mute = lan_daemon("alpha"), lan_daemon("mute")
    mute.node.drop(outgoing="")
    for daemon in [alpha.launch(), mute.launch()]:
        daemon.await_ready()
    there, here = examine(alpha, mute)
    assert "no other host is heard" in only(there, "multicast")["text"]
    assert {fault["check"] for fault in here} == {"multicast"}
    assert "blocked on this host: sending on eth0" in here[0]["text"]
    assert "blocked one way: it does not get from mute to alpha" in here[1]["text"]


def test_a_host_that_never_heard_another_is_a_fault_unless_it_is_declared_alone(lan_daemon):
    alpha = lan_daemon("alpha").start()
    wait_until(lambda: "host.alone" in alpha.status()["advisories"])
    fault = only(examine(alpha)[0], "multicast")
    assert "alpha has never heard one" in fault["text"] and "--alone" in fault["cure"]
    status, _, stderr = run(alpha, "status")
    assert status == 1 and "alpha has never heard another host" in stderr and "--alone" in stderr
    status, lines, _ = run(alpha, "watch", "FRA", "--snapshot")
    assert (status, lines) == (1, ["synced, but for (any other host)"])
    status, _, stderr = run(alpha, "saved", "forget-host", "(any other host)")
    assert status == 1 and "--alone" in stderr

    alpha.stop()
    alpha.configure("[daemon]\nalone = true").start()
    assert examine(alpha) == [[]]
    assert run(alpha, "status").status == 0


def test_a_wrong_key_is_named_and_multicast_is_not_blamed(site, lan_daemon):
    alpha, beta = site.start(lan_daemon("alpha"), lan_daemon("beta"))
    right, wrong = site.key_options[1], Path(site.folder) / "other.key"
    fingerprint = keys.generate(wrong).id.hex()
    site.key_options = ["--key-file", wrong]
    odd = lan_daemon("odd").start()
    wait_until(lambda: "odd at" in "".join(alpha.status()["troubles"]))
    wait_until(lambda: "".join(odd.status()["troubles"]).count("wrong key") == 2)
    outside, inside = examine(alpha, odd)
    fault = only(outside, "keys")
    assert f"wrong key: odd at {odd.node.address} has the key {fingerprint}" in fault["text"]
    assert "copy the key file of alpha to odd" in fault["cure"]
    assert [fault["check"] for fault in inside] == ["keys", "keys"]
    assert "this host is the odd one out" in inside[0]["cure"]

    wrong.write_bytes(right.read_bytes())
    odd.process.signal(signal.SIGHUP)
    wait_until(lambda: odd.sees(alpha, beta))


def test_a_wrong_or_forgotten_interface_and_a_wrong_group_are_named(site, lan, lan_daemon):
    alpha = lan_daemon("alpha")
    nodes = [lan.node() for _ in range(3)]
    for command in (
        "link add eth1 type veth peer name unplugged",
        "addr add 10.80.0.2/24 dev eth1",
        "link set eth1 up",
        "link set unplugged up",
    ):
        nodes[0].run("ip", *command.split())
    choices = {
        "astray": ["--interface", "eth1"],
        "local": [],
        "apart": ["--interface", "eth0", "--group", "239.255.79.68:7600"],
    }
    astray, local, apart = (
        Daemon(site, name, [*options, *site.key_options], node.prefix)
        for (name, options), node in zip(choices.items(), nodes, strict=True)
    )
    for daemon in [daemon.launch() for daemon in (alpha, astray, local, apart)]:
        daemon.await_ready()
    searching = local.command("doctor", "--search")
    on_astray, on_local, on_apart = examine(astray, local, apart)
    fault = only(on_astray, "interface")
    assert fault["text"] == "wrong interface: the daemon is on eth1, but eth0 hears alpha"
    assert fault["cure"] == "restart the daemon with --interface eth0"
    assert on_local == []
    assert "cure: restart the daemon with --interface eth0" in "".join(searching.rest())
    assert "and alpha in 239.255.79.68:7500" in only(on_apart, "interface")["text"]

    nodes[0].run("ip", "link", "set", "eth1", "down")
    wait_until(lambda: "eth1 cannot be used" in "".join(astray.status()["troubles"]))
    down, wrong = examine(astray)[0]
    assert "it is down" in down["text"] and wrong == fault


def test_a_mismatched_mtu_is_named_before_and_after_it_stops_a_stream(site, lan, lan_daemon):
    alpha = lan_daemon("alpha", lag_warning_s=3600)  # Its subscriber reads only at the end.
    beta, jumbo = lan_daemon("beta"), lan_daemon("jumbo", 9000)
    for node in alpha.node, beta.node:  # Or Linux's bridge may fragment, as no switch does.
        lan._ip(node.switch, f"link set {node.port} mtu 9000")
    site.start(alpha, beta, jumbo)
    fault = only(examine(alpha)[0], "mtu")
    assert "mismatched MTU: 1500 on alpha and beta; 9000 on jumbo" in fault["text"]
    assert fault["cure"] == "run `ip link set eth0 mtu 1500` on jumbo"

    messages = alpha.connect().subscribe("radar")
    jumbo.connect().publish("radar", bytes(20_000))
    wait_until(lambda: alpha.status()["missing"] == ["jumbo"])
    for faults in examine(alpha, jumbo):
        fault = only(faults, "mtu")
        assert "small packets get from jumbo to alpha" in fault["text"]

    jumbo.node.run("ip", "link", "set", "eth0", "mtu", "1500")
    while (event := messages.get(PATIENCE_S)).kind == "gap":
        pass
    assert event.value == bytes(20_000)


def test_small_buffers_and_unequal_leases_are_named_with_their_hosts(site, lan_daemon):
    wanted = 2 * max(RMEM_MAX, GOOD_BUFFER_BYTES)
    alpha, *_ = site.start(
        lan_daemon("clamped", socket_buffer_bytes=wanted),
        lan_daemon("small", socket_buffer_bytes=65536, lease_s=4),
    )
    clamped, small, leases = examine(alpha, with_buffers=True)[0]
    assert "small receive buffer on clamped" in clamped["text"]
    assert f"sysctl -w net.core.rmem_max={wanted}" in clamped["cure"]
    assert "small receive buffer on small: 64 kB, not 4 MB" in small["text"]
    assert f"socket_buffer_bytes = {GOOD_BUFFER_BYTES}" in small["cure"]
    assert leases["text"] == "the leases differ: 3 s on clamped; 4 s on small"


def test_other_releases_and_an_unfinished_change_of_keys_are_named(site):
    second = Path(site.folder) / "next.key"
    keys.generate(second)
    alpha, old = site.daemon("alpha"), site.daemon("old")
    second.write_bytes(site.key_options[1].read_bytes() + second.read_bytes())
    site.key_options = ["--key-file", second]
    later = site.daemon("later")
    changes = {
        old: "from odsbus.daemons.host.diagnostics import survey; "
        "survey.Surveys.deliver = lambda *_: None",
        later: "from odsbus.daemons.host.diagnostics import status; status.__version__ = '9.0'",
    }
    for daemon, change in changes.items():
        source = f"{change}; import odsbus._cli; odsbus._cli.main()"
        daemon.process = daemon.python(source, "daemon", *daemon._options)
    alpha.start()
    wait_until(lambda: alpha.sees(old, later))
    status, lines, _ = run(alpha, "doctor")
    text = "\n".join(" ".join(line.split()) for line in lines)
    assert status == 1
    assert "FAULT versions no report came from old: an older release" in text
    assert f"note versions the releases differ: {odsbus.__version__} on alpha; 9.0 on later" in text
    assert "note keys the hosts hold different keys" in text
    assert "FAULT m" not in text
