"""The checks of each host's own set-up, and of whether the hosts' set-ups agree."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import Any, TypeVar

from odsbus._cli.text import counted, duration, listed, size
from odsbus.daemons.tools.doctor.findings import FAULT, NOTE, OK, Evidence, Finding, SniffedHost
from odsbus.transports.pgm.settings import EngineLimits
from odsbus.transports.security.keys import WRONG_KEY_ADVICE

_T = TypeVar("_T")

_GOOD_BUFFER_BYTES = EngineLimits().socket_buffer_bytes
_NOTABLE_LOSS, _LOSS_SAMPLE_PACKETS = 0.01, 200
# The topics of advisories that another check explains.
_EXPLAINED = ("interface.", "multicast.", "key.wrong", "nats.down", "host.alone")
_CURES = {
    "host.slow": "see that host's loss and backlog in `odsbus top`; check its load and its link",
    "host.refused": "raise max_hosts on every host, or split the bus with routers",
    "site.down": "read the logs of the routers at both ends, and check the link between them",
    "key.failed": "mend the key file there, and send the daemon SIGHUP",
    "disk.failed": "free space for the state folder there, or make it writable",
    "ledger.full": "`odsbus ledger` there shows who is behind: start that listener, or retire it",
    "ledger.ids": "there, raise id_bytes or lower remember_ids_s under [limits], and restart",
    "ledger.retention": "bring the missing hosts back, or run `odsbus saved forget-host NAME`",
    "socket.lost": "there, restore the socket's folder, or stop what has taken the socket's path",
    "ledger.damaged": "run `odsbus ledger verify` there",
}


def grouped(pairs: Iterable[tuple[_T, str]]) -> dict[_T, list[str]]:
    """The names for each value, the commonest value first."""
    groups: dict[_T, list[str]] = {}
    for value, name in pairs:
        groups.setdefault(value, []).append(name)
    return dict(sorted(groups.items(), key=lambda item: -len(item[1])))


def by_value(evidence: Evidence, value_of: Callable[[Any], _T]) -> dict[_T, list[str]]:
    return grouped((value_of(report), report["host"]) for report in evidence.reports)


def describe_groups(groups: dict[Any, list[str]]) -> str:
    return "; ".join(f"{value} on {listed(names)}" for value, names in groups.items())


def daemon(evidence: Evidence) -> Iterator[Finding]:
    status = evidence.status
    others = counted(len(evidence.reports) - 1, "other host")
    text = f"{evidence.name} is up for {duration(status['uptime_s'])}, and {others} answered"
    yield Finding("daemon", OK, text)
    far = grouped((host["state"], host["name"]) for host in status["hosts"] if host["site"])
    for state, names in far.items():
        yield Finding("sites", NOTE, f"{state} at other sites, and not checked: {listed(names)}")


def heard_elsewhere(evidence: Evidence) -> list[SniffedHost]:
    """The hosts that the daemon would hear on another interface, or in another group."""
    status, heard = evidence.status, evidence.heard
    place = (status["interface"], status["group"])
    found = [one for one in evidence.sniffed if one.place != place and one.name not in heard]
    same_group = [one for one in found if one.group == status["group"]]
    return same_group or [one for one in found if one.interface == status["interface"]]


def is_misplaced(evidence: Evidence, found: list[SniffedHost]) -> bool:
    """Whether the hosts found are this host's intended bus, rather than a neighbouring one."""
    status = evidence.status
    if any(one.name in status["missing"] for one in found):
        return True
    ours = [one for one in found if status["local_only"] or one.key in (status["keys"] or [None])]
    return bool(ours) and not evidence.heard


def interface(evidence: Evidence) -> Iterator[Finding]:
    status = evidence.status
    name, group = status["interface"], status["group"]
    down = evidence.own_conditions("interface.down", "nats.down")
    for condition in down:
        cure = f"check its cable and `ip address show {name}`, or give the right --interface"
        nats = "check that a server of --group is up and can be reached, and its credentials"
        yield Finding("interface", FAULT, condition["text"], cure if name else nats)
    places = grouped((one.place, one.name) for one in heard_elsewhere(evidence))
    for (where, its_group), names in places.items():
        found = [one for one in heard_elsewhere(evidence) if one.place == (where, its_group)]
        if not is_misplaced(evidence, found):
            text = f"another bus is heard on {where}, in {its_group}: {listed(names)}"
            yield Finding("interface", NOTE, text)
        elif where != name:
            text = f"wrong interface: the daemon is on {name}, but {where} hears {listed(names)}"
            yield Finding("interface", FAULT, text, f"restart the daemon with --interface {where}")
        else:
            text = f"wrong group: this host is in {group}, and {listed(names)} in {its_group}"
            yield Finding("interface", FAULT, text, "give every host the same --group")
    if down or places:
        return
    if status["local_only"]:
        text = "local only: nothing leaves this machine"
        cure = "to join other machines, give the daemon --interface; --search looks for a bus"
        yield Finding("interface", NOTE, text, cure)
    elif name:
        yield Finding("interface", OK, f"{name} is up, as {status['address']}, in {group}")
    else:
        yield Finding("interface", OK, f"connected to the NATS server {status.get('server')}")


def hosts_with_other_keys(evidence: Evidence) -> set[str]:
    return {condition["host"] for _, condition in evidence.conditions("key.wrong")}


