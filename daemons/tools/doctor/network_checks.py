"""The checks of the network between the hosts: who hears whom."""

from collections.abc import Iterator

from odsbus._cli.text import listed
from odsbus._protocol.kinds import ANY_OTHER_HOST
from odsbus.daemons._survey.reports import IF_ALONE
from odsbus.daemons.tools.doctor import key_checks, lan_checks, setup_checks
from odsbus.daemons.tools.doctor.findings import (
    FAULT,
    NOTE,
    OK,
    Direction,
    Evidence,
    Finding,
    by_common_end,
)


def multicast(evidence: Evidence) -> Iterator[Finding]:
    status = evidence.status
    if not status["group"]:
        return
    elsewhere = setup_checks.heard_elsewhere(evidence)
    is_misplaced = not evidence.heard and setup_checks.is_misplaced(evidence, elsewhere)
    if is_misplaced or evidence.own_conditions("interface.down", "nats.down"):
        yield Finding("multicast", NOTE, "not checked, until the interface is cured")
    elif status.get("certificate", {}).get("revoked"):
        yield Finding("multicast", NOTE, "not checked, since this host is shut out")
    elif findings := [*_at_this_host(evidence), *_blocked(evidence), *_absent(evidence)]:
        yield from findings
    elif len(evidence.reports) > 1:
        hosts = listed(report["host"] for report in evidence.reports)
        yield Finding("multicast", OK, f"{_mode(evidence)} passes both ways between {hosts}")
    elif evidence.heard or key_checks.hosts_with_other_keys(evidence):
        yield Finding("multicast", NOTE, "other hosts are heard, but none could be asked")
    elif ANY_OTHER_HOST in status["missing"]:
        what = f"no other host is heard, and {evidence.name} has never heard one"
        yield _isolation_fault(evidence, what, f". {IF_ALONE}")
    else:
        yield Finding("multicast", NOTE, "this is the only host at its site")


def _mode(evidence: Evidence) -> str:
    return str(evidence.status["carrier"]) if evidence.uses_udp else "traffic"


def _cure(evidence: Evidence, out_of: list[str], into: list[str]) -> str:
    if not evidence.uses_udp:
        return "check the NATS cluster's routes, and the permissions of those hosts' NATS users"
    ends = [f"out of {listed(out_of)}"] * bool(out_of) + [f"in to {listed(into)}"] * bool(into)
    allow = f"let UDP to {evidence.status['group']} {' and '.join(ends)} (`nft list ruleset`)"
    if _mode(evidence) == "broadcast":
        return f"{allow}; broadcast crosses no router"
    reports = "MLD" if "[" in evidence.status["group"] else "IGMP"
    return f"{allow}, and {reports} too; a switch that snoops {reports} needs a querier"


def _dropped_here(evidence: Evidence) -> list[str]:
    """The hosts whose packets reach an interface of the daemon, but not its socket."""
    here = [one for one in evidence.sniffed if one.place in evidence.own_places]
    received = {one.name for one in here if not one.is_dropped} & evidence.heard
    return sorted({one.name for one in here if one.is_dropped} - received)


def _at_this_host(evidence: Evidence) -> Iterator[Finding]:
    status, here = evidence.status, [evidence.name]
    for condition in evidence.own_conditions("multicast.blocked"):
        if condition["host"]:  # It cannot send. Without a host, it only hears no others.
            yield Finding("multicast", FAULT, condition["text"], _cure(evidence, here, []))
    if dropped := _dropped_here(evidence):
        interfaces = listed(one for one, _ in evidence.own_places)
        text = (
            f"{_mode(evidence)} is blocked on its way in: packets from {listed(dropped)} reach "
            f"{interfaces}, and this host's firewall or rp_filter drops them"
        )
        cure = f"let UDP to {status['group']} in (`nft list ruleset`, `sysctl -ar rp_filter`)"
        yield Finding("multicast", FAULT, text, cure)


def _alive(evidence: Evidence) -> set[str]:
    """The hosts that some host hears."""
    alive = evidence.heard | {evidence.name}
    for report in evidence.reports:
        alive |= {host["name"] for host in report["hosts"] if host["heard"]} | {*report["unjoined"]}
    return alive


def blocked_directions(evidence: Evidence) -> set[Direction]:
    alive, directions = _alive(evidence) - evidence.reused_names, set[Direction]()
    for report in evidence.reports:
        directions |= {(report["host"], name) for name in report["unjoined"]}
        for host in report["hosts"]:
            if host["heard"] and not host["hears_us"]:
                directions.add((report["host"], host["name"]))
            elif not host["heard"] and host["state"] != "gone" and host["name"] in alive:
                directions.add((host["name"], report["host"]))
    explained = key_checks.unreadable_directions(evidence)
    explained |= {direction[::-1] for direction in explained}
    return directions - explained - {(name, evidence.name) for name in _dropped_here(evidence)}


def _blocked(evidence: Evidence) -> Iterator[Finding]:
    broken = blocked_directions(evidence)
    for _, directions in by_common_end(broken):
        senders = sorted({sender for sender, _ in directions})
        receivers = sorted({receiver for _, receiver in directions})
        how = "both ways" if all(one[::-1] in broken for one in directions) else "one way"
        way = f"from {listed(senders)} to {listed(receivers)}"
        text = f"{_mode(evidence)} is blocked {how}: it does not get {way}"
        cure = _cure(evidence, senders * (len(senders) == 1), receivers * (len(receivers) == 1))
        if any(len(one["keys"]) > 1 for one in evidence.reports if one["host"] in senders):
            cure = f"{key_checks.cure_during_change(listed(receivers))}. Otherwise {cure}"
        if lan_checks.faulty_hosts(evidence).intersection(senders + receivers):
            cure = "cure the faults of the LANs first: these hosts have no working LAN in common"
        yield Finding("multicast", FAULT, text, cure)


def _absent(evidence: Evidence) -> Iterator[Finding]:
    known = _alive(evidence) | key_checks.hosts_with_other_keys(evidence)
    known |= {one.name for one in setup_checks.heard_elsewhere(evidence)}
    known.update(_dropped_here(evidence))
    states = {
        host["name"]: host["state"]
        for report in sorted(evidence.reports, key=lambda report: report["own"])
        for host in report["hosts"]
        if host["name"] not in known
    }
    forget = "if a host is gone for good, run `odsbus saved forget-host NAME` once, on any host"
    if gone := sorted(name for name, state in states.items() if state == "gone"):
        text = f"the daemon was stopped on {listed(gone)}"
        yield Finding("multicast", FAULT, text, f"start it again; {forget}")
    silent = sorted(states.keys() - gone)
    if silent and not evidence.heard:
        what = f"no other host is heard, though {listed(silent)} should be"
        yield _isolation_fault(evidence, what, f"; {forget}")
    elif silent:
        text = f"no host hears {listed(silent)}: down, unplugged, or unable to send to the group"
        yield Finding("multicast", FAULT, text, f"run `odsbus doctor` there; {forget}")


def _isolation_fault(evidence: Evidence, what: str, other_cure: str) -> Finding:
    text = f"{what}: they are down, or {_mode(evidence)} is blocked on its way here"
    cure = (
        "run `odsbus doctor` on another host. If it is up, compare --group and --interface, then "
        f"{_cure(evidence, [], [evidence.name])}{other_cure}"
    )
    return Finding("multicast", FAULT, text, cure)
