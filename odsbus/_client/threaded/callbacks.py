"""Runs callbacks: each one serially, and none held up by another.

One worker at a time waits for input. When it finds some, it first makes sure that another worker
takes over, and only then calls the application. So there is at most one worker for each callback
that is running, and one that waits. If the system refuses a thread, the maintenance thread tries
again at every tick, and meanwhile the existing workers take the callbacks in turn.
"""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic, sleep
from typing import Any

from odsbus._client.core.inbox import Inbox
from odsbus._client.driver_base import log
from odsbus._client.threaded.driver import ThreadedDriver
from odsbus._client.threads_and_exit import start_thread
from odsbus._errors import Closed

Dispatch = Callable[[Callable[[], None]], object]

_IDLE_WORKER_S = 10.0
_DISPATCH_RETRY_S = 0.1
_TURN_S = 0.01  # How long one callback may go on before the others, or a GUI, get a turn.


@dataclass(eq=False, slots=True)
class _Job:
    """An inbox and the callback that gets its events."""

    inbox: Inbox
    callback: Callable[[Any], object]
    scheduled: bool = False
    failing: bool = False


class CallbackRunner:
    """The pool of worker threads that run one connection's callbacks.

    The driver's lock guards the jobs, and `_pool` guards the counts of workers. Only the workers
    and the maintenance thread take `_pool`, so no signal handler can interrupt its holder.
    """

    def __init__(self, driver: ThreadedDriver, dispatch: Dispatch | None) -> None:
        self._driver = driver
        self._dispatch = dispatch
        self._ready: deque[_Job] = deque()
        self._pool = threading.Lock()
        self._needed = threading.Condition(self._pool)
        self._idle = 0
        self._watching = self._starved = False
        self._refusal: str | None = None  # Why the last attempt to start a worker failed.

    def add(self, inbox: Inbox, callback: Callable[[Any], object]) -> _Job:
        """Call this from an action or a step that the driver runs."""
        job = _Job(inbox, callback)
        inbox.on_ready = partial(self._schedule, job)
        self._resume(job)
        self._driver.on_tick = self._ensure_worker
        self._driver.wake_maintenance()
        return job

    def _schedule(self, job: _Job) -> None:
        if not job.scheduled:
            job.scheduled = True
            self._ready.append(job)

    def _resume(self, job: _Job) -> None:
        job.scheduled = False
        if job.inbox.ended is None and job.inbox.has_input():
            self._schedule(job)
            self._driver.wake()

    def _ensure_worker(self) -> None:
        if self._driver.core.closed:
            return
        if not self._watching:
            self._call_worker()
        refusal = self._refusal
        if refusal and self._ready and not (self._watching or self._starved):
            self._starved = True
            log.warning("callbacks are starved, and their events wait: %s", refusal)
        elif self._starved and not refusal:
            self._starved = False
            log.warning("callbacks have enough threads again")

    def _call_worker(self) -> None:
        """Make sure that some worker waits for input, if a thread can be had."""
        with self._pool:
            if self._watching:
                return
            if self._idle:
                self._needed.notify()
                return
            self._idle += 1
        try:
            start_thread(self._work, "odsbus-callback")
            self._refusal = None
        except RuntimeError as error:
            self._refusal = str(error)
            with self._pool:
                self._idle -= 1

    def _work(self) -> None:
        while job := self._next_job():
            self._call_worker()
            if self._dispatch is None:
                self._run(job)
            else:
                self._dispatch_job(job, self._dispatch)
            if self._driver.inherited:  # The callback has forked, and this is the child.
                return
            with self._pool:
                self._idle += 1

    def _next_job(self) -> _Job | None:
        """None if this worker is no longer needed."""
        with self._pool:
            while self._watching and self._needed.wait(_IDLE_WORKER_S):
                pass
            self._idle -= 1
            if self._watching:
                return None
            self._watching = True
        job = None
        try:
            job = self._driver.wait(self._take_job)
        except Closed:
            pass
        finally:
            with self._pool:
                self._watching = False
                if job is None:
                    self._needed.notify_all()
        return job

    def _take_job(self) -> _Job | None:
        is_closed = self._driver.core.connection.closed
        return self._ready.popleft() if self._ready and not is_closed else None

    def _dispatch_job(self, job: _Job, dispatch: Dispatch) -> None:
        try:
            dispatch(partial(self._run, job))
            job.failing = False
        except Exception:  # A GUI that is not up yet, or a full queue.
            if not job.failing:
                log.exception("dispatch failed for %s; trying on", job.inbox.spec["pattern"])
            job.failing = True
            sleep(_DISPATCH_RETRY_S)
            self._driver.perform(self._resume, job)

    def _run(self, job: _Job) -> None:
        driver, pop, until = self._driver, job.inbox.pop, monotonic() + _TURN_S
        try:
            while monotonic() < until:
                event = driver.take(pop)
                if event is None:
                    break
                try:
                    job.callback(event)
                except BaseException as error:
                    if self._dispatch and not isinstance(error, Exception):
                        raise  # Ctrl-C or an exit on the application's own thread.
                    log.exception("the callback for %s raised", job.inbox.spec["pattern"])
        finally:
            driver.perform(self._resume, job)
