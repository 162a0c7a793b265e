"""The steps of `history()`: find the recorders of an object, and take the best of their answers."""

import math
from collections.abc import Callable
from typing import Any

from odsbus._client.core.calls.caller import PendingCall
from odsbus._client.core.client import ClientCore
from odsbus._client.core.history.timeline import Shown, Timeline
from odsbus._client.core.objects.watch_inbox import WatchInbox
from odsbus._client.core.objects.watched_objects import WatchedObjects
from odsbus._client.core.pending_result import Steps
from odsbus._errors import NoServant, Refused, RemoteError, Timeout
from odsbus._protocol import kinds
from odsbus._protocol.channel_specs import checked_timeout, positive
from odsbus._protocol.history import ANY_RECORDER, METHOD, HistoryPage, history_subject
from odsbus._protocol.subjects import object_key
from odsbus._results import Hole, PastState

HISTORY_S = 30.0
_MAX_SECONDS = 1e9
_PAGE_S = 10.0  # A recorder that takes longer for one page is given up.
_OTHERS_S = 1.0  # With one answer in hand, other recorders have this long to speak up.
_JOIN_S = 1.0  # How long to wait for a recorder that is behind the watch.
_POLL_S = 0.02


def history(
    core: ClientCore,
    wall_clock: Callable[[], float],
    domain: str,
    tag: str,
    seconds: float,
    watch: object,
    timeout: float | None,
) -> Steps[list[PastState | Hole]]:
    key, deadline = object_key(domain, tag).decode(), core.clock() + checked_timeout(timeout)
    if not isinstance(seconds, int | float):
        raise TypeError(f"seconds must be a number, not {type(seconds).__name__}")
    if (positive("seconds", seconds) or 0) > _MAX_SECONDS:
        raise ValueError(f"seconds must be at most {_MAX_SECONDS:.0f}, not {seconds}")
    shown = None if watch is None else _shown_by(watch, domain, tag)
    core.check_open()
    nobody = (
        f"no running recorder records {tag} in {domain}, or its host is out of reach: "
        "see `odsbus record` and `odsbus status`"
    )
    try:
        subject = history_subject(key, ANY_RECORDER)
        search = yield from core.calls.invoke_each(subject, METHOD, [], None, timeout)
    except NoServant:
        raise NoServant(nobody) from None
    best: _Fetch | None = None
    failure: Exception = NoServant(nobody)
    try:
        while token := (yield from _next_recorder(core, search, best)):
            fetch = _Fetch(core, wall_clock, key, token, deadline)
            try:
                yield from fetch.run(float(seconds), shown)
            except (NoServant, Timeout) as error:
                failure = Timeout(f"the recorder of {tag} did not finish its answer: {error}")
            except RemoteError as error:
                failure = error
            else:
                best = best if best and best.shortfall <= fetch.shortfall else fetch
                if not any(best.shortfall):
                    break
    finally:
        core.calls.abandon(search)
    if search.missing and (best is None or best.shortfall[0]):  # One of those may have it.
        raise Timeout(f"{', '.join(search.missing)} did not answer for the history of {tag}")
    if best is None or (best.shortfall[0] and not isinstance(failure, NoServant)):
        raise failure
    return best.timeline.result(best.offset_s())


def _shown_by(watch: Any, domain: str, tag: str) -> Shown:
    inbox = getattr(watch, "_inbox", None)
    if not isinstance(inbox, WatchInbox):
        raise TypeError(f"watch must be a watch, not {type(watch).__name__}")
    if inbox.spec["attributes"] is not None or "deadband" in inbox.spec:
        raise ValueError(
            "a watch with attributes or a deadband skips writes, so it cannot be joined"
        )
    entry = inbox.view.entries.get(tag) if inbox.spec["domain"] == domain else None
    if entry is None:
        raise ValueError(f"the watch does not show {tag} in {domain}: wait for its Created event")
    if not entry.revision:
        raise Refused(f"{tag} has no revision to join at: upgrade its owner and that one's daemon")
    # Stale as the events have said, and not by the clock: a Stale event may still follow.
    state = WatchedObjects({tag: entry}, lambda: lambda one: bool(one.stale))[tag]
    return Shown(state, kinds.unpack_claim(entry.claim).epoch)


def _next_recorder(core: ClientCore, search: PendingCall, best: "_Fetch | None") -> Steps[str]:
    """A recorder's token, or "" if no more will come. Other servants of the subject raise."""
    has_object = best is not None and not best.shortfall[0]
    deadline = min(search.deadline, core.clock() + _OTHERS_S if has_object else math.inf)
    while search.unread or (yield search.has_reply_or_ended, deadline):
        if not search.unread:
            if search.error and not has_object:
                raise search.error
            break
        token = search.unread.popleft().value
        if isinstance(token, str) and token.isalnum():
            return token
    return ""


class _Fetch:
    """Gets the whole history from one recorder, a page at a time."""

    def __init__(
        self,
        core: ClientCore,
        wall_clock: Callable[[], float],
        key: str,
        token: str,
        deadline: float,
    ) -> None:
        self.timeline = Timeline(key.partition(".")[2])
        self.shortfall = (True, math.inf, math.inf)
        self._core = core
        self._wall_clock = wall_clock
        self._subject = history_subject(key, token)
        self._deadline = deadline
        # This host's clock is ahead of the recorder's by at least, and by at most, so much.
        self._least_s, self._most_s = -math.inf, math.inf

    def offset_s(self) -> float:
        """The smallest correction that agrees with the answers: none if the clocks agree."""
        return min(max(0.0, self._least_s), self._most_s)

    def run(self, seconds: float, shown: Shown | None) -> Steps[None]:
        timeline, clock = self.timeline, self._core.clock
        first = page = yield from self._page("since", seconds)
        page = yield from self._follow(page, first.last)
        end, give_up_at = first, min(clock() + _JOIN_S, self._deadline - _JOIN_S)
        while shown and not timeline.has_reached(shown) and clock() < give_up_at:
            yield (lambda: None), clock() + _POLL_S
            end = yield from self._page("after", page.after, None)
            page = yield from self._follow(end, end.last)
        timeline.until = max(timeline.until, end.until)
        timeline.end(end.now, None if end.is_current else "the recorder has not stored this yet")
        lacks_object = timeline.shortfall()[0]
        if shown:
            timeline.end_at(shown)
        self.shortfall = (lacks_object, *timeline.shortfall()[1:])

    def _follow(self, page: HistoryPage, last: int) -> Steps[HistoryPage]:
        while page.after < last:
            page = yield from self._page("after", page.after, last)
        return page

    def _page(self, *arguments: object) -> Steps[HistoryPage]:
        left_s, asked_at = self._deadline - self._core.clock(), self._wall_clock()
        if left_s <= 0:
            raise Timeout("the time is up. Ask for fewer seconds, or give a longer timeout")
        calls = self._core.calls
        answer = yield from calls.invoke(self._subject, METHOD, arguments, min(left_s, _PAGE_S))
        try:
            page = HistoryPage.read(answer)
            self._least_s = max(self._least_s, asked_at - page.now)
            self._most_s = min(self._most_s, self._wall_clock() - page.now)
            for event in page.events:
                self.timeline.take(event)
        except (ValueError, TypeError) as error:
            raise RemoteError("ValueError", f"a recorder's answer is unreadable: {error}") from None
        return page
