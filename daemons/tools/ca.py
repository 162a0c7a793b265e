"""`odsbus ca`: issues and revokes the hosts' certificates."""

import re
import time
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

import odsbus
from odsbus._cli import PATH, json_option, socket_option, usage_errors
from odsbus._cli.text import counted, listed, print_line
from odsbus._protocol.subjects import check_host_name
from odsbus._protocol.values.json_form import to_json

_MAX_FILE_BYTES = 1024 * 1024
_LISTED = "{name}  {serial}  issued {issued:%Y-%m-%d %H:%M}Z  until {expires:%Y-%m-%d}  {state}"

_dir_option = click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default="odsbus-ca",
    envvar="ODSBUS_CA_DIR",
    show_envvar=True,
    help="The authority's folder. Default: odsbus-ca.",
)


@click.group()
def ca() -> None:
    """Issue and revoke the hosts' certificates."""


@ca.command()
@click.argument("name", default="odsbus")
@_dir_option
def init(name: str, folder: Path) -> None:
    """Make a certificate authority for one bus. NAME is what its certificates call it."""
    # The library is imported in each command, so that `odsbus --help` stays quick.
    from odsbus.transports.security.authority import create_authority

    create_authority(folder, _checked(name))
    print_line(f"made the authority {name} in {folder}. Keep ca.key off the bus's hosts")


@ca.command()
@click.argument("name")
@click.option("--out", type=PATH, metavar="FILE", help="Default: NAME.pem. It never overwrites.")
@click.option("--days", type=click.IntRange(1, 36_500), default=730, help="Default: 730.")
@_dir_option
def issue(name: str, out: Path | None, days: int, folder: Path) -> None:
    """Write an identity file for the host NAME, with a new private key."""
    from odsbus.transports.security.authority import open_authority

    if "/" in _checked(name) and not out:
        raise click.UsageError("a name with / needs --out")
    out = out or Path(f"{name}.pem")
    with open_authority(folder) as authority:
        issued = authority.issue(name, days, out)
    print_line(f"wrote {out}: {name}, serial {issued.serial:x}, until {issued.expires:%Y-%m-%d}")


@ca.command("list")
@_dir_option
@json_option
def list_certificates(folder: Path, as_json: bool) -> None:
    """List the certificates that the authority has issued."""
    from odsbus.transports.security.authority import BACKDATED, open_authority

    with open_authority(folder) as authority:
        for one, is_revoked in authority.issued():
            state = "expired" if one.expires < datetime.now(UTC) else "valid"
            fields = {"name": one.name, "serial": f"{one.serial:x}", "expires": one.expires}
            fields["issued"] = one.starts + BACKDATED
            fields["state"] = "revoked" if is_revoked else state
            line = _LISTED.format_map(fields)
            print_line(to_json(fields) if as_json else line)


@ca.command()
@click.argument("name")
@click.option("--serial", metavar="HEX", help="Only this one of the host's certificates.")
@click.option("--force", is_flag=True, help="Even a --serial that is in use, or this host's own.")
@_dir_option
@socket_option
def revoke(name: str, serial: str | None, force: bool, folder: Path, socket: str | None) -> None:
    """Revoke the certificates of the host NAME, and shut it out of the bus.

    It hands the new list to this host's daemon, and waits until every host has changed its key.
    """
    from odsbus.transports.security.authority import open_authority

    with open_authority(folder) as authority:
        issued = [one.certificate for one in authority.issued()]
        serials = [one.serial for one in issued if one.name == name]
        if not (serials or (serial and force)):
            known = listed({one.name for one in issued}) if issued else "none"
            raise click.ClickException(f"no certificate was issued to {name!r}. Hosts: {known}")
        if serial is not None:
            wanted = serial.replace(":", "").lower().lstrip("0")
            serials = [one for one in serials if f"{one:x}" == wanted]
            if (
                not serials
                and force
                and re.fullmatch("[0-9a-f]{1,40}", wanted)
                and int(wanted, 16) < 1 << 159
            ):
                serials = [int(wanted, 16)]  # A folder from a backup lacks later certificates.
            if not serials:
                raise click.ClickException(f"{name} has no such serial: see `odsbus ca list`")
        if not force:
            _refuse_likely_mistake(name, serials if serial else [], socket)
        der, path = authority.revoke(serials), authority.list_path
    print_line(f"revoked {counted(len(serials), 'certificate')} of {name}, in {path}")
    try:
        progress = _publish([der], socket)
    except (odsbus.NoDaemon, odsbus.Refused) as error:
        raise click.ClickException(
            f"the bus has NOT been told: {error}. Copy {path} to any host of the bus, and there "
            f"run `odsbus ca publish {path.name}`"
        ) from None
    others = [one for one in progress["in_use"] if one["name"] == name and not serial]
    if others:
        raise click.ClickException(
            f"{name} is NOT shut out: it uses the certificate {others[0]['serial']} from "
            f"{others[0]['authority']}, which {folder} has no record of. Revoke it with the "
            "folder that issued it, or give that number as --serial, with --force"
        )
    _report(progress)


