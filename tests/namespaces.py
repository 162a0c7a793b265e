"""Hosts in network namespaces, joined by a bridge that has a namespace of its own."""

import itertools
import json
import os
import subprocess

_numbers = itertools.count()


def _run(*command, stdin=None):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, f"{' '.join(command)}: {done.stderr}"
    return done.stdout


class Node:
    """A host with one interface, eth0."""

    def __init__(self, namespace, address, switch, port):
        self.namespace = namespace
        self.address = address
        self.switch, self.port = switch, port
        self.address6 = None
        self.prefix = ["ip", "netns", "exec", namespace]

    def run(self, *command, stdin=None):
        return _run(*self.prefix, *command, stdin=stdin)

    def drop(self, incoming=None, outgoing=None, protocols="udp"):
        """Drop the packets that match these nftables expressions; None drops nothing."""
        rules = ["flush ruleset", "table inet faults {"]
        for hook, match in (("prerouting", incoming), ("output", outgoing)):
            rule = "" if match is None else f"meta l4proto {protocols} {match} counter drop;"
            # Ahead of defragmentation, so that each datagram on the wire counts as one.
            rules.append(f"chain on_{hook} {{ type filter hook {hook} priority -450; {rule} }}")
        self.run("nft", "-f", "-", stdin="\n".join([*rules, "}"]))

    def lose(self, percent, protocols="udp"):
        """Lose this share of what comes from other hosts."""
        others = f"ip6 saddr != {self.address6}" if self.address6 else f"ip saddr != {self.address}"
        self.drop(f"{others} numgen random mod 1000 < {round(10 * percent)}", protocols=protocols)

    def filter(self, unheard, loss_percent):
        """Drop all that comes from these nodes, and this share of what comes from the others."""
        rules = [f"ip saddr {node.address} drop;" for node in unheard]
        rules.append(f"ip saddr != {self.address} numgen random mod 100 < {loss_percent} drop;")
        chain = f"type filter hook prerouting priority -450; {' '.join(rules)}"
        table = f"table inet faults {{ chain on_prerouting {{ {chain} }}; }}"
        self.run("nft", "-f", "-", stdin=f"flush ruleset\n{table}\n")

    def limit_rate(self, kbit, queue_ms):
        """Send at most so many kbit/s, and drop what overflows the queue. None lifts the limit."""
        if kbit is None:
            self.run("tc", "qdisc", "delete", "dev", "eth0", "root")
        else:
            bucket = ("rate", f"{kbit}kbit", "burst", "16k", "latency", f"{queue_ms}ms")
            self.run("tc", "qdisc", "replace", "dev", "eth0", "root", "tbf", *bucket)

    def use_ipv6_only(self):
        self.address6 = f"fd79::{self.address.rpartition('.')[2]}"
        self.run("ip", "-4", "addr", "flush", "eth0")
        self.run("ip", "addr", "add", f"{self.address6}/64", "dev", "eth0", "nodad")

    def unplug(self):
        _run("ip", "-n", self.switch, "link", "set", self.port, "down")

    def dropped(self):
        listing = json.loads(self.run("nft", "-j", "list", "ruleset"))["nftables"]
        steps = [step for item in listing for step in item.get("rule", {}).get("expr", [])]
        return sum(step["counter"]["packets"] for step in steps if "counter" in step)

    def traffic(self, direction):
        """Packets and bytes on eth0: "rx" or "tx"."""
        (link,) = json.loads(self.run("ip", "-j", "-s", "link", "show", "eth0"))
        return link["stats64"][direction]["packets"], link["stats64"][direction]["bytes"]

    def ip_counter(self, name):
        if self.address6:
            return int(self.run("grep", "-w", f"Ip6{name}", "/proc/net/snmp6").split()[1])
        names, values = self.run("grep", "^Ip:", "/proc/net/snmp").splitlines()
        return int(dict(zip(names.split(), values.split(), strict=True))[name])


def plug_in(nodes):
    """All at once."""
    commands = "".join(f"link set {node.port} up\n" for node in nodes)
    _run("ip", "-n", nodes[0].switch, "-batch", "-", stdin=commands)


class Lan:
    def __init__(self):
        self._name = f"ods{os.getpid()}x{next(_numbers)}"
        self._namespaces = []
        self._add_namespace(self._name)
        self._ip(
            self._name, "link add name bridge type bridge mcast_snooping 0", "link set bridge up"
        )

    def node(self, mtu=1500, offload=False):
        """Without offload, each datagram crosses the bridge alone, as it would cross a wire."""
        number = len(self._namespaces)
        node = Node(f"{self._name}h{number}", f"10.79.0.{number}", self._name, f"port{number}")
        self._add_namespace(node.namespace)
        self._ip(
            self._name,
            f"link add {node.port} mtu {mtu} type veth "
            f"peer name eth0 mtu {mtu} netns {node.namespace}",
            f"link set {node.port} master bridge up",
        )
        self._ip(
            node.namespace,
            f"addr add {node.address}/24 dev eth0",
            "link set eth0 up",
            "link set lo up",
        )
        if not offload:
            node.run(
                "ethtool", "-K", "eth0", "tx-udp-segmentation", "off", "tso", "off", "gso", "off"
            )
        return node

    def add_second_lan(self, nodes):
        """Gives each an eth1, on a bridge of its own. Its port's name has a b at the end."""
        self._ip(
            self._name, "link add name bridgeb type bridge mcast_snooping 0", "link set bridgeb up"
        )
        for node in nodes:
            self._ip(
                self._name,
                f"link add {node.port}b type veth peer name eth1 netns {node.namespace}",
                f"link set {node.port}b master bridgeb up",
            )
            address = node.address.replace("10.79.", "10.80.")
            self._ip(node.namespace, f"addr add {address}/24 dev eth1", "link set eth1 up")
            node.run("ethtool", "-K", "eth1", "tx-udp-segmentation", "off", "gso", "off")

    def cut(self, ports_from=(), ports_to=(), larger_than=0):
        """Make the bridges drop what comes from or goes to these ports, which no host can see
        in its link's state. It ends any earlier cut."""
        hooks = [("ingress", port) for port in ports_from] + [("egress", port) for port in ports_to]
        chains = [
            f'chain {hook}_{port} {{ type filter hook {hook} device "{port}" priority 0; '
            f"meta length > {larger_than} drop; }}"
            for hook, port in hooks
        ]
        rules = "\n".join(["flush ruleset", "table netdev cuts {", *chains, "}"])
        _run("ip", "netns", "exec", self._name, "nft", "-f", "-", stdin=rules)

    def close(self):
        for namespace in self._namespaces:
            _run("ip", "netns", "delete", namespace)

    def _add_namespace(self, name):
        _run("ip", "netns", "add", name)
        self._namespaces.append(name)

    def _ip(self, namespace, *commands):
        _run("ip", "-n", namespace, "-batch", "-", stdin="\n".join(commands) + "\n")
