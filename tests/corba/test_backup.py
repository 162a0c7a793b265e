"""The gateway's file in a backup, and when it is deleted in use."""

from pathlib import Path

from odsbus import ObjectState
from tests.commands.test_backup import refusal, succeed
from tests.processes import follow_until, wait_until


def test_a_restore_keeps_the_subscribers_and_never_makes_old_values_live(
    site, host, gateway, program, fra, watch
):
    backup = Path(site.folder) / "backup"
    owner, flight = program.own(gateway, "FDS.a", {"n": 1})
    program.subscribe(gateway, "WX.>")
    succeed(host, "backup", backup, "--also", gateway.folder)
    program.call(flight, "set_long", "n", 2)
    later = program.call(gateway.address, "register_owner", "later", 60_000)
    restore = ("restore", backup, "--only", "iiop.db", "--replace")
    assert "a program is using" in refusal(host, *restore)
    gateway.kill()
    succeed(host, *restore)
    gateway.start()

    def fate(reference):
        return (program.attempt(reference, "alive") or ["alive"])[0]

    wait_until(lambda: fate(owner) not in ("TRANSIENT", "COMM_FAILURE"))
    program.call(gateway.address, "register_owner", "later", 60_000)
    assert fate(owner) == fate(later) == "OBJECT_NOT_EXIST"
    follow_until(watch, lambda: watch.objects.get("FDS.a") == ObjectState({"n": 2}, True))
    fra.create("WX.EDDF", {})
    wait_until(lambda: "WX.EDDF" in str(program.next()))


def test_a_deleted_file_is_logged_and_changes_are_refused(gateway, program):
    _, flight = program.own(gateway, "FDS.a", {"n": 1})
    (gateway.folder / "iiop.db").unlink()
    wait_until(lambda: "iiop.db has been deleted" in gateway.process.stderr)
    kind, reason = program.attempt(flight, "set_long", "n", 2)
    assert kind == "Refused" and "restart the gateway" in reason
    gateway.stop()
