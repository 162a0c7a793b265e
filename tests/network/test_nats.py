"""Real daemons and real NATS servers in namespaces, on a network that carries no UDP at all."""

import json
import os
import signal
from time import monotonic

import pytest

import odsbus
from odsbus import Live, Stale, Synced
from tests.network.nats_servers import (
    Server,
    certificate,
    cluster,
    nats_daemon,
    operator_and_creds,
    secret_file,
)
from tests.network.test_faults import advisory, flight_and_watch
from tests.processes import PATIENCE_S, Daemon, read_until, wait_until

PASSWORD = "hunter2 & more"
STREAM = """
import itertools, odsbus, select, sys
with odsbus.connect() as bus:
    for number in itertools.count():
        bus.publish("n", number)
        if select.select([sys.stdin], [], [], 0.002)[0]:
            break
    bus.publish("n", "end")
    bus.flush(20)
"""


def without_udp(lan):
    node = lan.node()
    node.drop(incoming="", outgoing="")
    return node


def troubles(daemon):
    return "\n".join(daemon.status()["troubles"])


def test_nothing_is_lost_or_turns_stale_when_one_server_of_three_is_killed(site, lan):
    servers = cluster(site, lan)
    # A lease that a loaded machine cannot use up. A dead server is noticed without any time-out.
    hosts = [
        nats_daemon(site, name, without_udp(lan), servers[n:] + servers[:n], lease_s=10)
        for n, name in enumerate("abc")
    ]
    source, *others = site.start(*hosts)
    flight, watch = flight_and_watch(source, others[1])
    inboxes = [host.connect().subscribe("n") for host in others]
    advisories = source.connect().subscribe("_ODS.nats.*")
    others[1].connect().serve("ILS", {"mode": "CAT3"})
    ledger = others[1].connect().subscribe("WF.>", durable="engine")
    bus, publisher = source.connect(), source.python(STREAM)
    heads = [[inbox.get(PATIENCE_S).value for _ in range(100)] for inbox in inboxes]

    # It takes some of the stream with it.
    victim = next(one for one in servers if one.address == source.status()["server"])
    victim.process.signal(signal.SIGSTOP)
    flight.set("n", 2)
    bus.publish("WF.pushback", 17, certified=True)
    sent = source.status()["counters"]["packets_sent"]
    wait_until(lambda: source.status()["counters"]["packets_sent"] > sent + 20)
    victim.process.kill()

    moved = advisory(advisories, "_ODS.nats.moved")
    assert f"in place of {victim.address}: " in moved["text"]
    assert watch.get(PATIENCE_S) == odsbus.Changed("F", {"n": 2})
    assert ledger.get(PATIENCE_S).value == 17
    assert bus.invoke("ILS", "get", "mode", timeout=PATIENCE_S) == "CAT3"
    publisher.tell()
    for got, inbox in zip(heads, inboxes, strict=True):
        got += iter(lambda inbox=inbox: inbox.get(PATIENCE_S).value, "end")
        assert got == list(range(len(got)))
    picture = os.urandom(4 << 20)
    bus.publish("n", picture)
    assert [inbox.get(PATIENCE_S).value == picture for inbox in inboxes] == [True, True]
    status = source.status()
    assert status["counters"]["repairs_sent"] >= 20
    assert (status["carrier"], status["address"]) == ("nats", source.node.address)
    assert status["server"] in [one.address for one in servers if one is not victim]
    assert status["hosts"][0]["address"] == others[0].node.address
    assert [host.node.dropped() for host in hosts] == [0, 0, 0]
    source.stop()
    assert read_until(watch, Stale)[-1].reason != "host silent"
    wait_until(lambda: "a has left" in others[0].process.stderr)


