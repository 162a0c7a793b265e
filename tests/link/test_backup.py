"""The gateway's file in a backup, and when it is deleted in use."""

import odsbus
from tests.commands.test_backup import refusal, succeed
from tests.processes import PATIENCE_S, read_until, wait_until


def test_a_restored_gateway_sends_what_waited_for_a_client_at_the_backup(host, gateway):
    bus, backup = host.connect("aim"), host.folder.parent / "backup"

    def backlog():
        return [one.backlog for one in bus.listeners() if one.connected and one.patterns == ["N.>"]]

    with gateway.connect() as session:
        session.subscribe("N.>")
        session.flush(PATIENCE_S)
        wait_until(backlog)
    bus.publish("N.a", 1, certified=True)
    assert bus.drain(PATIENCE_S) == 0
    succeed(host, "backup", backup, "--also", gateway.folder / "link.db")
    restore = ("restore", backup, "--only", "link.db", "--replace")
    assert "a program is using" in refusal(host, *restore)
    gateway.process.kill()
    succeed(host, *restore)
    gateway.start()
    notices = gateway.connect().subscribe("N.>")
    assert read_until(notices, odsbus.Message)[-1].value == 1
    bus.publish("N.a", 2, certified=True)
    assert read_until(notices, odsbus.Message)[-1].value == 2


def test_a_gateway_whose_file_is_deleted_says_so_and_ends(gateway):
    (gateway.folder / "link.db").unlink()
    assert gateway.process.wait() == 1
    assert "link.db has been deleted" in gateway.process.stderr
    assert not (gateway.folder / "link.db-wal").exists()
