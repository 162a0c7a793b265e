"""The audit trail: acts, reloads, signals and refusals, with the user, the host and the change."""

import json
import logging
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from odsbus._protocol import kinds
from odsbus._protocol.frames import DATA, frame
from odsbus._protocol.records import Batch
from odsbus.daemons._service import logs
from odsbus.transports.security import keys
from tests import needs
from tests.commands.helpers import run
from tests.daemon.rules import ALL, allow, as_user, refused
from tests.daemon.test_access_raw import Raw
from tests.daemon.test_service import logged
from tests.daemon.test_users import OPEN, alone
from tests.processes import Process, wait_until

QUIET = '[log]\nformat = "json"\nlevel = "warning"\n'
ME = {"user": os.getuid(), "pid": os.getpid()}


def lines(process, **fields):
    entries = map(json.loads, process.stderr.splitlines())
    return [entry for entry in entries if entry.items() >= fields.items()]


def subjects(process, **fields):
    return [entry["subject"] for entry in lines(process, **fields)]


def test_a_start_a_reload_and_a_stop_say_who_did_it_and_what_changed(site):
    site.use_key()
    file, new_file = site.key_options[1], Path(site.folder) / "new.key"
    keys.generate(new_file)
    old, new = (keys.load(one)[0].id.hex() for one in (file, new_file))
    kept = allow(users=["*"], subscribe=["WX.>"])
    host = site.daemon("tower", discovery_s=0)
    process = host.configure(QUIET + kept + allow(users=["7"], admin=True)).start().process
    wait_until(lambda: lines(process, action="start", host="tower", pid=process.popen.pid))
    rules = ["rule users=['*'] subscribe=['WX.>']", "rule users=[7] admin=True"]
    assert subjects(process, action="load") == [*rules, f"key {old}", f"first key {old}"]

    host.configure(QUIET + allow(groups=["8"], publish=["b", "a"]) + kept)
    file.write_text(new_file.read_text() + file.read_text())
    process.signal(signal.SIGHUP)
    wait_until(lambda: lines(process, action="reload", host="tower", **ME))
    assert subjects(process, action="remove", **ME) == [rules[1], f"first key {old}"]
    added = ["rule groups=[8] publish=['a', 'b']", f"key {new}", f"first key {new}"]
    assert subjects(process, action="add", **ME) == added

    host.configure("[[allow")
    process.signal(signal.SIGHUP)
    wait_until(lambda: len(lines(process, action="reload", **ME)) == 2)
    assert "added 0 and removed 0" in lines(process, action="reload")[1]["text"]
    wait_until(lambda: lines(process, topic="config.failed", host="tower"))
    host.stop()
    assert subjects(process, action="stop", host="tower", **ME) == ["SIGTERM"]
    assert file.read_text().split()[1] not in process.stderr
    assert not lines(process, topic="config.reloaded")  # The level still leaves out good news.


def test_the_sender_of_a_signal_is_its_real_user(site):
    if os.geteuid() != 0:
        needs.unavailable("needs root, to run programs as other users")
    process = alone(site, QUIET).process
    source = f"import os; os.setresuid(60001, 0, 0); os.kill({process.popen.pid}, 2)"
    sender = Process([sys.executable, "-c", source])
    sender.wait(), sender.close()
    assert process.wait() == 0
    assert subjects(process, action="stop", user=60001, pid=sender.popen.pid) == ["SIGINT"]


