"""The log that each process of a round writes: one JSON object a line.

An entry's `t` is taken after the thing that it reports. An entry about a reading also has `before`.
The judge uses whichever of the two favours the library, so a process that is descheduled between
an action and its entry causes no false alarm.
"""

import contextlib
import itertools
import json
import os
import time

import odsbus


def now():
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def loggable(attributes):
    """An object's attributes, without the padding that makes some writes span several packets."""
    return {name: value for name, value in attributes.items() if name != "padding"}


def event_fields(event):
    names = ("kind", "tag", "stale", "reason", "missing", "removed")
    fields = {name: getattr(event, name) for name in names if hasattr(event, name)}
    if hasattr(event, "attributes"):
        fields["value"] = loggable(event.attributes)
    return fields


class Journal:
    def __init__(self, descriptor):
        self._descriptor = descriptor
        self._calls = itertools.count(1)

    def log(self, did, **fields):
        """One unbuffered write, so that threads do not mix their lines and a kill loses none."""
        line = json.dumps({"t": now(), "did": did, **fields}, separators=(",", ":"))
        os.write(self._descriptor, line.encode() + b"\n")

    @contextlib.contextmanager
    def call(self, what, **fields):
        """Log the begin and the end of a call to the library, and swallow its `odsbus.Error`.

        Yields the fields of the end's entry. The block may add some, and `error` is set after it.
        """
        number, outcome = next(self._calls), {"error": None}
        self.log("begin", call=number, what=what, **fields)
        try:
            yield outcome
        except odsbus.Error as error:
            outcome["error"] = type(error).__name__
        self.log("end", call=number, **outcome)