def test_a_frozen_server_and_one_cut_off_from_its_cluster_are_left(site, lan):
    servers = cluster(site, lan)
    near = nats_daemon(site, "a", without_udp(lan), servers, lease_s=1.5)
    far = nats_daemon(site, "b", without_udp(lan), servers[2:], lease_s=1.5)
    site.start(near, far)
    flight, watch = flight_and_watch(near, far)
    messages, bus, picture = far.connect().subscribe("n"), near.connect(), os.urandom(4 << 20)
    rules = "table ip split { chain in { type filter hook input priority 0; %s drop; }; }"
    others = f"ip saddr {{ {servers[0].node.address}, {servers[2].node.address} }}"
    servers[1].node.run("nft", "-f", "-", stdin=rules % others)
    servers[0].process.signal(signal.SIGSTOP)
    bus.publish("n", picture)
    flight.set("n", 2)
    assert read_until(messages, odsbus.Message)[-1].value == picture
    assert read_until(watch, Live | odsbus.Changed)[-1].attributes == {"n": 2}
    assert f"{servers[0].address}: it does not answer" in near.process.stderr
    wait_until(lambda: near.status()["server"] == servers[2].address)
    # The frozen server's connection, with all that was unsent, is not left open.
    wait_until(
        lambda: servers[0].address not in near.node.run("ss", "-Htn", "state", "established")
    )


def test_with_no_server_displays_turn_stale_and_local_delivery_goes_on(site, lan):
    node = without_udp(lan)
    node.use_ipv6_only()
    server = Server(site, node)
    near, far = (nats_daemon(site, name, node, [server], lease_s=1.5) for name in "ab")
    near.start()
    assert f"group nats://{server.address}/tower, " in near.ready_line
    assert f"{server.address}: connection refused" in troubles(near)
    server.start()
    far.start()
    wait_until(lambda: near.sees(far) and far.sees(near))
    flight, watch = flight_and_watch(near, far)
    bus = near.connect()
    advisories, here = bus.subscribe("_ODS.nats.*"), bus.subscribe("a")
    server.process.kill()
    assert "no NATS server can be used" in advisory(advisories, "_ODS.nats.down")["text"]
    assert watch.get(PATIENCE_S) == Stale("F", "host silent")
    bus.publish("a", 1)
    assert here.get(PATIENCE_S).value == 1
    flight.set("n", 2)
    server.start()
    assert advisory(advisories, "_ODS.nats.up")["server"] == server.address
    assert read_until(watch, Live)[-1] == Live("F", {"n": 2})
    assert far.status()["hosts"][0]["address"] == node.address6
    wait_until(lambda: troubles(near) == troubles(far) == "")


def test_the_first_synced_waits_for_a_server_that_is_found_late(site, lan):
    node = without_udp(lan)
    frozen, good = (Server(site, node, port).start() for port in (4222, 4223))
    frozen.process.signal(signal.SIGSTOP)
    owner = nats_daemon(site, "owner", node, [good]).start()
    owner.connect().domain("FRA").create("F", {"n": 1})
    launched_at = monotonic()
    late = nats_daemon(site, "late", node, [frozen, good], discovery_s=1.5).start()
    assert monotonic() - launched_at >= 2 + 1.5  # Discovery follows the wait for the frozen one.
    watch = late.connect().domain("FRA").watch()
    assert read_until(watch, Synced) == [odsbus.Created("F", {"n": 1}), Synced([])]
    good.process.signal(signal.SIGSTOP)
    late.stop()


SNOOP = """
import asyncio, nats, sys
async def main():
    client = await nats.connect(sys.argv[1])
    everything = await client.subscribe(">")
    for junk in (b"", b"junk", b"\\1\\0\\7cut", b"\\1\\0\\4junk"):
        await client.publish("odsbus.tower", junk)
    await client.flush()
    print("ready")
    async for message in everything.messages:
        print(message.data.hex() or "00")
asyncio.run(main())
"""


def test_another_user_of_the_cluster_can_neither_read_nor_disturb_the_bus(site, lan):
    site.use_key()
    node = without_udp(lan)
    server = Server(site, node, config="max_payload: 8003").start()
    near, far = site.start(*(nats_daemon(site, name, node, [server]) for name in ("near", "far")))
    other_bus = nats_daemon(site, "y", node, [server], bus="apron").launch()
    Daemon(
        site, "x", ["--group", f"nats://{server.address}/tower", "--insecure"], node.prefix
    ).start()
    other_bus.await_ready()
    snoop = near.python(SNOOP, server.address)
    assert snoop.line() == "ready"
    messages = far.connect().subscribe("secret.subject")
    near.connect().publish("secret.subject", "a secret value" * 2000)
    assert messages.get(PATIENCE_S).value == "a secret value" * 2000
    seen = b""
    while seen.count(b"\x81\x10\0\0") < 4:  # The option of each of its fragments.
        seen += bytes.fromhex(snoop.line())
    assert b"secret" not in seen
    wait_until(lambda: f"x at {node.address} has no key" in troubles(near))
    status = near.status()
    assert status["counters"]["dropped_malformed"] == 4
    assert [host["name"] for host in status["hosts"]] == ["far"]


