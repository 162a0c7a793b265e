"""The HTTP server of `odsbus metrics`. It keeps no figures, so it never serves old ones."""

import contextlib
import logging
import socket
import socketserver
import sys
import threading
from concurrent.futures import Future
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

import odsbus
from odsbus._cli.text import listed
from odsbus._protocol.values.json_form import to_json
from odsbus._socket_path import SocketPath
from odsbus.daemons._service import lifecycle, logs, systemd
from odsbus.daemons._survey.reports import host_status
from odsbus.daemons.tools.metrics import families

_MAX_CONNECTIONS = 32  # Past it the oldest is closed, so idle ones cannot keep a scraper out.
_REQUEST_TIMEOUT_S = 10
# The conditions that break this host's guarantees. Others are only reported.
# Blocked multicast shows as a missing host or as one way, and matters only if there are others.
_UNHEALTHY = (
    *("interface.down", "multicast.one_way", "nats.", "site."),
    *("ledger.", "disk.full", "disk.failed", "files.exhausted"),
)

_log = logging.getLogger("odsbus.metrics")


def serve(address: tuple[str, int], bus_socket: SocketPath, stopping: threading.Event) -> None:
    host = f"[{address[0]}]" if ":" in address[0] else address[0]
    try:
        server = _MetricsServer(address, bus_socket)
    except OSError as error:
        raise odsbus.Error(
            f"cannot listen on {host}:{address[1]}: {error.strerror}. Give another --listen"
        ) from None
    with server:
        url = f"http://{host}:{server.server_address[1]}"
        lifecycle.ready(f"{url}/metrics and {url}/health", url)
        while not stopping.is_set():
            systemd.alive()
            server.handle_request()


def problems_of(status: dict[str, Any]) -> list[str]:
    if "error" in status:
        return [status["error"]]
    missing = [f"missing: {listed(status['missing'])}"] if status["missing"] else []
    lasting = status["conditions"]
    return missing + [one["text"] for one in lasting if one["topic"].startswith(_UNHEALTHY)]


class _MetricsServer(socketserver.ThreadingTCPServer):
    """Accepts a bounded number of connections, and fetches the daemon's status for them."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = _MAX_CONNECTIONS
    timeout = 0.2  # How long `handle_request` waits for a connection.

    def __init__(self, address: tuple[str, int], bus_socket: SocketPath) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self._bus_socket = bus_socket
        self._lock = threading.Lock()
        self._connections: dict[socket.socket, None] = {}
        self._pending: dict[bool, Future[dict[str, Any]]] = {}
        self._problems: list[str] = []
        super().__init__(address, _MetricsRequestHandler)

    def status(self, with_ledger: bool) -> dict[str, Any]:
        """Concurrent requests share one request to the daemon."""
        with self._lock:
            is_first = with_ledger not in self._pending
            answer = self._pending.setdefault(with_ledger, Future())
        if is_first:
            try:
                answer.set_result(self._fetch_status(with_ledger))
            except Exception as error:
                answer.set_exception(error)
            with self._lock:
                del self._pending[with_ledger]
        return answer.result()

    def _fetch_status(self, with_ledger: bool) -> dict[str, Any]:
        try:
            status = host_status(self._bus_socket, with_ledger)
            logs.name_host(status["host"])
        except (odsbus.Error, OSError) as error:
            status = {"error": str(error)}
        problems = problems_of(status)
        if problems != self._problems:
            self._problems = problems
            level = logging.WARNING if problems else logging.INFO
            text = f"unhealthy: {'; '.join(problems)}" if problems else "healthy again"
            _log.log(level, "%s", text, extra={"topic": "health"})
        return status

    def verify_request(self, request: Any, client_address: Any) -> bool:
        with self._lock:
            self._connections[request] = None
            if len(self._connections) > _MAX_CONNECTIONS:
                oldest = next(iter(self._connections))
                del self._connections[oldest]
                with contextlib.suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)
        return True

    def close_request(self, request: Any) -> None:
        with self._lock:
            self._connections.pop(request, None)
        request.close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # That is a client that has hung up.
            _log.exception("a request failed")


class _MetricsRequestHandler(BaseHTTPRequestHandler):
    """Answers /metrics and /health."""

    server: _MetricsServer
    timeout = _REQUEST_TIMEOUT_S

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            status = self.server.status(with_ledger=True)
            body = families.exposition(status, healthy=not problems_of(status))
            self._send(HTTPStatus.OK, families.CONTENT_TYPE, body)
        elif path == "/health":
            problems = problems_of(self.server.status(with_ledger=False))
            code = HTTPStatus.SERVICE_UNAVAILABLE if problems else HTTPStatus.OK
            text = to_json({"healthy": not problems, "problems": problems})
            self._send(code, "application/json", f"{text}\n".encode(errors="replace"))
        else:
            self._send(HTTPStatus.NOT_FOUND, "text/plain", b"try /metrics or /health\n")

    do_HEAD = do_GET

    def _send(self, code: HTTPStatus, content_type: str, body: bytes) -> None:
        self.send_response(code)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def version_string(self) -> str:
        return "odsbus"

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each scrape would bury what matters."""
