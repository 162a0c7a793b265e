"""Queries the HTTP services that the configuration lists. A client can reach no other address."""

import base64
import contextlib
import http.client
import re
import socket
import threading
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import odsbus
from odsbus.daemons.link.content.message import MessageContent
from odsbus.daemons.link.settings import HttpService

MAX_BYTES = 16 << 20
_PATH = re.compile(r"(?:[\w~:-][\w~:.-]*(?:/|$))*", re.ASCII)


def target_of(service: HttpService, path: Any, parameters: Any) -> str:
    """The path and query string for a request. Raises ValueError."""
    url = urlsplit(service.url)
    if type(path) is not str or len(path) > 1000 or not _PATH.fullmatch(path) or "\n" in path:
        raise ValueError(
            "a path is names of letters, digits and _ ~ : . - between slashes, "
            "none with a dot first"
        )
    if type(parameters) is not dict or not all(type(one) is str for one in parameters.values()):
        raise ValueError("the parameters are a dict of texts")
    given = {name.strip().lower() for name in parameters}
    if fixed := given & {name.lower() for name, _ in parse_qsl(url.query, True)}:
        raise ValueError(f"the parameter {fixed.pop()} is fixed for this service")
    query = "&".join(filter(None, (url.query, urlencode(parameters))))
    path = f"{url.path.rstrip('/')}/{path}" if path else url.path or "/"
    return f"{path}?{query}" if query else path


def fetch(
    name: str, service: HttpService, target: str, body: str | bytes | None, timeout_s: float
) -> MessageContent:
    """It follows no redirect, and uses no proxy."""
    url, headers = urlsplit(service.url), {}
    kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
    connection = kind(url.hostname or "", url.port or kind.default_port, timeout=timeout_s)
    if url.username:
        login = unquote(f"{url.username}:{url.password or ''}")
        headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    data = body.encode() if isinstance(body, str) else body
    if data is not None:
        is_json = data.lstrip()[:1] in b"{["
        headers["Content-Type"] = "application/json" if is_json else "application/xml"
    is_late = threading.Event()

    def cut_off(line: socket.socket) -> None:
        is_late.set()
        with contextlib.suppress(OSError):
            line.shutdown(socket.SHUT_RDWR)

    try:
        with contextlib.closing(connection):
            connection.connect()
            # The socket's own time-out would never end an answer that arrives a byte at a time.
            timer = threading.Timer(timeout_s, cut_off, [connection.sock])
            timer.daemon = True
            timer.start()
            try:
                connection.request("GET" if data is None else "POST", target, data, headers)
                with connection.getresponse() as answer:
                    value: Any = answer.read(MAX_BYTES + 1)
                    is_cut = bool(answer.length)
            finally:
                timer.cancel()
    except (OSError, http.client.HTTPException) as error:
        if not (is_late.is_set() or isinstance(error, TimeoutError)):
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise odsbus.Error(f"the service {name} has failed: {cause}") from None
        is_late.set()
    if is_late.is_set():
        raise odsbus.Timeout(f"the service {name} did not answer within {timeout_s:g} s")
    if len(value) > MAX_BYTES or is_cut:
        raise odsbus.Error(f"the answer of {name} is cut short, or has over {MAX_BYTES >> 20} MB")
    media = answer.headers.get_content_type()
    if re.search("^text/|xml|json", media):
        with contextlib.suppress(UnicodeError, LookupError):
            value = value.decode(answer.headers.get_content_charset("utf-8"))
    described = {"status": answer.status, "content_type": media[:200]}
    return MessageContent(f"HTTP.{name}", value, name, described)