def keys(evidence: Evidence) -> Iterator[Finding]:
    own = evidence.status["keys"]
    # By the host that has another key: a host that reports it, preferably this one, and its words.
    here = [(evidence.name, one) for one in evidence.own_conditions("key.wrong")]
    reported = [*reversed(evidence.conditions("key.wrong")), *here]
    wrong = {one["host"]: (host, one["text"]) for host, one in reported}
    for name, (reporter, text) in sorted(wrong.items()):
        if evidence.heard:
            copy = f"copy the key file of {reporter} to {name}"
        elif len(wrong) > 1:
            copy = f"this host is the odd one out: copy the key file of {name} to {evidence.name}"
        else:
            copy = f"copy the bus's key file to whichever of {name} and {reporter} lacks it"
        cure = f"{copy}, and send that daemon SIGHUP; if it has no key, restart it with --key-file"
        said = "" if reporter == evidence.name else f"on {reporter}: "
        yield Finding("keys", FAULT, said + text.removesuffix(WRONG_KEY_ADVICE), cure)
    held = by_value(evidence, lambda report: " and ".join(report["keys"]) or "none")
    if len(held) > 1:
        cure = "finish the change of keys: give every host the same key file, and send SIGHUP"
        yield Finding("keys", NOTE, f"the hosts hold different keys: {describe_groups(held)}", cure)
    elif len(own) > 1:
        text = f"the bus is sealed with {own[0]}, but {' and '.join(own[1:])} still opens it"
        cure = "finish the change of keys: leave only the new one in each key file, and send SIGHUP"
        yield Finding("keys", NOTE, text, cure)
    elif not (own or evidence.status["local_only"]):
        cure = "make a key with `odsbus keygen`, and give every host --key-file"
        yield Finding("keys", NOTE, "no key: anyone on the network can read and forge", cure)
    elif not wrong:
        text = f"every host that answered has {' and '.join(own)}" if own else "none is needed"
        yield Finding("keys", OK, text)


def buffers(evidence: Evidence) -> Iterator[Finding]:
    sizes = by_value(evidence, itemgetter("receive_buffer_bytes", "socket_buffer_bytes"))
    sizes = {pair: names for pair, names in sizes.items() if pair[0]}
    small = [(given, asked) for given, asked in sizes if given < max(asked, _GOOD_BUFFER_BYTES)]
    for given, asked in small:
        names, wanted = sizes[given, asked], max(asked, _GOOD_BUFFER_BYTES)
        steps = [f"run `sysctl -w net.core.rmem_max={wanted}`"] if given < asked else []
        steps += [f"set socket_buffer_bytes = {wanted} under [limits]"] if asked < wanted else []
        shortfall = f"{size(given)}, not {size(wanted)}"
        text = f"small receive buffer on {listed(names)}: {shortfall}, which slows bursts"
        yield Finding("buffers", FAULT, text, f"there, {', '.join(steps)}, and restart the daemon")
    if sizes and not small:
        yield Finding("buffers", OK, f"at least {size(min(sizes)[0])} on every host that answered")


def versions(evidence: Evidence) -> Iterator[Finding]:
    running = by_value(evidence, lambda report: report["version"])
    site_hosts = [host for host in evidence.site_hosts if host["name"] in evidence.unanswered]
    reachable = [host for host in site_hosts if host["state"] == "up" and host["hears_us"]]
    if unreported := [host["name"] for host in reachable if not host["packets_unacknowledged"]]:
        text = f"no report came from {listed(unreported)}: an older release, or too busy to answer"
        cure = "run `odsbus status` there, and upgrade it if it is old"
        yield Finding("versions", FAULT, text, cure)
    if len(running) > 1:
        cure = "finish the upgrade: only adjacent releases are sure to work together"
        yield Finding("versions", NOTE, f"the releases differ: {describe_groups(running)}", cure)
    elif not unreported:
        yield Finding("versions", OK, f"every host that answered runs {evidence.status['version']}")


def settings(evidence: Evidence) -> Iterator[Finding]:
    leases = by_value(evidence, lambda report: f"{report['lease_s']:g} s")
    if len(leases) > 1:
        text = f"the leases differ: {describe_groups(leases)}"
        yield Finding("settings", FAULT, text, "give every host the same lease_s under [limits]")
    names = Counter(report["host"] for report in evidence.reports)
    for name in [name for name, count in names.items() if count > 1]:
        text = f"{names[name]} hosts are called {name}, so reports cannot tell them apart"
        yield Finding("settings", FAULT, text, "give each daemon a --name of its own")


def troubles(evidence: Evidence) -> Iterator[Finding]:
    """Other active conditions. `host.slow` for an unreachable host is only a symptom."""
    reached = {report["host"] for report in evidence.reports}
    lasting = grouped(
        ((one["topic"], one["text"]), report["host"])
        for report in evidence.reports
        for one in report["conditions"]
        if not one["topic"].startswith(_EXPLAINED)
        and (one["topic"] != "host.slow" or one["host"] in reached)
    )
    for (topic, text), hosts in lasting.items():
        cure = _CURES.get(topic, "read the daemon's log there")
        level = NOTE if topic.startswith("site.") else FAULT
        yield Finding("troubles", level, f"on {listed(hosts)}: {text}", cure)


def loss(evidence: Evidence) -> Iterator[Finding]:
    shares = []
    for report in evidence.reports:
        missed = report["packets_missed"]
        due = max(missed, report["counters"]["packets_received"])
        if due >= _LOSS_SAMPLE_PACKETS and missed >= due * _NOTABLE_LOSS:
            shares.append((missed / due, report["host"]))
    if shares:
        worst = listed(f"{share:.0%} on {host}" for share, host in sorted(shares, reverse=True))
        cure = "`odsbus top` shows whether that goes on; if so, see `ip -s link` and the switch"
        yield Finding("loss", NOTE, f"packets that have needed repair so far: {worst}", cure)
