"""The datalink gateway's audit lines."""

import os

import pytest

import odsbus
from tests.processes import PATIENCE_S, wait_until


def test_a_reload_and_a_dispatchers_changes_are_logged_and_no_password_is(host, gateway):
    def line(words):
        wait_until(lambda: words in gateway.process.stderr)
        return next(one for one in gateway.process.stderr.splitlines() if words in one)

    del gateway.clients["DLH2"]
    gateway.more = '[[link.services]]\nname = "wfs"\nurl = "http://127.0.0.1:9/a?key=s3cret"\n'
    gateway.reload()
    removed = line(f"removed: client name='DLH2' public_key={gateway.keys['DLH2']!r}")
    assert removed.endswith(f"user={os.getuid()} pid={os.getpid()}]")
    assert "host='127.0.0.1'" in line("added: service wfs")
    assert "s3cret" not in gateway.process.stderr

    bus = host.connect("dispatcher")
    bus.invoke("LINK.control", "save_profile", "night", [], timeout=PATIENCE_S)
    line("dispatcher has called save_profile with ['night', []]")
    with pytest.raises(odsbus.RemoteError):
        bus.invoke("LINK.control", "end", "DLH2", timeout=PATIENCE_S)
    assert "there is no client" in line("refused dispatcher its call of end")
