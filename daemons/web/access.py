"""Checks the Host and Origin headers of every request, and its token or else its user."""

import contextlib
import hashlib
import hmac
import ipaddress
import re
from html import escape
from urllib.parse import quote

import anyio
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from odsbus.daemons._service.local_users import LocalUsers
from odsbus.daemons.web.caller import Caller
from odsbus.daemons.web.settings import WebSettings

_COOKIE_S = 400 * 86400  # The longest that browsers keep one. A display must survive a reboot.
_SIGN_IN = """<!doctype html><html lang="en"><meta charset="utf-8"><title>odsbus</title>
<meta name="color-scheme" content="dark light">
<form style="font: 16px system-ui; margin: 20vh auto; width: 24em"><h1>odsbus</h1><p>{}</p>{}
<input name="token" type="password" aria-label="Token" autofocus required size="30">
<button>Open</button></form></html>"""


class AccessMiddleware:
    """ASGI middleware that refuses unauthorised requests, and adds security headers."""

    def __init__(self, app: ASGIApp, settings: WebSettings, users: LocalUsers) -> None:
        self._app = app
        self._users = users
        self._settings = settings
        self._digests = [_digest(token) for token in settings.tokens]
        self._headers = {
            # Against clickjacking: another site must not show our pages in a frame.
            "content-security-policy": " ".join(["frame-ancestors 'self'", *settings.origins]),
            "x-content-type-options": "nosniff",
            "referrer-policy": "no-referrer",
            "cache-control": "no-cache",
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in self._headers.items():
                    MutableHeaders(scope=message).append(name, value)
            # Hypercorn reports a disconnect while it ends a response, and a FileResponse then
            # cancels this call. The connection would be neither closed nor timed out.
            is_last = message["type"] == "http.response.body" and not message.get("more_body")
            with anyio.CancelScope(shield=is_last):
                await send(message)

        answer = None
        if scope["type"] != "lifespan":
            request = HTTPConnection(scope)
            check_caller = self._check_token if self._digests else self._check_user
            answer = self._check_site(request) or check_caller(request)
        await (answer or self._app)(scope, receive, send_with_headers)

    def _check_site(self, request: HTTPConnection) -> Response | None:
        """Refuses other sites' pages, which can connect here under a host name of their choice."""
        host, origin = request.headers.get("host", "").lower(), request.headers.get("origin")
        name = re.sub(r":\d*$", "", host)
        if not (name in ("localhost", *self._settings.hosts) or _is_own_address(name, request)):
            why = f"the gateway does not answer to {name[:100]!r}: see --allow-host"
        elif origin not in (None, f"http://{host}", f"https://{host}", *self._settings.origins):
            why = f"pages from {str(origin)[:100]!r} may not use the gateway: see --allow-origin"
        else:
            return None
        Caller.of(request.scope).log_refusal(": %s", why)
        return PlainTextResponse(why, 403)

    def _check_user(self, request: HTTPConnection) -> Response | None:
        if why := self._users.refusal(request.scope["client"], request.scope["server"]):
            Caller.of(request.scope).log_refusal(": %s", why)
            cure = "Add the user to the socket's group, or give the gateway a --token-file"
            return PlainTextResponse(f"This browser is refused: {why}. {cure}.", 403)
        return None

    def _check_token(self, request: HTTPConnection) -> Response | None:
        cookie = f"odsbus-{request.scope['server'][1]}"  # Browsers share cookies across ports.
        in_address = request.query_params.get("token")
        is_page = request.scope["type"] == "http" and "html" in request.headers.get("accept", "")
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        given = in_address or (credentials if scheme.lower() == "bearer" else "")
        shown = _digest(given.strip()) if given else request.cookies.get(cookie, "")
        if not any(hmac.compare_digest(shown.encode(), one.encode()) for one in self._digests):
            if shown:
                Caller.of(request.scope).log_refusal(": its token is wrong")
            why = "That token is wrong." if shown else "This gateway needs its token."
            kept = [
                f'<input type="hidden" name="{escape(name)}" value="{escape(value)}">'
                for name, value in request.query_params.multi_items()
                if name != "token"
            ]
            page = HTMLResponse(_SIGN_IN.format(why, "".join(kept)), 401)
            return page if is_page else PlainTextResponse(why, 401, {"www-authenticate": "Bearer"})
        if not (in_address and is_page):
            return None
        # From here on the token is in a cookie, and out of the address bar.
        query = request.url.remove_query_params("token").query
        path = "/" + quote(request.scope["path"].lstrip("/"))
        onward = RedirectResponse(f"{path}?{query}" if query else path, 303)
        is_secure = request.scope["scheme"] == "https"
        onward.set_cookie(cookie, shown, _COOKIE_S, secure=is_secure, httponly=True)
        return onward


def _digest(token: str) -> str:
    return hashlib.sha256(b"odsbus web token 1 " + token.encode(errors="replace")).hexdigest()


def _is_own_address(name: str, request: HTTPConnection) -> bool:
    with contextlib.suppress(ValueError):
        ip = ipaddress.ip_address(name.strip("[]"))
        return ip.is_loopback or ip.is_unspecified or str(ip) == request.scope["server"][0]
    return False
