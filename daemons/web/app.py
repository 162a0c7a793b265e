"""The gateway's routes."""

import math
import os
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, RedirectResponse, Response
from starlette.routing import BaseRoute, Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from odsbus._protocol.values.json_form import to_json
from odsbus.daemons._service.local_users import LocalUsers
from odsbus.daemons.web.access import AccessMiddleware
from odsbus.daemons.web.health import HealthCollector
from odsbus.daemons.web.history import HistoryRoutes
from odsbus.daemons.web.session import BusEndpoint
from odsbus.daemons.web.settings import WebSettings

_HERE = Path(__file__).parent
_CLIENT = {"odsbus.js": "text/javascript", "odsbus.d.ts": "text/plain"}
# Should text ever reach the console as markup, it could still run nothing and fetch nothing.
_CONSOLE_POLICY = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'"


class _Files(StaticFiles):
    """Serves static files, but not hidden ones such as a folder's .git."""

    def lookup_path(self, path: str) -> tuple[str, os.stat_result | None]:
        if any(part.startswith(".") for part in Path(path).parts):
            return "", None
        return super().lookup_path(path)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await super().__call__(scope, receive, send)
        else:
            await send({"type": "websocket.close"})


def application(settings: WebSettings, bus_socket: str | Path | None) -> ASGIApp:
    routes: list[BaseRoute] = [WebSocketRoute("/bus", BusEndpoint(settings, bus_socket))]
    routes += [_file(f"/{name}", _HERE / "static" / name, kind) for name, kind in _CLIENT.items()]
    if settings.pages:
        routes.append(Mount("/pages", _Files(directory=settings.pages, html=True)))
    if settings.console:
        routes += _console(HealthCollector(bus_socket), HistoryRoutes(settings.store))
    elif settings.pages:
        routes.append(Route("/", RedirectResponse("pages/")))
    return AccessMiddleware(Starlette(routes=routes), settings, LocalUsers(bus_socket))


def _file(route: str, path: Path, kind: str, headers: dict[str, str] | None = None) -> Route:
    async def respond(_: Request) -> Response:
        return FileResponse(path, media_type=kind, headers=headers)

    return Route(route, respond)


def _console(health: HealthCollector, history: HistoryRoutes) -> list[BaseRoute]:
    async def report(request: Request) -> Response:
        try:
            since = float(request.query_params.get("since", -math.inf))
        except ValueError:
            return Response("since must be a number", 400, media_type="text/plain")
        return Response(to_json(health.report(since)), media_type="application/json")

    policy = {"content-security-policy": _CONSOLE_POLICY}
    return [
        _file("/", _HERE / "console" / "index.html", "text/html", policy),
        Route("/console/health", report),
        Route("/console/period", history.period),
        Route("/console/state", history.state),
        Mount("/console", _Files(directory=_HERE / "console")),
    ]
