"""The arguments of `odsbus web`. The server is imported on demand, since it needs an extra."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from odsbus._cli import file_option, usage_errors
from odsbus._cli.text import print_line
from odsbus._extras import needs_extra
from odsbus.daemons._service import config, host_name, logs
from odsbus.daemons._service.options import configured_server_options

_repeatable = partial(click.option, multiple=True)


@click.command(short_help="Serve the bus to browsers, and the console.")
@click.option("--port", type=click.IntRange(0, 65535), help="Default: 7590. 0 takes a free one.")
@click.option("--address", metavar="IP", help="Default: 127.0.0.1. Any other needs --token-file.")
@file_option("--token-file", help="Browsers must show one of its lines.")
@click.option(
    "--pages",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="FOLDER",
    help="Serve your own displays from it, under /pages/.",
)
@click.option("--store", metavar="PATH|URL", help="A recording, for the console's time slider.")
@_repeatable("--allow-invoke", "invoke", metavar="PATTERN", help="Pages may call these.")
@_repeatable("--allow-edit", "edit", metavar="DOMAIN.TAGS", help="Pages may edit these objects.")
@_repeatable("--allow-name", "names", metavar="NAME", help="Pages may take this client name.")
@_repeatable("--allow-host", "hosts", metavar="NAME", help="Browsers reach it by this name.")
@_repeatable("--allow-origin", "origins", metavar="URL", help="Pages from there may connect.")
@configured_server_options
def web(socket: str | None, log_format: str | None, check: bool, **options: Any) -> None:
    """Serve the bus to displays in browsers, and the operations console.

    Pages can only watch and subscribe, unless you allow more. Each --allow may be repeated.
    """
    from odsbus.daemons.web.settings import KEYS, read_settings

    document = config.load(options["config"], {"web": KEYS})
    with usage_errors():
        settings = read_settings(document.table("web"), options)
    style = logs.read_style(document, log_format)
    in_file = document.table("daemon").path("socket")
    with needs_extra("web", "the web gateway"):
        from odsbus.daemons.web import server
    if check:
        server.configured(settings)
        print_line("the configuration is good")
        return
    with logs.to_stderr(style):
        host_name.ask_daemon(socket or in_file)
        server.serve(settings, socket or in_file)
