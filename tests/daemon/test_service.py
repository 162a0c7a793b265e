"""The daemon as a service: its word with systemd, its log, and the units."""

import json
import logging
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import odsbus
from odsbus.daemons._service import logs, systemd
from odsbus.daemons.host.config.configuration import Configuration
from odsbus.transports.security import keys
from tests import needs
from tests.daemon.rules import allow, hang_up
from tests.processes import PATIENCE_S, Daemon, wait_until

SYSTEMD = Path(__file__).parents[2] / "daemons/systemd"
UNITS = [
    "odsbus.service",
    "odsbus-router.service",
    "odsbus-metrics.service",
    "odsbus-web.service",
    "odsbus-record.service",
    "odsbus-link.service",
    "odsbus-monitor.service",
    "odsbus-iiop.service",
]

# Runs the daemon, and blocks its event loop when told to, as a bug would.
STUCK = """
import sys, threading
from odsbus._cli import main
from odsbus.daemons.host import service

def stick():
    print("stuck", flush=True)
    sys.stdin.readline()

def new_loop(*parts, new=service.EventLoop):
    loop = new(*parts)
    threading.Thread(target=lambda: (input(), loop.call(stick)), daemon=True).start()
    return loop

service.EventLoop = new_loop
main()
"""

# A server with a plain loop. Its reload fails, and it never finishes stopping.
LOOP = """
import odsbus, time
from odsbus.daemons._service import lifecycle, logs

def reload():
    raise odsbus.Error("a bad file")

with lifecycle.running(logs.LogStyle()) as stopping:
    requests = lifecycle.ReloadRequests()
    lifecycle.ready("to serve")
    while not stopping.wait(0.01):
        requests.handle(reload)
    time.sleep(100)
"""


@pytest.fixture(params=["path"])
def manager(request, site, monkeypatch):
    address = f"{site.folder}/notify" if request.param == "path" else f"@{site.folder}"
    monkeypatch.setenv("NOTIFY_SOCKET", address)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listening:
        listening.bind(address.replace("@", "\0"))
        listening.settimeout(PATIENCE_S)
        yield listening


@pytest.mark.parametrize("manager", ["path", "abstract"], indirect=True)
def test_the_manager_is_reached_at_either_kind_of_address(manager):
    systemd.ready("two\nlines")
    assert manager.recv(4096) == b"READY=1\nSTATUS=two lines"


def test_a_watchdog_that_is_meant_for_another_process_is_not_fed(monkeypatch):
    monkeypatch.setenv("WATCHDOG_USEC", "3000000")
    assert systemd.watchdog_s() == 1
    monkeypatch.setenv("WATCHDOG_PID", str(os.getppid()))
    assert systemd.watchdog_s() is None


def test_systemd_hears_of_readiness_each_reload_and_the_stop(site, manager):
    host = Daemon(site, "a", ["--group", "none"]).configure("").launch()
    assert manager.recv(4096) == b"READY=1\nSTATUS=host a, local only, no network"
    advisories = host.connect().subscribe("_ODS.config.>")
    for tables, outcome in (("nonsense", "failed"), (allow(subscribe=["_ODS.>"]), "reloaded")):
        host.configure(tables).process.signal(signal.SIGHUP)
        assert re.fullmatch(rb"RELOADING=1\nMONOTONIC_USEC=\d+", manager.recv(4096))
        assert manager.recv(4096) == b"READY=1"
        assert advisories.get(PATIENCE_S).subject == f"_ODS.config.{outcome}"
    host.stop()
    assert manager.recv(4096) == b"STOPPING=1"


def test_a_plain_loop_tells_systemd_the_same_and_a_second_signal_kills_it(site, manager):
    server = site.spawn([sys.executable, "-c", LOOP])
    assert (server.line(), manager.recv(4096)) == ("ready to serve", b"READY=1\nSTATUS=to serve")
    server.signal(signal.SIGHUP)
    assert manager.recv(4096).startswith(b"RELOADING=1")
    assert manager.recv(4096) == b"READY=1"
    wait_until(lambda: "the configuration stays as it was: a bad file" in server.stderr)
    server.signal(signal.SIGTERM)
    assert manager.recv(4096) == b"STOPPING=1"
    server.signal(signal.SIGTERM)
    assert server.wait() == -signal.SIGTERM


def test_the_watchdog_starves_while_the_event_loop_is_stuck(site, manager, monkeypatch):
    monkeypatch.setenv("WATCHDOG_USEC", "30000")
    host = site.daemon("a")
    process = host.python(STUCK, "daemon", "--group", "none", "--state-dir", host.folder)

    def heard_within(seconds):
        manager.settimeout(seconds)
        try:
            return manager.recv(4096)
        except TimeoutError:
            return None

    while not heard_within(PATIENCE_S).startswith(b"READY"):
        pass
    assert process.line().startswith("ready")
    assert [heard_within(PATIENCE_S) for _ in range(3)] == [b"WATCHDOG=1"] * 3
    process.tell()
    assert process.line() == "stuck"
    wait_until(lambda: heard_within(0.5) is None)  # Fifty times its period.
    process.tell()
    assert heard_within(PATIENCE_S) == b"WATCHDOG=1"


