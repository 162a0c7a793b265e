"""The arguments of `odsbus demo`. The work is imported on demand, to keep `--help` quick."""

from math import inf

import click

from odsbus._cli import seconds_option


@click.command(short_help="Run a simulated tower on three daemons.")
@seconds_option("--seconds", metavar="N", help="End after N seconds. Default: at Ctrl-C.")
@click.option("--web", is_flag=True, help="Show it in a browser, with switches that break it.")
def demo(seconds: float | None, web: bool) -> None:
    """Run a simulated tower on three daemons, and show the controllers' strips.

    The bus is the demo's own, and nothing leaves this machine. In a pipe, each event is a line.
    """
    from odsbus.daemons.demo import terminal_demo, web_demo

    (web_demo if web else terminal_demo).run(inf if seconds is None else seconds)
