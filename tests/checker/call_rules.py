"""Rules for calls: each call to the library returns, and no remote call starts late or twice."""

from math import inf

from tests.checker.record import REACTION_S, SLACK_S, Violation

DEFAULT_EXPIRES_S = 5
REMOTE_CALLS = ("invoke", "invoke_all", "invoke_oneway")


def outstanding_calls(record):
    """Calls with a timeout are judged by that, since the programs make them to the end."""
    for process in record.processes.values():
        for call in process.all("begin") if process.survives else ():
            if call["end"] == inf and "timeout" not in call:
                yield Violation("hang", process.name, call["t"], f"{call['what']} never returned")


def overdue_calls(record, history):
    for process in record.processes.values():
        for call in process.all("begin"):
            if "timeout" not in call:
                continue
            end = min(call["end"], process.signalled, process.exited, record.latest)
            # A process that was stopped gets its whole timeout again.
            start = max([call["t"], *(one.latest for one in process.stops if one.earliest < end)])
            if end - start > call["timeout"] + REACTION_S:
                text = f"{call['what']}(timeout={call['timeout']}) took {end - start:.2f} s"
                yield Violation("overdue", process.name, call["t"], text)


def wrongly_run_calls(record, history):
    requests = {
        call["request"]: (caller, call)
        for caller in record.with_role("caller")
        for call in caller.calls(*REMOTE_CALLS)
    }
    for servant in record.with_role("owner", "member"):
        seen, previous_t = set(), 0
        for entry in servant.all("served"):
            request = entry["request"]
            caller, call = requests[request]
            late_s = _start_of(servant, entry, call, previous_t) - _deadline(caller, call)
            if request in seen:
                yield Violation("wrong call", servant.name, entry["t"], f"{request} ran twice")
            if call["error"] == "NoServant":
                text = f"{request} ran, although its caller got NoServant"
                yield Violation("wrong call", servant.name, entry["t"], text)
            if late_s > SLACK_S:
                text = f"{call['what']} {request} started {late_s:.2f} s after its deadline"
                yield Violation("late call", servant.name, entry["t"], text)
            seen.add(request)
            previous_t = entry["t"]


def _deadline(caller, call):
    if call["what"] == "invoke_oneway":
        return call["end"] + call.get("expires", DEFAULT_EXPIRES_S)
    # The caller may have been stopped between its log entry and the call itself.
    stops = [one for one in caller.stops if one.earliest - SLACK_S < call["t"] < one.first]
    return max([call["t"], *(stop.latest for stop in stops)]) + call["timeout"]


def _start_of(servant, entry, call, previous_t):
    """One call may have started just before its servant was stopped, and be logged only after."""
    for stop in servant.stops:
        if max(previous_t, call["t"]) < stop.first and 0 < entry["t"] - stop.last < REACTION_S:
            return stop.earliest
    return entry["t"]
