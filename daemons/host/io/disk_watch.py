"""Warns of a state disk that is filling, before a write fails."""

import os
from collections import deque
from functools import partial
from itertools import pairwise
from pathlib import Path

import trio

from odsbus._cli.text import duration, size
from odsbus._clock import boottime
from odsbus.daemons.host.core import Host
from odsbus.daemons.host.io.event_loop import EventLoop

_CONDITION = "disk space"
_CHECK_S = 1.0
_FULL_BYTES = 256 * 1024  # The ledger keeps this much for acknowledgements.
_LOW_SHARE, _LOW_BYTES = 0.1, 1024**3  # Space is low below the lesser of these.
_LOW_INODES = 100
_AMPLE_BYTES = 64 * 1024**2  # With this much, or half of a small disk, a write can succeed again.
_TREND_STEP_S, _TREND_STEPS = 120.0, 3
_WARN_AHEAD_S = 3600.0


class DiskWarnings:
    """Turns readings of the disk into a condition, and into figures for `status`."""

    def __init__(self, host: Host, folder: Path) -> None:
        self._host = host
        self._folder = folder
        self._free_bytes = 0
        self._trend: deque[tuple[float, int]] = deque(maxlen=_TREND_STEPS + 1)

    def handle_reading(self, disk: os.statvfs_result, now: float) -> None:
        free, whole = disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize
        if not whole:  # Some file systems give no sizes.
            return
        has_grown, self._free_bytes = free > self._free_bytes, free
        self._host.network["state_disk"] = {"free_bytes": free, "size_bytes": whole}
        if not self._trend or now - self._trend[-1][0] >= _TREND_STEP_S:
            self._trend.append((now, free))
        advisories, path = self._host.advisories, str(self._folder)
        left = f"{path} has {size(free)} free of {size(whole)}"
        if problem := self._problem(disk, free, whole):
            topic, words = problem
            text = f"the state folder's disk {words}: {left}"
            advisories.keep(_CONDITION, topic, text, path=path)
        else:
            text = f"the state folder's disk has room again: {left}"
            advisories.end(_CONDITION, "disk.recovered", text, path=path)
        if has_grown and free >= min(_AMPLE_BYTES, whole / 2):
            self._end_failures()

    def _problem(self, disk: os.statvfs_result, free: int, whole: int) -> tuple[str, str] | None:
        inodes = disk.f_favail if disk.f_files else _LOW_INODES
        # A warning ends a little above where it began, or it would come and go.
        margin = 1.1 if _CONDITION in self._host.advisories.conditions else 1.0
        if disk.f_flag & os.ST_RDONLY:
            return "disk.failed", "has become read-only"
        if free < _FULL_BYTES * margin:
            return "disk.full", "is full"
        if not inodes:
            return "disk.full", "is full, for lack of inodes"
        if (full_in_s := self._full_in_s(free)) < _WARN_AHEAD_S * margin:
            return "disk.low", f"will be full in about {duration(full_in_s)} at this rate"
        if free < min(whole * _LOW_SHARE, _LOW_BYTES) * margin:
            return "disk.low", "is nearly full"
        if inodes < _LOW_INODES:
            return "disk.low", f"is nearly full, with {inodes} inodes left"
        return None

    def _full_in_s(self, free: int) -> float:
        """By the slowest of the recent steps, so that one large file is not taken for a trend."""
        points = list(self._trend)
        steps = pairwise(points)
        rates = [(was - left) / (end - start) for (start, was), (end, left) in steps]
        is_filling = len(rates) == _TREND_STEPS and min(rates) > 0 and free <= points[-2][1]
        return free / min(rates) if is_filling else float("inf")

    def _end_failures(self) -> None:
        """Otherwise these would last until something is next written, which can take days."""
        advisories = self._host.advisories
        if (full := advisories.conditions.get("ledger.full")) and "disk is full" in full.text:
            advisories.end("ledger.full", "ledger.recovered", "the ledger takes messages again")
        if "disk" in advisories.conditions:
            self._host.disk.write("starts", self._host.engine.identity.starts)


async def watch_disk(event_loop: EventLoop, folder: Path) -> None:
    warnings = DiskWarnings(event_loop.host, folder)
    while True:
        try:
            # On a thread, since a failing disk can hang.
            disk = await trio.to_thread.run_sync(os.statvfs, folder, abandon_on_cancel=True)
        except OSError as error:
            text = f"the state folder {folder} cannot be reached: {error.strerror}"
            event_loop.call(
                partial(event_loop.host.advisories.keep, _CONDITION, "disk.failed", text)
            )
        else:
            event_loop.call(partial(warnings.handle_reading, disk, boottime()))
        await trio.sleep(_CHECK_S)
