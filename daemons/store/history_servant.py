"""Answers `history()` calls from a running recorder's store. See `odsbus._protocol.history`."""

import logging
import secrets
import string
from collections.abc import Callable, Iterable
from contextlib import closing
from types import SimpleNamespace
from typing import Any

import odsbus
from odsbus._protocol import history
from odsbus._protocol.subjects import MAX_KEY_BYTES
from odsbus.daemons._recording.backends import open_database
from odsbus.daemons._recording.database import Database, StoreError
from odsbus.daemons._recording.schema import read_header
from odsbus.daemons.store.history_pages import HistoryPages

_log = logging.getLogger("odsbus.record")


class HistoryServant:
    """Runs one call at a time, on a thread and a connection that recording does not use.

    `catch_up` waits briefly until all that has reached the recorder is in the store, and returns
    whether it is. `clock` gives the time that an event would get now.
    """

    def __init__(
        self, location: str, clock: Callable[[], float], catch_up: Callable[[], bool]
    ) -> None:
        self._location = location
        self._clock = clock
        self._catch_up = catch_up
        letters = string.ascii_letters + string.digits
        self._token = "".join(secrets.choice(letters) for _ in range(history.TOKEN_CHARACTERS))

    def serve(self, bus: odsbus.Bus, objects: Iterable[str]) -> None:
        """Returns once every host knows of it, which can take a lease."""
        patterns = [
            history.history_subject(one, recorder)
            for one in objects
            if len(one.encode()) <= MAX_KEY_BYTES  # A longer one matches no object.
            for recorder in (history.ANY_RECORDER, self._token)
        ]
        try:
            if patterns:
                bus.serve(patterns, SimpleNamespace(**{history.METHOD: self._answer}))
        except odsbus.Refused as error:
            _log.warning("it cannot answer history(), which needs relay = true: %s", error)
        except odsbus.Closed:
            pass

    def _answer(self, *arguments: object) -> object:
        key = history.key_of_history(odsbus.current_call().subject)
        match arguments:
            case []:
                return self._token
            case ["since", float(seconds)] if key and 0 < seconds < float("inf"):
                return self._page(key, self._clock() - seconds, 0, None)
            case ["after", int(after), int() | None as last] if key and after >= 0:
                return self._page(key, None, after, last)
        raise ValueError(f"this recorder knows no such request: {arguments!r:.100}")

    def _page(self, key: str, start: float | None, after: int, last: int | None) -> dict[str, Any]:
        is_current = last is None and self._catch_up()
        try:
            with closing(open_database(self._location, "read")) as database:
                return self._read(database, key, start, after, last, is_current).as_dict()
        except StoreError as error:
            raise StoreError(f"the recorder cannot read its store: {error}") from None

    def _read(
        self,
        database: Database,
        key: str,
        start: float | None,
        after: int,
        last: int | None,
        is_current: bool,
    ) -> history.HistoryPage:
        pages = HistoryPages(database, key)
        state, after = ([], after) if start is None else pages.state_at(start)
        header = read_header(database)
        events, after = pages.events(after, min(header.last, header.last if last is None else last))
        return history.HistoryPage(
            events=state + events,
            after=after,
            last=header.last,
            until=header.until or 0.0,
            is_current=is_current,
            now=self._clock(),
        )
