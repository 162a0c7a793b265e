"""The arguments of the store's commands. The work is imported on demand, to keep `--help` quick."""

import os
import re
import sys
from contextlib import ExitStack, closing
from math import inf
from pathlib import Path

import click

import odsbus
from odsbus._cli import json_option, socket_option, speed, usage_errors
from odsbus._cli.text import counted, event_json, event_line, print_line
from odsbus._protocol.subjects import key_pattern
from odsbus.daemons._service import host_name, lifecycle
from odsbus.daemons._service.logs import LogStyle
from odsbus.daemons._service.options import days, moment, server_options

_FORMATS = {".csv": "csv", ".json": "json", ".jsonl": "json", ".parquet": "parquet", ".txt": "text"}

store_option = click.option(
    "--store",
    envvar="ODSBUS_STORE",
    required=True,
    metavar="PATH|URL",
    help="An SQLite file, or postgresql://USER@HOST/DATABASE. Default: $ODSBUS_STORE.",
)


@click.command(short_help="Keep messages and the events of objects in a store.")
@click.argument("patterns", nargs=-1, required=True, metavar="PATTERN...")
@store_option
@click.option(
    "--keep-days",
    type=lambda text: inf if text == "forever" else days(text),
    metavar="N|forever",
    help="Drop what is older. Default: as the store was last told, or forever.",
)
@click.option(
    "--durable/--no-durable",
    default=True,
    help="Whether ledgers keep certified messages for it while it is away. By default they do, "
    "as far as they have room.",
)
@click.option(
    "--lossless",
    is_flag=True,
    help="Ledgers keep all certified messages for it, even if they must then refuse publishers.",
)
@server_options
def record(
    patterns: tuple[str, ...],
    store: str,
    keep_days: float | None,
    durable: bool,
    lossless: bool,
    socket: str | None,
    log_style: LogStyle,
) -> None:
    """Record the subjects that match, with staleness and gaps. ODS.FRA.> is the domain FRA.

    \b
    odsbus record 'ODS.FRA.>' 'WX.>' --store tower.db
    odsbus record '>' --store postgresql://odsbus@archive/tower
    """
    from odsbus.daemons._recording.scope import scope_of
    from odsbus.daemons.store.recorder import Recorder
    from odsbus.daemons.store.writer import RecordingWriter

    if lossless and not durable:
        raise click.UsageError("--lossless cannot go with --no-durable")
    with usage_errors():
        scope = scope_of(patterns)
    with (
        lifecycle.running(log_style) as stopping,
        closing(RecordingWriter(store, keep_days)) as out,
    ):
        host_name.ask_daemon(socket)
        Recorder(out, scope, durable, socket, stopping, lossless).run()


@click.command(short_help="Show the objects of DOMAIN as they were.")
@click.argument("domain")
@click.argument("tags", default=">")
@store_option
@click.option("--at", type=moment, required=True, metavar="TIME", help="ISO 8601, or 'now'.")
@json_option
def state(domain: str, tags: str, store: str, at: float, as_json: bool) -> None:
    """Print the objects of DOMAIN at a past moment, as `odsbus watch --snapshot` would have.

    It exits with 1 if the recorder was not in sync then, or hosts were missing.

    \b
    odsbus state FRA --store tower.db --at 2026-03-05T12:30:00Z
    """
    from odsbus.daemons._recording.reader import open_recording

    with usage_errors():
        key_pattern(domain, tags)
    with open_recording(store) as recording:
        objects, sync_status = recording.snapshot(domain, at, tags)
    print_line("\n".join(map(event_json if as_json else event_line, [*objects, sync_status])))
    if isinstance(sync_status, odsbus.Gap):
        raise click.ClickException(f"the state may be wrong: {sync_status.reason}")
    if sync_status.missing:
        hosts = ", ".join(sync_status.missing)
        raise click.ClickException(f"the state may be incomplete, as nothing came from {hosts}")