def test_a_reload_takes_keys_in_spite_of_bad_rules_and_from_a_new_file(site):
    host = Daemon(site, "a", ["--group", site.group])
    first, second, third = (keys.generate(host.folder / name).id.hex() for name in "123")
    assert host.configure('[daemon]\nkey_file = "1"').start().status()["keys"] == [first]
    (host.folder / "2").rename(host.folder / "1")
    hang_up(host.configure("nonsense"), f"sealing with the key {second}")
    hang_up(host.configure('[daemon]\nkey_file = "3"'), f"sealing with the key {third}")
    assert "restart" not in host.process.stderr


def test_the_json_log_has_each_advisorys_topic_and_fields(site):
    host = Daemon(site, "a", ["--group", "none"])
    bus = host.configure('[log]\nformat = "json"\n' + allow()).start().connect()
    with pytest.raises(odsbus.Refused, match="no rule"):
        bus.subscribe("RWY.>")
    wait_until(lambda: "access.refused" in host.process.stderr)
    line = json.loads(host.process.stderr.splitlines()[-1])
    assert re.fullmatch(r"[-\d]{10}T[:.\d]{12}[+-]\d\d:\d\d", line.pop("time"))
    assert line == {
        "level": "warning",
        "topic": "access.refused",
        "text": f"no rule lets {bus.name} (uid {os.geteuid()}) subscribe to RWY.>",
        "client": bus.name,
        "user": os.geteuid(),
        "pid": os.getpid(),
        "host": "a",
        "action": "subscribe",
        "subject": "RWY.>",
    }


def logged(capfd, style, write):
    with logs.to_stderr(style):
        write(logging.getLogger("odsbus.test"))
    logging.getLogger("odsbus").setLevel(logging.NOTSET)
    return capfd.readouterr().err.splitlines()


def test_the_journal_gets_a_priority_and_no_time_and_no_name_can_start_a_line(capfd, monkeypatch):
    def write(log):
        log.info("fine")
        log.warning("a\n<2>b")

    monkeypatch.setenv("JOURNAL_STREAM", "1:1")  # Inherited, and not this stream.
    (line,) = logged(capfd, logs.LogStyle(level="warning"), write)
    assert re.fullmatch(r"[-\dT:+]{24} WARNING a\\n<2>b", line)
    monkeypatch.setenv("JOURNAL_STREAM", f"{os.fstat(2).st_dev}:{os.fstat(2).st_ino}")
    assert logged(capfd, logs.LogStyle(), write) == ["<6>fine", r"<4>a\n<2>b"]


def test_a_flood_of_one_topic_is_cut_and_counted_and_hides_no_other(capfd):
    def write(log):
        for number in range(logs.BURST_LINES + 70):
            log.warning("%s", number, extra={"topic": "flood"})
        log.warning("%s", "news", extra={"topic": "other"})

    texts = [json.loads(line)["text"] for line in logged(capfd, logs.LogStyle("json"), write)]
    assert texts == [
        *map(str, range(logs.BURST_LINES)),
        "news",
        "70 more lines of flood were left out",
    ]


def test_the_rate_limit_starts_anew_each_period():
    now = [0.0]
    limit = logs.RateLimit(lambda: now[0])
    assert sum(limit.admits("a") for _ in range(logs.BURST_LINES + 5)) == logs.BURST_LINES
    assert limit.poll_left_out() == {}
    now[0] = logs.PERIOD_S
    assert limit.poll_left_out() == {"a": 5}
    assert limit.admits("a")


@pytest.mark.parametrize("name", UNITS)
def test_systemd_finds_each_unit_valid_and_hardened(tmp_path, name):
    needs.programs("systemd-analyze")
    program = Path(sys.executable).with_name("odsbus")
    for unit in UNITS:
        text = re.sub(r"(?m)^(Exec\w+)=odsbus ", rf"\1={program} ", (SYSTEMD / unit).read_text())
        (tmp_path / unit).write_text(text)
    for check in (["verify", "--man=no"], ["security", "--offline=true", "--threshold=20"]):
        run = subprocess.run(
            ["systemd-analyze", *check, tmp_path / name], capture_output=True, text=True
        )
        assert run.returncode == 0, run.stdout + run.stderr
        assert name not in run.stderr


def test_the_sample_configuration_is_valid_with_its_rules_in_force(tmp_path):
    text = re.sub(r"(?m)^# (?=\[|\w+ = )", "", (SYSTEMD / "odsbus.toml").read_text())
    (tmp_path / "odsbus.toml").write_text(re.sub(r'"odsbus[-\w]*"', '"60001"', text))
    configuration = Configuration(tmp_path / "odsbus.toml", {})
    assert configuration.options.interface == ("eth0",)
    assert [rule.relay for rule in configuration.rules] == [False, True, False, False]


def test_each_reload_of_a_bad_key_file_is_answered(site):
    site.use_key()
    host = site.daemon("a").start()
    site.key_options[1].write_text("nonsense")
    for _ in range(2):
        hang_up(host, "The old keys stay in use")
    assert sum("is not a key" in trouble for trouble in host.status()["troubles"]) == 1
