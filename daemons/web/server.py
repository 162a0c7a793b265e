"""Runs the gateway on Hypercorn, under trio."""

import logging
import socket
from functools import partial
from pathlib import Path
from typing import Any

import hypercorn
import hypercorn.trio
import trio

import odsbus
from odsbus.daemons._service import lifecycle
from odsbus.daemons._service.trio_lifecycle import feed_watchdog, stop_signals
from odsbus.daemons.web.app import application
from odsbus.daemons.web.session import MAX_REQUEST_BYTES
from odsbus.daemons.web.settings import WebSettings

# Hypercorn cannot cancel a write, so the kernel must end a connection that takes nothing.
_STUCK_MS = 10_000


def configured(settings: WebSettings) -> hypercorn.Config:
    config = hypercorn.Config()
    config.errorlog = logging.getLogger("odsbus.web.http")
    config.errorlog.setLevel(logging.WARNING)
    config.alpn_protocols = ["http/1.1"]
    config.include_server_header = False
    config.websocket_max_message_size = MAX_REQUEST_BYTES
    config.graceful_timeout = 0.2
    config.ssl_handshake_timeout = 10
    if settings.certificate:
        config.certfile, config.keyfile = str(settings.certificate), str(settings.private_key)
        config.keyfile_password = ""  # Or OpenSSL would ask the terminal for one.
        try:
            config.create_ssl_context()
        except OSError as error:
            raise odsbus.Error(
                f"cannot use the certificate {config.certfile} with the key {config.keyfile}: "
                f"{error.strerror}. Both must be PEM files, and the key have no password"
            ) from None
    return config


def serve(settings: WebSettings, bus_socket: str | Path | None) -> None:
    config, is_ipv6 = configured(settings), ":" in settings.address
    host = f"[{settings.address}]" if is_ipv6 else settings.address
    try:
        family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
        listener = socket.create_server((settings.address, settings.port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise odsbus.Error(
            f"cannot listen on {host}:{settings.port}: {cause}. Give another --port or --address"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _STUCK_MS)
    url = f"http{'s' if settings.certificate else ''}://{host}:{listener.getsockname()[1]}/"
    config.bind = [f"fd://{listener.detach()}"]
    trio.run(_serve, application(settings, bus_socket), config, url)


async def _serve(app: Any, config: hypercorn.Config, url: str) -> None:
    with stop_signals() as until_stopped:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(feed_watchdog)
            async with trio.open_nursery() as serving:
                run = partial(hypercorn.trio.serve, app, config, shutdown_trigger=until_stopped)
                await serving.start(run)
                lifecycle.ready(url)
            tasks.cancel_scope.cancel()