@click.command(short_help="Play a recorded period into a domain.")
@store_option
@click.option("--domain", required=True, metavar="DOMAIN", help="It must have no live objects.")
@click.option("--source", metavar="DOMAIN", help="The recorded domain, if the store has several.")
@click.option("--from", "start", type=moment, metavar="TIME", help="Default: its beginning.")
@click.option("--to", "end", type=moment, metavar="TIME", help="Default: its end.")
@click.option("--speed", type=speed, default="1", metavar="FACTOR|max", help="Default: 1.")
@socket_option
def replay(
    store: str,
    domain: str,
    source: str | None,
    start: float | None,
    end: float | None,
    speed: float,
    socket: str | None,
) -> None:
    """Play recorded objects into DOMAIN, and recorded messages on DOMAIN.<subject>.

    \b
    odsbus replay --store tower.db --domain REVIEW --from 2026-03-05T12:30 --speed 10
    """
    from odsbus.daemons._recording.reader import iso, open_recording
    from odsbus.daemons.store.replay import Replayer, choose_source, clear_domain

    with open_recording(store) as recording, odsbus.connect(socket=socket) as bus:
        since, until = recording.period()
        with usage_errors():
            target, source = bus.domain(domain), choose_source(recording, source)
        start, end = max(start or since, since), min(inf if end is None else end, until)
        if start > end:
            recorded = f"{iso(since)} to {iso(until)}"
            raise click.UsageError(f"the period is empty: the store has {recorded}")
        clear_domain(target, is_source=domain == source)
        print_line(f"ready {iso(start)} to {iso(end)}, into {domain}")
        replayer = Replayer(bus, target)
        replayer.play(recording, source, start, end, speed)
    if replayer.left_out:
        count = counted(replayer.left_out, "event")
        raise click.ClickException(f"{count} could not be published: try a shorter domain")


@click.command(short_help="Ask a store in SQL, and export the rows.")
@click.argument("sql")
@store_option
@click.option(
    "--format",
    "form",
    type=click.Choice(sorted(set(_FORMATS.values()))),
    help="Default: by the name of the output; else text on a terminal, and csv in a pipe.",
)
@click.option("--json", "form", flag_value="json", help="The same as --format json.")
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE")
@click.option("--from", "start", type=moment, metavar="TIME", help="Of `tracks` and `alerts`.")
@click.option("--to", "end", type=moment, metavar="TIME", help="Of `tracks` and `alerts`.")
def query(
    sql: str,
    store: str,
    form: str | None,
    output: Path | None,
    start: float | None,
    end: float | None,
) -> None:
    """Run one statement that only reads. A recording is the views `events` and `calls`, or, by the
    time of the data, `tracks` and `alerts`.

    \b
    odsbus query --store tower.db "SELECT utc, tag, reason FROM events WHERE kind = 'stale'"
    odsbus query --store tower.db "SELECT * FROM events" --output all.parquet
    odsbus query --store tower.db "SELECT utc, aircraft, other FROM alerts WHERE rule = 'encounter'"
    """
    from odsbus.daemons._recording.backends import open_database
    from odsbus.daemons.store.export import WRITERS, unique_names
    from odsbus.daemons.store.traffic_views import reads_traffic, traffic_rows

    is_terminal = output is None and sys.stdout.isatty()
    form_of_output = _FORMATS.get(output.suffix.lower()) if output else None
    form = form or form_of_output or ("text" if is_terminal else "csv")
    if is_terminal and form in ("csv", "parquet"):
        raise click.UsageError(f"{form} is not safe for a terminal: give --output FILE, or a pipe")
    if output and re.sub("-(wal|shm)$", "", str(output.resolve())) == str(Path(store).resolve()):
        raise click.UsageError("--output is the store itself")
    with closing(open_database(store, "read")) as database, ExitStack() as stack:
        if reads_traffic(sql, database):
            period = -inf if start is None else start, inf if end is None else end
            names, rows = stack.enter_context(traffic_rows(database, sql, *period))
        elif (start, end) != (None, None):
            raise click.UsageError("--from and --to apply to `tracks` and `alerts`")
        else:
            names, rows = database.query(sql)
        if output is None:
            WRITERS[form](unique_names(names), rows, sys.stdout.buffer)
            sys.stdout.buffer.flush()
            return
        # A query that fails halfway must leave an earlier export whole.
        is_file = output.is_file() or not output.exists()
        draft = Path(f"{output.resolve()}.{os.getpid()}.part") if is_file else output
        try:
            with draft.open("wb") as file:
                if output.is_file():
                    os.fchmod(file.fileno(), output.stat().st_mode & 0o777)
                WRITERS[form](unique_names(names), rows, file)
            if is_file:
                draft.replace(output.resolve())
        finally:
            if is_file:
                draft.unlink(missing_ok=True)