@ca.command()
@click.argument("file", type=PATH)
@socket_option
def publish(file: Path, socket: str | None) -> None:
    """Give the bus the revocation list (CRL) in FILE, as PEM or DER.

    It waits until every host has changed its key. Repeating it is harmless.
    """
    from odsbus.transports.security.revocations import lists_in_file

    with open(file, "rb") as opened:
        data = opened.read(_MAX_FILE_BYTES + 1)
    lists = lists_in_file(data) if len(data) <= _MAX_FILE_BYTES else []
    if not lists:
        raise click.ClickException(f"{file} holds no revocation list (CRL), or is over 1 MB")
    _report(_publish(lists, socket))


def _checked(name: str) -> str:
    from odsbus.transports.security.authority import MAX_NAME_BYTES

    with usage_errors():
        if len(check_host_name(name).encode()) > MAX_NAME_BYTES or name != name.strip():
            raise ValueError(
                f"bad name {name[:70]!r}: a certificate takes up to {MAX_NAME_BYTES} bytes, "
                "with no space at either end"
            )
    return name


def _refuse_likely_mistake(name: str, chosen: list[int], socket: str | None) -> None:
    """`chosen` has the serial number, if one was given. Without a daemon, nothing is known."""
    try:
        with odsbus.connect(socket=socket) as bus:
            own_name, in_use = bus.status()["host"], bus._request("revocation_progress")["in_use"]
    except (odsbus.NoDaemon, odsbus.Refused):
        return
    if any(int(one["serial"], 16) in chosen for one in in_use):
        problem = f"{name} is using that certificate, and would be shut out"
    elif name == own_name and not chosen:
        problem = f"{name} is this host, which would be shut out"
    else:
        return
    raise click.ClickException(f"{problem}. That cannot be undone: add --force if you mean it")


def _publish(lists: list[bytes], socket: str | None) -> dict[str, Any]:
    """Returns how far the hosts have got."""
    with odsbus.connect(socket=socket) as bus:
        status = bus.status()
        if problem := bus._request("revoke", lists=lists):
            raise click.ClickException(f"the bus has NOT taken the list: {problem}")
        # A host takes old keys for a lease after it has heard of the revocation.
        until, progress = time.monotonic() + 3 * status["lease_s"], dict[str, Any]()
        while not progress or (progress["waiting"] and time.monotonic() < until):
            time.sleep(0.05)
            progress = bus._request("revocation_progress")
    if status["host"] in progress["revoked"]:
        raise click.ClickException(
            "this host is now shut out, and so cannot see whether the others have the list: "
            "publish it again on one of them"
        )
    return progress


def _report(progress: dict[str, Any]) -> None:
    if progress["done"]:
        print_line(f"applied, with new keys, on {listed(progress['done'])}")
    if absent := progress["absent"]:
        print_line(f"not heard: {listed(absent)}. Each learns of it from the first host it hears")
    if revoked := progress["revoked"]:
        forget = "If a host is gone for good, run `odsbus saved forget-host NAME`"
        print_line(f"shut out, now or before: {listed(revoked)}. {forget}")
    if shared := progress["with_shared_key"]:
        raise click.ClickException(
            f"the shared key is still taken by {listed(shared)}, so whoever has it is NOT shut "
            "out: give each an identity_file, and remove its key_file"
        )
    if waiting := progress["waiting"]:
        raise click.ClickException(
            f"no new key has come from {listed(waiting)}: run `odsbus doctor`"
        )
