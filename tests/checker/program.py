"""What all the programs of a round share: the log, the seed, and the orders of the checker."""

import contextlib
import os
import queue
import signal
import sys
import threading
import time
from random import Random

import odsbus
from tests.checker.journal import Journal

TICK_S = 0.1


class Program(Journal):
    def __init__(self, name, seed):
        super().__init__(sys.stdout.fileno())
        self.name, self.seed = name, int(seed)
        self.rng = Random(f"{seed} {name}")
        self.finishing = False  # The faults are over: start no new work, and report the state.
        self.terminated = False
        self.large_messages = queue.SimpleQueue()  # The sizes that the checker has asked for.
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "terminated", True))
        self.start_thread(self._take_orders)

    def start_thread(self, function, *arguments):
        threading.Thread(target=function, args=arguments, daemon=True).start()

    def ticks(self, period_s=TICK_S):
        while not self.terminated:
            yield
            time.sleep(period_s)

    @contextlib.contextmanager
    def connected(self):
        with self.call("connect"):
            bus = odsbus.connect(self.name, timeout=None)
        yield bus
        with self.call("close bus"):
            bus.close()

    def _take_orders(self):
        # A daemon thread that is blocked in sys.stdin would hold its lock while Python exits.
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as orders:
            for order in orders:
                if order == b"finish\n":
                    self.finishing = True
                else:
                    self.large_messages.put(int(order))
        os._exit(1)  # The checker is gone.


class Servant:
    def __init__(self, program):
        self._program = program

    def run(self, request):
        self._program.log("served", request=request)
        return self._program.name
