"""Refuses what the block of a transaction or a batch would otherwise send at once, outside it."""

import contextlib
import inspect
import sys
import threading
from collections.abc import Iterator
from types import FrameType

_ADVICE = {
    "transaction": "use the transaction's own publish() or invoke_oneway(), and change objects",
    "batch": "use the batch's own create(), update() or delete(), and do the rest",
}


class TransactionBlock:
    """The `with` block of an open "transaction" or "batch". Create it in the thread or task that
    runs it."""

    def __init__(self, open_blocks: "list[TransactionBlock]", what: str = "transaction") -> None:
        if outer := next((one for one in open_blocks[:] if one.contains_caller()), None):
            both = (
                "transactions"
                if what == outer.what == "transaction"
                else "batches and transactions"
            )
            raise RuntimeError(f"{both} cannot be nested: use the one that is already open")
        self.what: str = what
        self._thread = threading.get_ident()
        self._task = _current_task()
        self._outer_frames = set(_stack())
        self._open_blocks = open_blocks
        open_blocks.append(self)

    def end(self) -> None:
        self._open_blocks.remove(self)
        self._outer_frames.clear()  # They would keep their local variables alive.

    def contains_caller(self) -> bool:
        if self._thread != threading.get_ident():
            return False
        if self._task is not None and self._task is not _current_task():
            return False
        for frame in _stack():
            if frame in self._outer_frames:
                break
            if _is_signal_handler(frame):  # It runs in the block's thread only by chance.
                return False
        return True


def refuse_inside(blocks: list[TransactionBlock]) -> None:
    if block := next((one for one in blocks[:] if one.contains_caller()), None):
        raise RuntimeError(
            f"this call would take effect at once, and not as part of the open {block.what}, so "
            f"nothing was sent: {_ADVICE[block.what]} before or after the with block"
        )


def _stack() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _is_signal_handler(frame: FrameType) -> bool:
    """Python passes a handler the frame that it interrupts, which is also the handler's caller."""
    names, rest, _, values = inspect.getargvalues(frame)
    arguments = [values.get(name) for name in names]
    if rest and isinstance(values.get(rest), tuple):
        arguments += values[rest]
    return frame.f_back is not None and any(one is frame.f_back for one in arguments)


def _current_task() -> object:
    """None outside an event loop. The threaded client, too, may be used from tasks."""
    if trio := sys.modules.get("trio"):
        with contextlib.suppress(RuntimeError, AttributeError):  # It may be half imported.
            return trio.lowlevel.current_task()
    if asyncio := sys.modules.get("asyncio"):
        with contextlib.suppress(RuntimeError, AttributeError):
            return asyncio.current_task()
    return None
