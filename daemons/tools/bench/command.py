"""`odsbus bench`."""

import math
from contextlib import suppress
from typing import Any

import click

import odsbus
from odsbus._cli import number_type, one_json_option, seconds_option, socket_option
from odsbus._cli.terminal import exit_on_termination
from odsbus._cli.text import counted, print_line
from odsbus._protocol.values.json_form import plain, to_json
from odsbus.daemons.tools.bench.protocol import SUBJECTS

_SECONDS, _MAX_SECONDS = 10, 60
_SIZE, _MAX_SIZE = 100, 65536
_RATE, _BYTES_PER_S = 1000, 1_000_000
_rate = number_type("a number from 1 up, such as 5000", lambda n: 1 <= n < math.inf, takes_max=True)


@click.command()
@click.option("--respond", is_flag=True, help="Be the far end, until SIGTERM or Ctrl-C.")
@seconds_option(
    "--seconds", help=f"How long to measure, at most {_MAX_SECONDS}. Default: {_SECONDS}."
)
@click.option(
    "--rate",
    type=_rate,
    metavar="N|max",
    help=f"Messages a second. max is flat out, and delays all else on the bus. Default: {_RATE}, "
    "or fewer to stay within 1 MB a second.",
)
@click.option(
    "--size",
    type=click.IntRange(1, _MAX_SIZE),
    metavar="BYTES",
    help=f"Of each message's value. Default: {_SIZE}.",
)
@one_json_option
@socket_option
def bench(
    respond: bool,
    seconds: float | None,
    rate: float | None,
    size: int | None,
    as_json: bool,
    socket: str | None,
) -> None:
    """Measure round trips, throughput and loss from this host to every responder.

    Exits 1 if there is no responder, one of them fails, or a message is lost.

    \b
    odsbus bench --respond     on each far host
    odsbus bench               here
    """
    from odsbus.daemons.tools.bench import responder  # Here, so that `odsbus --help` stays quick.

    if respond and (as_json or (seconds, rate, size) != (None, None, None)):
        raise click.UsageError("--respond takes only --socket: give the rest to the measuring end")
    if seconds is not None and not 0 < seconds <= _MAX_SECONDS:
        raise click.UsageError(f"--seconds must be above 0, and at most {_MAX_SECONDS}")
    size = size or _SIZE
    with odsbus.connect(socket=socket) as bus:
        try:
            if respond:
                exit_on_termination()
                with suppress(KeyboardInterrupt):
                    responder.respond(bus)
            else:
                rate = rate or min(_RATE, _BYTES_PER_S / size)
                _measure(bus, seconds or _SECONDS, rate, size, as_json)
        except odsbus.Refused as error:
            needed = "`subscribe` and `serve`" if respond else "`publish`"
            raise click.ClickException(
                f"{error}. Under access rules, this user needs {needed} for {SUBJECTS}"
            ) from None


def _measure(bus: odsbus.Bus, seconds: float, rate: float, size: int, as_json: bool) -> None:
    from odsbus.daemons.tools.bench import measurement, table

    try:
        result = measurement.measure(bus, seconds, rate, size)
    except odsbus.NoServant:
        raise click.ClickException(
            "no responder: start `odsbus bench --respond` on the hosts to measure. "
            "If one is running, `odsbus doctor` looks for what keeps it away"
        ) from None
    print_line(to_json(result) if as_json else "\n".join(table.lines(result)))
    faults = [f"{table.label(one)}: {_fault(one)}" for one in result["responders"] if _fault(one)]
    if faults:
        raise click.ClickException(f"{'; '.join(faults)}. `odsbus doctor` looks for the cause")


def _fault(responder: dict[str, Any]) -> str | None:
    if responder["error"]:
        return plain(responder["error"])
    if responder["lost"] or responder["gaps"]:
        return f"{counted(responder['lost'], 'message')} lost, {counted(responder['gaps'], 'gap')}"
    return None
