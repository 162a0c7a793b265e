"""The checks of each host's own set-up, and of whether the hosts' set-ups agree."""

from collections import Counter
from collections.abc import Iterator
from operator import itemgetter

from odsbus._cli.text import counted, duration, listed, size
from odsbus.daemons.tools.doctor.findings import (
    FAULT,
    NOTE,
    OK,
    Evidence,
    Finding,
    SniffedHost,
    by_value,
    describe_groups,
    grouped,
)
from odsbus.transports.pgm.settings import EngineLimits

_GOOD_BUFFER_BYTES = EngineLimits().socket_buffer_bytes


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
    places = evidence.own_places
    found = [one for one in evidence.sniffed if one.place not in places and one.name not in heard]
    same_group = [one for one in found if one.group == status["group"]]
    return same_group or [one for one in found if (one.interface, status["group"]) in places]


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
        elif (where, group) not in evidence.own_places:
            own = listed(one for one, _ in evidence.own_places)
            text = f"wrong interface: the daemon is on {own}, but {where} hears {listed(names)}"
            cure = f"restart the daemon with --interface {where}"
            yield Finding("interface", FAULT, text, cure + " for that LAN" * ("lans" in status))
        else:
            text = f"wrong group: this host is in {group}, and {listed(names)} in {its_group}"
            yield Finding("interface", FAULT, text, "give every host the same --group")
    if down or places:
        return
    if status["local_only"]:
        text = "local only: nothing leaves this machine"
        cure = "to join other machines, give the daemon --interface; --search looks for a bus"
        yield Finding("interface", NOTE, text, cure)
    elif "lans" in status:
        lans = [
            f"{one['interface']} ({one['address']}) on LAN {one['lan']}" for one in status["lans"]
        ]
        yield Finding("interface", OK, f"{' and '.join(lans)}, in {group}")
    elif name:
        yield Finding("interface", OK, f"{name} is up, as {status['address']}, in {group}")
    else:
        yield Finding("interface", OK, f"connected to the NATS server {status.get('server')}")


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
        what = "an identity file" if "certificate" in evidence.status else "a --name"
        yield Finding("settings", FAULT, text, f"give each daemon {what} of its own")
    for name in sorted(evidence.reused_names):
        text = f"{name} is up, but an earlier host of that name is still expected"
        cure = f"if {name} has lost its state folder, run `odsbus saved forget-host {name}`"
        yield Finding("settings", FAULT, text, cure)