def assert_keeps_secret(daemon, *secrets):
    commands = [daemon.command("status", *flags) for flags in ([], ["--json"])]
    said = [" ".join(daemon.process.popen.args), daemon.ready_line, json.dumps(daemon.status())]
    said += ["".join(command.rest()) + command.stderr for command in commands]
    daemon.stop()
    assert [one for one in secrets if one in "".join(said) + daemon.process.stderr] == []


@pytest.mark.parametrize("way", ["password", "token", "creds"])
def test_each_way_to_log_in_works_over_tls_and_a_wrong_secret_can_be_replaced(site, lan, way):
    node = without_udp(lan)
    (ca, server_key), (own, own_key) = (certificate(site, name, node.address) for name in "sc")
    tls = f'tls {{ cert_file: "{ca}", key_file: "{server_key}", ca_file: "{own}", verify: true'
    users = f'users: [{{ user: "ods@fra", password: "{PASSWORD}" }}]'
    config, right, secret = {
        "password": (f"authorization {{ {users} }}", f"\ufeff{PASSWORD}\r\n", PASSWORD),
        "token": (f'authorization {{ token: "{PASSWORD}" }}', PASSWORD, PASSWORD),
        "creds": operator_and_creds(),
    }[way]
    _, wrong, wrong_secret = operator_and_creds() if way == "creds" else ("", "hunter3", "hunter3")
    server = Server(site, node, config=f"{tls}, timeout: 10 }}\n{config}").start()
    files = [secret_file(site, "right", right), secret_file(site, "wrong", wrong)]
    query = f"?ca_file={ca}&cert_file={own}&key_file={own_key}"
    query += "&user=ods@fra" * (way == "password")
    near, far = (
        nats_daemon(site, f"{file.name}-host", node, [server], f"{query}&{way}_file={file}")
        for file in files
    )
    near.launch()
    far.start()
    wait_until(lambda: "it refuses this host: check password_file" in troubles(far))
    files[1].write_text(right)
    near.await_ready()
    wait_until(lambda: near.sees(far) and far.sees(near))
    flight_and_watch(near, far)
    assert far.status()["group"] == f"tls://{server.address}/tower"
    assert_keeps_secret(far, secret, wrong_secret)


def test_each_server_that_cannot_be_used_is_named_with_its_cause(site, lan):
    node = without_udp(lan)
    (ca, key), (other, other_key) = (certificate(site, name, node.address) for name in "so")
    elsewhere, elsewhere_key = certificate(site, "e", "10.79.0.250")
    ca.write_text(ca.read_text() + elsewhere.read_text())

    def tls(cert, key, more=""):
        return f'tls {{ cert_file: "{cert}", key_file: "{key}", timeout: 10 {more} }}\n'

    def only(permission):
        user = f'user: ods, password: "{PASSWORD}", permissions: {{ {permission}: "other" }}'
        return f"authorization {{ users: [{{ {user} }}] }}"

    own = secret_file(site, "own.crt", ca.read_text().partition("\n-----BEGIN")[0])
    causes = {
        "": "it offers no TLS",
        tls(other, other_key): "its certificate is not trusted (self-signed",
        tls(elsewhere, elsewhere_key): "its certificate is not trusted (IP address mismatch",
        tls(own, key, f', verify: true, ca_file: "{other}"'): "TLS failed",
        tls(own, key) + "max_payload: 1000": "its max_payload is 1000: raise it to 8003",
        tls(own, key) + only("publish"): "this user must be allowed to publish and subscribe to",
        tls(own, key) + only("subscribe"): "this user must be allowed to publish and subscribe to",
    }
    servers = [Server(site, node, port, config).start() for port, config in enumerate(causes, 4222)]
    query = f"?ca_file={ca}&user=ods&password_file={secret_file(site, 'password', PASSWORD)}"
    host = nats_daemon(site, "a", node, servers, query).start()
    for server, cause in zip(servers, causes.values(), strict=True):
        wait_until(lambda: f"{server.address}: {cause}" in troubles(host))  # noqa: B023
    assert_keeps_secret(host, PASSWORD)
