"""`odsbus iiop` and `odsbus idl` as commands."""

import configparser
import json
import os
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from odsbus._cli import _odsbus
from tests import needs
from tests.codec import giop
from tests.commands.helpers import finish, imported_by
from tests.processes import PATIENCE_S

ROOT = Path(__file__).parents[2]
WITHOUT_OMNIORB = """
import sys
sys.modules["omniORB"] = None
from odsbus._cli import main
main()
"""


def test_the_ready_line_has_the_address_and_only_loopback_is_bound(gateway):
    assert gateway.address == f"corbaloc::1.2@127.0.0.1:{gateway.port}/ODS"
    process = Path(f"/proc/{gateway.process.popen.pid}")
    own = {path.readlink().name for path in (process / "fd").iterdir()}
    rows = [
        line.split()
        for table in process.glob("net/tcp*")
        for line in table.read_text().splitlines()
    ]
    assert [row[1] for row in rows if f"socket:[{row[9]}]" in own] == [
        f"0100007F:{gateway.port:04X}"
    ]
    gateway.stop()
    assert gateway.process.rest() == []
    started, stopped = gateway.process.stderr.splitlines()
    assert f"started: {gateway.address}" in started
    assert "stopping on SIGTERM" in stopped and stopped.endswith(f"pid={os.getpid()}]")


def test_systemd_hears_of_readiness_signs_of_life_and_the_stop(site, new_gateway, monkeypatch):
    gateway = new_gateway()  # Its daemon is already up, and so does not get the variables.
    monkeypatch.setenv("NOTIFY_SOCKET", f"{site.folder}/notify")
    monkeypatch.setenv("WATCHDOG_USEC", "1500000")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"{site.folder}/notify")
        manager.settimeout(PATIENCE_S)

        def next_state():
            while (message := manager.recv(4096)) == b"WATCHDOG=1":
                pass
            return message.decode()

        gateway.start()
        assert next_state() == f"READY=1\nSTATUS={gateway.address}"
        assert manager.recv(4096) == b"WATCHDOG=1"
        gateway.stop()
        assert next_state() == "STOPPING=1"


def test_the_log_can_be_json(new_gateway, new_port):
    absent = f"corbaname::127.0.0.1:{new_port()}#ODS"
    gateway = new_gateway("--log-format", "json", "--naming", absent).start()
    gateway.stop()
    line, _started, _stopped = map(json.loads, gateway.process.stderr.splitlines())
    assert line["level"] == "warning"
    assert line["text"].startswith(f"cannot bind {absent}")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--port 0", "--port"),
        ("--listen tower", "IPv4 address"),
        ("--listen 0.0.0.0", "one address"),
        ("--listen 192.0.2.1", "--insecure"),
        ("--drop-after 0", "above 0"),
        ("--channel IOR:", "goes with"),
        ("--to-channel WX", "goes with"),
        ("--channel IOR: --to-channel >.WX", "last token"),
        ("--channel IOR: --from-channel WX.*", "wildcards"),
        ("--channel IOR: --from-channel ODS.FRA.create.A", "an object"),
    ],
)
def test_wrong_usage_exits_2_before_anything_starts(words, cause):
    result = CliRunner().invoke(_odsbus, ["iiop", *words.split()])
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr


def test_what_keeps_it_from_starting_is_named(host, gateway, new_gateway):
    later, damaged = new_gateway(), new_gateway()
    later.folder.mkdir()
    damaged.folder.mkdir()
    with closing(sqlite3.connect(later.folder / "iiop.db")) as database:
        database.execute("PRAGMA user_version = 2")
    (damaged.folder / "iiop.db").write_text("no database " * 100)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = [
            (new_gateway("--port", taken.getsockname()[1]), 1, "another --port"),
            (new_gateway("--state-dir", gateway.folder), 1, "another gateway"),
            (new_gateway("--socket", host.folder / "none"), 1, "odsbus daemon --socket"),
            (later, 1, "a later release"),
            (damaged, 1, "Move it away"),
            (new_gateway("--naming", "corbaname::127.0.0.1"), 2, "#NAME"),
            (new_gateway("--channel", "Weather", "--to-channel", "WX"), 2, "corbaloc:"),
        ]
        processes = [host.command("iiop", *one.options) for one, _, _ in cases]
        for process, (_, status, cause) in zip(processes, cases, strict=True):
            assert finish(process)[:2] == (status, [])
            assert cause in process.stderr
    assert (damaged.folder / "iiop.db").read_text() == "no database " * 100


def test_without_omniorb_the_gateway_says_what_to_install_and_the_rest_works(host):
    status, _, error = finish(host.python(WITHOUT_OMNIORB, "iiop"))
    assert (status, "pip install 'odsbus[corba]'" in error, "Traceback" in error) == (
        1,
        True,
        False,
    )
    for words in ["idl"], ["iiop", "--help"], ["pub", "A", "1"]:
        assert finish(host.python(WITHOUT_OMNIORB, *words)).status == 0
    assert "omniORB" not in imported_by("--help")[1]


def test_the_idl_is_found_and_is_packaged():
    result = CliRunner().invoke(_odsbus, ["idl"])
    assert result.exit_code == 0
    assert Path(result.stdout.strip()).read_text() == (ROOT / "idl/ODS.idl").read_text()
    metadata = configparser.ConfigParser()
    metadata.read(ROOT / "setup.cfg")
    assert metadata["options.package_data"]["odsbus.idl"] == "*.idl"


@pytest.mark.parametrize(("options", "is_served"), [([], False), (["--insecure"], True)])
def test_a_user_who_may_not_open_the_daemons_socket_is_refused(new_gateway, options, is_served):
    needs.root()
    gateway = new_gateway(*options).start()
    with socket.create_connection(("127.0.0.1", gateway.port), PATIENCE_S) as connection:
        os.fchown(connection.fileno(), 60002, -1)
        request = giop.Request(1, True, b"ODS", "_non_existent", {}, b"")
        connection.sendall(giop.write_message(request))
        reply = connection.recv(4096)
    assert (reply[:4], b"NO_PERMISSION" not in reply) == (b"GIOP", is_served)