def test_a_queued_signal_names_no_user_since_its_sender_could_choose_one(site):
    process = alone(site, QUIET).process
    source = f"import ctypes; ctypes.CDLL(None).sigqueue({process.popen.pid}, 15, None)"
    subprocess.run([sys.executable, "-c", source], check=True)
    assert process.wait() == 0
    assert subjects(process, action="stop", user=None) == ["SIGTERM"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_server_with_a_plain_loop_logs_its_stop_as_text(site, number):
    host = alone(site)
    recorder = host.command("record", "a", "--store", host.folder / "store.db")
    assert recorder.line().startswith("ready ")
    recorder.signal(number)
    assert recorder.wait() == 0
    origin = f"[host=a user={os.getuid()} pid={os.getpid()}]"
    assert f" INFO stopping on {number.name} {origin}\n" in recorder.stderr


def test_each_act_of_a_client_is_logged_and_so_is_one_that_fails(site):
    host = alone(site, QUIET)
    with host.connect("display") as display:
        display.subscribe("WX.>")
    bus = host.connect("fdps")
    bus.certify("WF.>", ["engine"])
    bus.publish("WF.step", 1, certified=True)
    for _ in range(2):
        run(host, "ledger", "retire", "engine")
        run(host, "saved", "remove", "display")
    run(host, "saved", "forget-host", "nowhere")
    with Raw(host, pid=1) as raw:
        raw.until("welcome")
        raw.send(kinds.PURGE, b"", "FRA.FDS.>")
        wait_until(lambda: lines(host.process, action="purge", client="fdps", **ME))

    def acts(topic):
        found = lines(host.process, topic=topic, host="a", user=os.getuid())
        return [(one["action"], one["subject"]) for one in found if one["client"]]

    both = [("retire", "engine"), ("forget", "display")]
    assert acts("admin.done") == [("certify", "WF.> for engine"), *both, ("purge", "FRA.FDS.>")]
    assert acts("admin.failed") == [*both, ("forget_host", "nowhere")]
    assert lines(host.process, topic="ledger.retired", listener="engine", count=1, origin="a")


def test_one_users_flood_hides_no_line_of_another_and_is_counted(site):
    host = alone(site, OPEN + QUIET + allow(users=["*"], **ALL | {"subscribe": ["WX.>"]}))
    other = as_user(host, "bus = odsbus.connect(); input(); attempt(bus.subscribe, 'RWY')", 60001)
    flood = Batch()
    for number in range(3000):  # The daemon takes them in one step.
        flood.add(kinds.PURGE, b"", f"A.{number}")
    with Raw(host) as raw:
        raw.until("welcome")
        raw.socket.sendall(frame(DATA, flood.take()))
        wait_until(lambda: len(lines(host.process, action="purge")) == logs.BURST_LINES)
    bus = host.connect()
    for number in range(130):
        with refused(f"subscribe to A{number}"):
            bus.subscribe(f"A{number}")
    other.tell()
    assert other.line().startswith("Refused")
    host.stop()
    assert subjects(host.process, user=60001, host="a") == ["RWY"]
    assert lines(host.process, topic="log.left_out", count=3000 - logs.BURST_LINES)
    mine = {"user": os.getuid(), "host": "a"}
    counted = sum(one["count"] for one in lines(host.process, topic="access.left_out", **mine))
    assert len(lines(host.process, topic="access.refused", **mine)) + counted == 130


def test_a_log_that_is_not_read_in_time_keeps_room_for_audit_lines(capfd, monkeypatch):
    def write(log):
        handler = logging.getLogger("odsbus").handlers[-1]
        monkeypatch.setattr(handler, "_lines", Backlog(handler._lines))
        log.warning("ordinary")
        log.warning("refused", extra={"topic": "access.refused"})
        for _ in range(logs.BURST_LINES + 1):
            log.info("retired", extra={"topic": "admin.done"})

    texts = [json.loads(line)["text"] for line in logged(capfd, logs.LogStyle("json"), write)]
    assert texts.count("retired") == logs.BURST_LINES + 1
    assert set(texts) == {
        "refused",
        "retired",
        "1 lines were left out, since the log was not read in time",
    }


class Backlog:
    """A queue in which 2,000 more lines seem to wait."""

    def __init__(self, lines):
        self.put, self.get, self.empty = lines.put, lines.get, lines.empty

    def qsize(self):
        return 2000
