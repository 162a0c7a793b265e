"""The client's own lock."""

import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from odsbus._client.threaded.lock import Lock
from tests.processes import PATIENCE_S, wait_until


def is_held(lock):
    """By this thread. A condition may be notified only by its lock's holder."""
    try:
        lock.new_condition().notify()
    except RuntimeError:
        return False
    return True


def test_it_is_held_until_released_as_often_as_taken_and_only_by_its_holder():
    lock = Lock()
    with lock:
        with lock, ThreadPoolExecutor() as pool, pytest.raises(RuntimeError, match="not hold"):
            pool.submit(lock.release).result()
        assert is_held(lock)
    assert not is_held(lock)
    with pytest.raises(RuntimeError, match="not hold"):
        lock.release()


def test_it_keeps_threads_apart():
    lock, inside = Lock(), []

    def crowd(name):
        for _ in range(500):
            with lock:
                inside.append(name)
                threading.Event().wait(1e-6)  # Lets another thread run.
                assert inside == [name]
                inside.clear()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(crowd, range(4)))


def test_a_holder_that_keeps_taking_it_again_starves_nobody():
    lock, served = Lock(), threading.Event()

    def wait_for_a_turn():
        with lock:
            served.set()

    def let_go_for_an_instant():
        lock.release()
        lock.acquire()
        return served.is_set()

    with ThreadPoolExecutor() as pool, lock:
        pool.submit(wait_for_a_turn)
        wait_until(let_go_for_an_instant)


def test_a_condition_gives_up_every_level_and_restores_them():
    lock = Lock()
    condition = lock.new_condition()

    def notify():
        with lock:
            condition.notify()

    with ThreadPoolExecutor() as pool, lock:
        with lock:
            pool.submit(notify)
            assert condition.wait(PATIENCE_S)
        assert is_held(lock)
    assert not is_held(lock)


@pytest.mark.parametrize("deed", ["takes it", "waits for a taker", "waits with it", "raises"])
def test_a_signal_handler_may_do_anything_while_its_thread_waits(deed):
    lock, taken, signalled = Lock(), threading.Event(), threading.Event()
    condition, main = lock.new_condition(), threading.get_ident()

    def handle(*_):
        if signalled.is_set():
            return
        signalled.set()
        if deed == "raises":
            raise InterruptedError
        if deed == "waits for a taker":
            pool.submit(wait_for_the_lock).result(PATIENCE_S)
        with lock:
            if deed == "waits with it":
                pool.submit(wait_for_the_lock)
                assert condition.wait(PATIENCE_S)
            assert is_held(lock)

    def wait_for_the_lock():
        with lock:
            condition.notify()

    def hold():
        with lock:
            taken.set()
            wait_until(lambda: sys._current_frames()[main].f_code is wait_for_the_lock.__code__)
            # A signal that comes an instant before the wait does not interrupt it.
            wait_until(lambda: signalled.is_set() or signal.pthread_kill(main, signal.SIGUSR1))

    before = signal.signal(signal.SIGUSR1, handle)
    try:
        with ThreadPoolExecutor() as pool:
            holding = pool.submit(hold)
            taken.wait(PATIENCE_S)
            if deed == "raises":
                with pytest.raises(InterruptedError):
                    wait_for_the_lock()
            else:
                wait_for_the_lock()
            holding.result(PATIENCE_S)
            assert not is_held(lock)
            pool.submit(wait_for_the_lock).result(PATIENCE_S)
    finally:
        signal.signal(signal.SIGUSR1, before)


# The pauses only aim the signal: the outcome must be the same wherever it strikes.
CTRL_C_WHILE_ANOTHER_HOLDS_IT = """
import odsbus, signal, threading, time

bus = odsbus.connect()
messages, link = bus.subscribe("a"), bus._driver

def hold():
    link.wake()  # The reader now wants the lock back.
    time.sleep(0.1)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    time.sleep(0.1)

try:
    threading.Timer(0.1, link.perform, [hold]).start()
    messages.get()
except KeyboardInterrupt:
    bus.publish("a", "still usable")
    print(messages.get(20).value)
"""


def test_ctrl_c_in_a_reader_that_waits_for_the_lock_leaves_the_bus_usable(host):
    assert host.python(CTRL_C_WHILE_ANOTHER_HOLDS_IT).line() == "still usable"


HELD_AT_EXIT = """
import odsbus._client.threaded.lock, threading

class Tidy:
    def __init__(self):
        self.lock = odsbus._client.threaded.lock.Lock()

    def __del__(self):
        with self.lock:
            print("tidied")

tidy = Tidy()
holder = threading.Thread(target=tidy.lock.acquire, daemon=True)
holder.start()
holder.join()
"""


def test_a_finalizer_at_exit_does_not_wait_for_a_thread_that_will_never_run(site):
    assert site.spawn([sys.executable, "-c", HELD_AT_EXIT]).rest() == ["tidied"]
