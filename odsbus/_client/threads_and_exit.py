"""What the client needs from its process: threads, and notice of a crash or of the exit."""

import atexit
import opcode
import os
import sys
import threading
from collections.abc import Callable
from types import FrameType, TracebackType

_LAST_FINALIZER = -1000  # multiprocessing runs its finalizers from the highest priority down.
# The outermost frame of `python program.py`, and of `python -m program`.
_ENTRY_POINTS = (("__main__", "<module>"), ("runpy", "_run_module_as_main"))


def check_real_threads() -> None:
    """The client waits in system calls, so in a green thread it would block all the others."""
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    if gevent and gevent.is_module_patched("threading"):
        library, remedy = "gevent", "gevent.monkey.patch_all(thread=False)"
    elif eventlet and eventlet.is_monkey_patched("thread"):
        library, remedy = "eventlet", "eventlet.monkey_patch(thread=False)"
    else:
        return
    raise RuntimeError(
        f"odsbus needs real threads, but {library} has replaced them with green threads: "
        f"patch with {remedy}, or use odsbus in a process that is not patched"
    )


def start_thread(target: Callable[[], None], name: str) -> None:
    """Start a daemon thread, or raise a RuntimeError that says why there can be none."""
    check_real_threads()
    try:
        threading.Thread(target=target, name=name, daemon=True).start()
    except (RuntimeError, MemoryError) as error:
        raise RuntimeError(
            f"cannot start the thread {name} ({error}): check the limits on memory and on "
            "threads, such as `ulimit -u` and systemd's TasksMax"
        ) from None


class _MainThread:
    """Finds out whether the main thread has ended by an uncaught exception.

    The interpreter stores such an exception in `sys.last_value` before it calls `sys.excepthook`,
    so this works with any hook.
    """

    def __init__(self) -> None:
        self.target_failure: BaseException | None = None  # In a multiprocessing child.
        self._inherited: TracebackType | None = None
        os.register_at_fork(after_in_child=self._forget_parent)

    def failure(self) -> BaseException | None:
        traceback = getattr(sys, "last_traceback", None)
        if traceback is None or traceback is self._inherited or not _ended_program(traceback):
            return self.target_failure
        return getattr(sys, "last_value", None)

    def _forget_parent(self) -> None:
        self.target_failure, self._inherited = None, getattr(sys, "last_traceback", None)


def _ended_program(traceback: TracebackType) -> bool:
    """Prompts, GUI toolkits and test runners also store exceptions there, and then carry on."""
    frame = traceback.tb_frame
    is_prompt = hasattr(sys, "ps1") and frame.f_code.co_filename.startswith("<stdin")
    place = frame.f_globals.get("__name__"), frame.f_code.co_name
    return frame.f_back is None and place in _ENTRY_POINTS and not (is_prompt or sys.flags.inspect)


main_thread = _MainThread()


def main_program() -> FrameType | None:
    """The outermost frame of the program, if this is its main thread."""
    if threading.current_thread() is not threading.main_thread():
        return None
    return _outermost(sys._getframe())


def has_called_exit(program: FrameType) -> bool:
    """Whether the program was ended by SystemExit, and threads keep its process alive.

    Python tells nobody of that exception, nor of its status. But a frame that has finished still
    shows whether its last instruction was a return.
    """
    if not (getattr(threading, "_SHUTTING_DOWN", False) and _working_threads()):
        return False
    running = sys._current_frames().get(threading.main_thread().ident or 0)
    if running and _outermost(running) is program:  # A multiprocessing child shuts down within it.
        return False
    return not opcode.opname[program.f_code.co_code[program.f_lasti]].startswith("RETURN")


def _outermost(frame: FrameType) -> FrameType:
    while frame.f_back:
        frame = frame.f_back
    return frame


class ExitHook:
    """Runs an action when the process ends normally, after its last non-daemon thread.

    `atexit` is not enough, because multiprocessing ends a forked child with `os._exit`. There the
    action runs from one of multiprocessing's own finalizers.
    """

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action
        self._armed_in = 0  # A process id.
        atexit.register(action)

    def arm(self) -> None:
        """Call this whenever the action gets something to do."""
        if self._armed_in == os.getpid() or "multiprocessing.util" not in sys.modules:
            return
        from multiprocessing import util

        self._add_finalizer()
        # A fork server's child imports the main module first, and then drops all finalizers.
        util.register_after_fork(self, ExitHook._add_finalizer)
        if util.is_exiting() and threading.current_thread() in _working_threads():
            self._finalize()  # The target has returned, and a thread that it started goes on.

    def _add_finalizer(self) -> None:
        from multiprocessing import util

        self._armed_in = os.getpid()
        util.Finalize(None, self._finalize, exitpriority=_LAST_FINALIZER)

    def _finalize(self) -> None:
        import multiprocessing

        if multiprocessing.parent_process() is None:
            return
        # multiprocessing catches the target's exception, and runs the finalizers on its way there.
        _, error, traceback = sys.exc_info()
        is_from_target = traceback and traceback.tb_frame.f_code.co_name == "_bootstrap"
        if is_from_target and (not isinstance(error, SystemExit) or error.code):
            main_thread.target_failure = error
        if multiprocessing.get_start_method(allow_none=True) == "spawn":
            return  # Such a child ends as any program does, through atexit.
        if _working_threads():
            try:  # The child waits for this thread too, since it is not a daemon thread.
                threading.Thread(target=self._run_last, name="odsbus-exit", daemon=False).start()
                return
            except RuntimeError:
                pass  # The other threads then get Closed, which is better than a silent loss.
        self._action()

    def _run_last(self) -> None:
        while threads := _working_threads():
            threads[0].join()
        self._action()


def _working_threads() -> list[threading.Thread]:
    """The threads for which the process waits before it ends."""
    return [
        thread
        for thread in threading.enumerate()
        if thread.is_alive()
        and not thread.daemon
        and thread is not threading.main_thread()
        and thread.name != "odsbus-exit"
    ]
