"""Starting and cleaning up, and the pytest plugin."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import odsbus
from odsbus.testing import LocalSite, local_site

ROOT = Path(__file__).parents[2]
KILLED = """
import odsbus, os, sys
with odsbus.testing.{}() as started:
    if {} and os.fork() == 0:  # The child inherits the way to the daemons, and outlives its parent.
        sys.stdin.read()
        os._exit(0)
    print("ready", flush=True)
    sys.stdin.read()
"""


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
@pytest.mark.parametrize(("opener", "forks"), [("local_site", True), ("local_bus", False)])
def test_nothing_is_left_when_the_test_process_is_killed(tmp_path, opener, forks):
    command = [sys.executable, "-c", KILLED.format(opener, forks)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}, **pipes) as test:
        assert test.stdout.readline() == b"ready\n"
        children = psutil.Process(test.pid).children()
        (daemons,) = [one for one in children if "-P" in one.cmdline()]
        assert list(tmp_path.iterdir())
        test.kill()
        test.wait()
        while not has_ended(daemons):
            time.sleep(0.01)
        assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_death_of_the_sites_process_is_reported():
    with local_site(["only"]) as site:
        bus = site.connect()
        site._control._testbed._process.send_signal(signal.SIGKILL)
        with pytest.raises(odsbus.NoDaemon, match="the site's process has ended with status -9"):
            site.settle()
    assert not Path(site.socket()).parents[1].exists()
    for use in (site.settle, bus.flush):
        with pytest.raises(odsbus.Closed):
            use()


@pytest.mark.parametrize(
    ("hosts", "text"),
    [("ab", "a list of names"), ([], "1 to 16"), (["a", "a"], "two hosts"), (["a@b"], "a@b")],
)
def test_bad_hosts_are_refused(hosts, text):
    with pytest.raises((TypeError, ValueError), match=text), local_site(hosts):
        pass


@pytest.mark.parametrize("run", [1, 2])
def test_each_test_has_a_new_site(odsbus_site, odsbus_bus, run):
    assert os.environ["ODSBUS_SOCKET"] == odsbus_bus.socket == odsbus_site.socket("alpha")
    assert odsbus_site.drain(odsbus_bus.domain("FRA").watch()) == [odsbus.Synced([])]
    odsbus_bus.domain("FRA").create("A", {})
    odsbus_site.partition("bravo")
    odsbus_site.silence(odsbus_bus)


def test_the_plugin_imports_only_pytest_and_has_only_its_own_names():
    source = "import pytest_odsbus as p, sys; print('odsbus' in sys.modules, *vars(p))"
    output = subprocess.check_output([sys.executable, "-c", source], cwd=ROOT, text=True)
    is_imported, *names = output.split()
    assert is_imported == "False"
    imports = {"Iterator", "Sequence", "closing", "TYPE_CHECKING", "pytest"}
    assert all(one in imports or re.match("__|_?odsbus_", one) for one in names)


def test_the_manual_names_everything_and_its_first_example_passes(odsbus_site):
    manual = (ROOT / "docs/testing.md").read_text()
    names = [*odsbus.testing.__all__, *(one for one in dir(LocalSite) if one[0] != "_")]
    assert [one for one in names if one not in manual] == []
    example = {}
    exec(re.search("```python\n(.*?)```", manual, re.DOTALL)[1], example)
    example["test_the_wind_is_stale_while_its_host_is_cut_off"](odsbus_site)
