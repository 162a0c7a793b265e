"""The checks of what the daemons have noticed themselves: loss, and other lasting troubles."""

from collections.abc import Iterator

from odsbus._cli.text import listed
from odsbus.daemons.tools.doctor.findings import (
    FAULT,
    NOTE,
    OK,
    Evidence,
    Finding,
    by_common_end,
    grouped,
)
from odsbus.daemons.tools.doctor.mtu_checks import explained_directions
from odsbus.daemons.tools.doctor.network_checks import blocked_directions

# The topics of advisories that another check explains.
_EXPLAINED = (
    *("interface.", "multicast.", "nats.down", "loss."),
    *("key.wrong", "host.alone", "host.duplicate"),
    *("lan.", "certificate.", "key.shared"),
)
_NOTES = ("site.", "config.pending")
_FREE_SPACE = "free space on that disk (`du -x` finds what fills it), or enlarge it"
RAISE_FILE_LIMIT = (
    "raise the daemon's limit on open files: at once with `prlimit --pid PID --nofile=N`, and for "
    "good with LimitNOFILE in its unit. Or stop a program that opens too many connections"
)
_CURES = {
    "consumer.lagging": (
        "make that program read faster, or give it less: a narrower pattern, or a watch with "
        "max_rate. If it may be that late, raise lag_warning_s under [limits] there"
    ),
    "host.slow": "see that host's loss and backlog in `odsbus top`; check its load and its link",
    "host.refused": "raise max_hosts on every host, or split the bus with routers",
    "host.down": "correct expect_hosts there, restart that daemon, and forget the wrong name",
    "site.down": "read the logs of the routers at both ends, and check the link between them",
    "site.listeners": "at the other sites, retire the listeners that are no longer used",
    "key.failed": "mend the key file there, and send the daemon SIGHUP",
    "config.failed": "mend the configuration file there, and send the daemon SIGHUP",
    "config.pending": "restart the daemon there, or undo the change and send it SIGHUP",
    "files.low": RAISE_FILE_LIMIT,
    "files.exhausted": RAISE_FILE_LIMIT,
    "disk.low": f"{_FREE_SPACE}. If it is ledger.db, `odsbus ledger` there shows who is behind",
    "disk.full": _FREE_SPACE,
    "disk.failed": "make the state folder writable there; `dmesg` shows errors of its disk",
    "ledger.full": "`odsbus ledger` there shows who is behind: start that listener, or retire it",
    "ledger.ids": "there, raise id_bytes or lower remember_ids_s under [limits], and restart",
    "ledger.retention": "bring the missing hosts back, or run `odsbus saved forget-host NAME`",
    "socket.lost": "there, restore the socket's folder, or stop what has taken the socket's path",
    "ledger.damaged": "run `odsbus ledger verify` there",
}


def troubles(evidence: Evidence) -> Iterator[Finding]:
    """Other active conditions. `host.slow` is only a symptom, if packets cannot get there."""
    reached, explained = {one["host"] for one in evidence.reports}, explained_directions(evidence)
    lasting = grouped(
        ((one["topic"], one["text"]), report["host"])
        for report in evidence.reports
        for one in report["conditions"]
        if not one["topic"].startswith(_EXPLAINED)
        and (
            one["topic"] != "host.slow"
            or (one["host"] in reached and (report["host"], one["host"]) not in explained)
        )
    )
    for (topic, text), hosts in lasting.items():
        level = NOTE if topic.startswith(_NOTES) else FAULT
        yield Finding("troubles", level, f"on {listed(hosts)}: {text}", _cure(topic, text))


def _cure(topic: str, text: str) -> str:
    # A write that has failed has one topic, whether a limit or the disk was the cause.
    if topic in ("ledger.full", "disk.failed") and "disk is full" in text:
        return _FREE_SPACE
    return _CURES.get(topic, "read the daemon's log there")


def loss(evidence: Evidence) -> Iterator[Finding]:
    measured = [one for one in evidence.reports if one["loss"]["window_s"]]
    if not measured or len(evidence.reports) < 2:
        return
    window = f"in the last {measured[0]['loss']['window_s']:g} s"
    percents = {
        (sender["name"], report["host"]): sender["percent"]
        for report in measured
        for sender in report["loss"]["senders"]
    }
    if not percents:
        yield Finding("loss", OK, f"no host that measures it has kept losing packets {window}")
    explained = explained_directions(evidence) | blocked_directions(evidence)
    for name, directions in by_common_end(percents.keys() - explained):
        directions.sort(key=lambda one: -percents[one])
        ways = listed((f"{percents[one]:.1f}% from {one[0]} to {one[1]}" for one in directions), 4)
        # With only two hosts, nothing shows at which end the fault is.
        ends = {name} if len(measured) > 2 else set(directions[0])
        where = "the cable, the switch port and `ip -s link`"
        if not evidence.uses_udp:
            where = "the NATS server's log for slow consumers, and the connection"
        cure = f"check {where} of {listed(sorted(ends))}. This clears once none is lost {window}"
        yield Finding("loss", FAULT, f"packets are being lost: {window}, {ways}", cure)
