"""`odsbus status`: shows this host's view of the bus."""

from collections.abc import Iterator
from typing import Any

import click

from odsbus._cli import one_json_option, socket_option
from odsbus._cli.text import counted, duration, listed, print_line, size
from odsbus._protocol.kinds import ANY_OTHER_HOST
from odsbus._protocol.values.json_form import plain, to_json
from odsbus.daemons._survey.load import reader_state
from odsbus.daemons._survey.reports import IF_ALONE, host_status


@click.command()
@one_json_option
@socket_option
def status(as_json: bool, socket: str | None) -> None:
    """Show this host's view of the bus. Exits 1 with no daemon, if a host is missing, or if one
    of two LANs has a fault."""
    report = host_status(socket)
    print_line(to_json(report) if as_json else "\n".join(_lines(report)))
    if ANY_OTHER_HOST in report["missing"]:
        raise click.ClickException(
            f"{plain(report['host'])} has never heard another host, so no watch here is synced. "
            f"`odsbus doctor` looks for the cause. {IF_ALONE}"
        )
    if report["missing"]:
        raise click.ClickException(
            f"missing: {listed(report['missing'])}. `odsbus doctor` looks for the cause. If a host "
            "is gone for good, `odsbus saved forget-host NAME` has every host stop expecting it"
        )
    lans = report.get("lans", [])
    if faults := [f"LAN {lan['lan']} at {one['host']}" for lan in lans for one in lan["faults"]]:
        raise click.ClickException(f"a fault on {listed(faults)}: `odsbus doctor` gives the cure")


def _lines(report: dict[str, Any]) -> Iterator[str]:
    counters = report["counters"]
    where = "local only" if report["local_only"] else f"{report['interface']} {report['address']}"
    if report.get("carrier") == "nats":
        where = f"NATS server {report['server'] or 'NOT REACHED'}"
    mtu = f", MTU {report['mtu']}" if report.get("mtu") and not report["local_only"] else ""
    uptime = duration(report["uptime_s"])
    yield f"host     {plain(report['host'])}, odsbus {report['version']}, up {uptime}"
    keys = " and ".join(report["keys"]) or "none"
    if "lans" in report:
        where, mtu = "two LANs", ""
    key = f", key {keys}" if report["keys"] or "certificate" not in report else ""
    yield f"network  {where}{mtu}, group {report['group'] or 'none'}{key}"
    yield from _lans(report)
    if own := report.get("certificate"):
        state = "REVOKED" if own["revoked"] else f"until {own['expires'][:10]}"
        known = counted(own["revocations"], "revocation")
        yield f"identity {own['serial']} from {plain(own['authority'])}, {state}, {known} known"
        if len(own["authorities"]) > 1:
            yield f"trusts   {'; '.join(own['authorities'])}"
    yield f"objects  {report['objects']} owned here, {report['watched_objects']} watched"
    yield (
        f"packets  {counters['packets_sent']} sent, {counters['packets_received']} received, "
        f"{report['queued_packets']} waiting to be sent"
    )
    yield (
        f"repairs  {counters['repairs_sent']} sent, {counters['repairs_received']} received, "
        f"{counted(counters['unrepaired_losses'], 'loss')} beyond repair"
    )
    if report["hosts"] and (loss := report.get("loss")):
        yield f"loss     {loss['percent']:.1f}% missed at first, in the last {loss['window_s']:g} s"
    dropped = [
        f"{count} {name.removeprefix('dropped_').replace('_', ' ')}"
        for name, count in counters.items()
        if name.startswith("dropped_") and count
    ]
    if dropped:
        yield f"dropped  {', '.join(dropped)}"
    if report["ledger_in_use"]:
        yield f"ledger   {_ledger(report['ledger'])}"
    if disk := report.get("state_disk"):
        yield f"disk     {size(disk['free_bytes'])} free of {size(disk['size_bytes'])}"
    for route in report["routes"]:
        way = f"by the router on {plain(route['relay'])}, {counted(route['hops'], 'hop')}"
        late = ", NOTHING RECENT COMES" if route["late"] else ""
        yield f"site     {plain(route['site'])} {way}{late}"
    for trouble in report["troubles"]:
        yield f"TROUBLE  {plain(trouble)}"
    yield f"\nother hosts: {len(report['hosts'])}"
    yield from map(_host, report["hosts"])
    yield f"\nclients: {len(report['clients'])}"
    yield from map(_client, report["clients"])


def _lans(report: dict[str, Any]) -> Iterator[str]:
    for lan in report.get("lans", []):
        at = listed(fault["host"] for fault in lan["faults"])
        where = f"{lan['interface']} {lan['address'] or 'without an address'}, MTU {lan['mtu']}"
        yield f"LAN {lan['lan']}    {where}, {f'FAULT at {at}' if at else 'no fault'}"
    if single := report.get("single_lan_hosts"):
        yield f"one LAN  {listed(single)}"


def _ledger(ledger: dict[str, Any] | None) -> str:
    if ledger is None:
        return "DOES NOT ANSWER"
    owed = sum(listener["backlog"] for listener in ledger["listeners"])
    behind = listed(listener["name"] for listener in ledger["listeners"] if listener["backlog"])
    used = f"{size(ledger['used_bytes'])} of {size(ledger['limit_bytes'])}"
    oldest_s = max((listener["oldest_s"] or 0 for listener in ledger["listeners"]), default=0)
    to = f" to {behind}, the oldest for {duration(oldest_s)}" if behind else ""
    return f"{used}, {counted(owed, 'message')} owed{to}"


def _host(host: dict[str, Any]) -> str:
    is_up = host["state"] == "up"
    notes = [f"{'up' if is_up else host['state'].upper()} for {duration(host['for_s'])}"]
    if host["hears_us"] is False:
        notes.append("DOES NOT HEAR THIS HOST")
    elif is_up and not (host["in_pace"] or host["site"]):
        notes.append("NOT FLOW-CONTROLLED")
    if host["packets_missed"]:
        notes.append(f"{counted(host['packets_missed'], 'packet')} missed")
    if host.get("loss_percent"):
        notes.append(f"{host['loss_percent']:.1f}% lately")
    where = "other site" if host["site"] else host["address"] or ""
    return f"  {plain(host['name']):<20} {where:<15} {', '.join(notes)}"


def _client(client: dict[str, Any]) -> str:
    held = {
        "subscription": client["subscriptions"],
        "watch": client["watches"],
        "servant": client["servants"],
        "object": client["objects"],
        "lookup": client.get("lookups"),  # A daemon of the first release gives none.
        "gap": client["gaps"],
    }
    notes = [counted(count, noun) for noun, count in held.items() if count]
    if client.get("takes_edits"):
        notes.append("takes edits")
    state = reader_state(client)
    if state in ("silent", "slow"):
        notes.append(f"{state.upper()} with {client['backlog_bytes']} bytes unread")
    if state == "lagging" or (client.get("lag_s") or 0) >= 1:
        notes.append(f"{'LAGGING ' * (state == 'lagging')}{duration(client['lag_s'])} behind")
    return f"  {plain(client['name']):<20} pid {client['pid']:<11} {', '.join(notes)}".rstrip()
