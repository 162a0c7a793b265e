"""The routes behind the console's time slider."""

import math
from collections.abc import Callable
from typing import Any

import trio
from starlette.requests import Request
from starlette.responses import Response

import odsbus
from odsbus._protocol import stamps
from odsbus._protocol.subjects import key_pattern
from odsbus._protocol.values.json_form import to_json
from odsbus.daemons._recording.reader import Recording, open_recording
from odsbus.daemons._recording.recorded_state import RecordedObject
from odsbus.daemons._recording.scope import matches

_READERS = 2
_MAX_WAITING = 16
_MAX_HOLES = 200


class HistoryRoutes:
    """Answers queries on a recording. It is opened for each request, so it may come and go."""

    def __init__(self, store: str | None) -> None:
        self._store = store
        self._readers = trio.CapacityLimiter(_READERS)

    async def period(self, _: Request) -> Response:
        def read(recording: Recording) -> dict[str, Any]:
            since, until = recording.period()
            holes = recording.holes(_MAX_HOLES)
            return {"since": since, "until": until, "domains": recording.domains(), "holes": holes}

        if self._store is None:
            return Response("null", media_type="application/json")
        return await self._answer(read)

    async def state(self, request: Request) -> Response:
        asked = request.query_params
        domain, tags = asked.get("domain", ""), asked.get("tags", ">")
        try:
            key_pattern(domain, tags)
            if not math.isfinite(at := float(asked.get("at", "nan"))):
                raise ValueError("at must be a time in Unix seconds")
        except ValueError as error:
            return _refusal(error, 400)

        def read(recording: Recording) -> dict[str, Any]:
            state, _ = recording.state_at(at, domain)
            shown = [
                [tag, one.attributes, one.stale, _details(one)]
                for tag, one in sorted(state.domains.get(domain, {}).items())
                if tags == ">" or matches(tags, tag)
            ]
            standing = state.sync_status(domain, tags, at)
            if isinstance(standing, odsbus.Gap):
                return {"objects": shown, "missing": [], "gap": standing.reason}
            return {"objects": shown, "missing": standing.missing, "gap": None}

        return await self._answer(read)

    async def _answer(self, read: Callable[[Recording], object]) -> Response:
        def work(store: str) -> str:
            with open_recording(store) as recording:
                return to_json(read(recording))

        if self._store is None:
            return _refusal("the gateway has no --store", 404)
        if self._readers.statistics().tasks_waiting >= _MAX_WAITING:
            return _refusal("too many are looking into the store at once", 503)
        try:
            text = await trio.to_thread.run_sync(work, self._store, limiter=self._readers)
        except odsbus.Error as error:
            return _refusal(error, 503)
        return Response(text, media_type="application/json")


def _details(recorded: RecordedObject) -> dict[str, Any]:
    times = stamps.datetimes(recorded.times.items())
    reason = recorded.reason if recorded.stale else None
    return {"owner": recorded.owner, "reason": reason, "times": times}


def _refusal(why: object, status: int) -> Response:
    return Response(str(why), status, media_type="text/plain")
