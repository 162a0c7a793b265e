"""The configuration file, with the environment and the flags above it."""

import os
import re
import sys

import click
import pytest
from click.testing import CliRunner

import odsbus
from odsbus.daemons._service.config import ConfigError
from odsbus.daemons.host.command import daemon
from odsbus.daemons.host.config.configuration import Configuration
from odsbus.daemons.host.settings import Settings
from odsbus.transports.security import keys
from tests import needs

RULE = b"[[allow]]\nusers = ['*']\n"


def load(tmp_path, data, **given):
    (tmp_path / "odsbus.toml").write_bytes(data)
    return Configuration(tmp_path / "odsbus.toml", given)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_configuration_is_read_as_windows_saves_it(tmp_path, encoding):
    text = "# Tour de contrôle\r\nversion = 1\r\n[limits]\r\nlease_s = 5\r\nmax_hosts = 1e1\r\n"
    assert load(tmp_path, text.encode(encoding)).settings == Settings(lease_s=5.0, max_hosts=10)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"[limits]\nleas_s = 5", "limits.leas_s: unknown key: did you mean lease_s?"),
        (b"[Limits]", "did you mean limits"),
        (b"lease_s = 5", "lease_s: it belongs under [limits]"),
        (b"[limits]\ninterface = 'lo'", "limits.interface: it belongs under [daemon]"),
        (b"[limits]\nversion = 1", "it belongs above the first table"),
        (b"[limits]\nlease_s = '5 s'", "limits.lease_s: it must be a number"),
        (b"[limits]\nlease_s = nan", "limits.lease_s: it must be a number"),
        (b"[limits]\nlease_s = 2,5", "line 2"),
        (b"[limits]\nlease_s = 0", "at least 0.1"),
        (b"[limits]\nmax_objects = -1", "above zero"),
        (b"[limits]\nmax_hosts = 2.5", "whole number"),
        (b"[limits]\nsocket_buffer_bytes = 4e9", "socket_buffer_bytes: it must be at most"),
        (b"[limits]\nuser_backlog_bytes = 9223372036854775807", "must be at most"),
        (b"version = 2", "reads version 1"),
        (b"\n# contr\xf4le", "line 2 is not UTF-8"),
        (b"[[daemon]]", "write [daemon] on a line of its own"),
        (b"[daemon]\nkey-file = 'k'", "daemon.key-file: unknown key: did you mean key_file?"),
        (b"[daemon]\nkey_file = '~/k'", "~ is not expanded"),
        (b"[daemon]\nkey_file = 'k'\ninsecure = true", "daemon.key_file: --key-file contradicts"),
        (b"[daemon]\ninsecure = 'no'", "daemon.insecure: it must be true or false"),
        (b"[daemon]\nname = ''", "daemon.name: it is empty"),
        (b"[daemon]\nname = 'a@b'", "daemon.name: bad name"),
        (b"[daemon]\nexpect_hosts = 'a'", "daemon.expect_hosts: it must be a list of texts"),
        (b"[daemon]\nexpect_hosts = ['a, b']", "list each host by itself"),
        (b"[daemon]\nexpect_hosts = ['a@b']", "daemon.expect_hosts: bad name"),
        (b"[daemon]\nexpect_hosts = ['a']\nalone = true", "--alone contradicts --expect-hosts"),
        (b"[daemon]\nexpect_hosts = ['a','b','c']\n[limits]\nmax_hosts = 2", "at most 2 hosts"),
        (b"[daemon]\ngroup = '127.0.0.1:1'", "daemon.group: "),
        (b"[daemon]\ninterface = 'nosuch0'", "daemon.interface: there is no interface"),
        (b"[daemon]\nsocket_mode = 660", "daemon.socket_mode: it must be text, in quotes"),
        (b"[daemon]\nsocket_mode = '0680'", "write it in octal"),
        (b"[daemon]\nsocket_group = 'rooot'", "no group 'rooot': did you mean root?"),
        (b"[log]\nformat = 'JSON'", "log.format: 'JSON' is unknown: did you mean json?"),
        (b"[allow]\nusers = ['0']", "write [[allow]] above each"),
        (b"[daemon]\npublish = ['a']", "it belongs under [[allow]]"),
        (b"[[allow]]\npublish = ['a']", "allow[1]: it applies to nobody"),
        (b"[[allow]]\ngroup = ['root']", "allow[1].group: unknown key: did you mean groups?"),
        (b"[[allow]]\nusers = 'root'", "allow[1].users: it must be a list of texts"),
        (b"[[allow]]\nusers = ['Root']", "no user 'Root': did you mean root?"),
        (RULE + RULE + b"serve = ['a.>.b']", "allow[2].serve: bad pattern"),
        (RULE + b"publish = ['ODS.FRA.modify.>']", "name objects as ODS.<domain>.create.<tag>"),
        (RULE + b"publish = ['_ODS.>']", "it belongs to the bus"),
        (RULE + b"names = ['>']", "the wildcard in a name is *"),
        (RULE + b"admin = 'false'", "allow[1].admin: it must be true or false"),
        (RULE, "rules need a key"),
        (b"a = " + b"[" * 100_000, "nested too deeply"),
        (b"#" * 2_000_000, "over 1 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_configuration_names_the_file_the_key_and_the_cause(tmp_path, data, words):
    with pytest.raises(ConfigError, match=f"odsbus.toml: .*{re.escape(words)}"):
        load(tmp_path, data).find_network()


def test_rules_that_anyone_could_change_are_refused(tmp_path):
    assert load(tmp_path, RULE, group="none").rules[0].everyone
    (tmp_path / "odsbus.toml").chmod(0o646)
    with pytest.raises(ConfigError, match="anyone can change the rules"):
        load(tmp_path, RULE, group="none")


def test_the_tables_of_other_servers_are_left_alone(tmp_path):
    data = b"[router]\nanything = 1\n[[router.peer]]\n[metrics]\nlisten = 2\n[limits]\nlease_s = 4"
    assert load(tmp_path, data).settings.lease_s == 4


def test_expected_hosts_are_a_list_in_the_file_and_separated_by_commas_in_a_flag(tmp_path):
    data = b"[daemon]\nexpect_hosts = ['a', 'b']"
    assert load(tmp_path, data).options.expect_hosts == ("a", "b")
    assert load(tmp_path, data, expect_hosts="c, d,").options.expect_hosts == ("c", "d")


def test_a_path_in_the_file_starts_at_its_folder(tmp_path):
    assert load(tmp_path, b"[daemon]\nkey_file = 'a/k'").options.key_file == tmp_path / "a/k"


def test_a_key_from_above_outranks_insecure_but_nothing_outranks_a_key(tmp_path):
    assert not load(tmp_path, b"[daemon]\ninsecure = true", key_file=tmp_path).options.insecure
    with pytest.raises(ConfigError, match="contradicts --insecure"):
        load(tmp_path, b"[daemon]\nkey_file = 'k'", insecure=True)


def test_flags_outrank_the_environment_which_outranks_the_file(tmp_path):
    file = tmp_path / "odsbus.toml"
    file.write_text('[daemon]\ngroup = "239.1.1.1:1"')

    def group(*flags, **env):
        result = CliRunner().invoke(daemon, ["--check", *flags], env=env)
        return result.output.split()[-1]

    assert group() == "239.255.79.68:7500"
    assert group("--config", file) == group(ODSBUS_CONFIG=str(file)) == "239.1.1.1:1"
    assert group("--config", file, ODSBUS_GROUP="239.1.1.1:2") == "239.1.1.1:2"
    assert group("--group", "239.1.1.1:3", ODSBUS_GROUP="239.1.1.1:2") == "239.1.1.1:3"


def test_check_reads_the_key_too_and_starts_nothing(site, tmp_path):
    file = tmp_path / "odsbus.toml"
    file.write_text('[daemon]\nkey_file = "bus.key"\nsocket = "bus.sock"\nstate_dir = "state"')
    command = [sys.executable, "-m", "odsbus", "daemon", "--config", file, "--check"]
    lacking = site.spawn(command)
    assert lacking.wait() == 1
    assert f"cannot read the key file {tmp_path}/bus.key" in lacking.stderr
    fingerprint = keys.generate(tmp_path / "bus.key").id.hex()
    good = site.spawn(command)
    assert good.rest() == [f"ok: 0 rules, local only, group 239.255.79.68:7500, key {fingerprint}"]
    assert good.wait() == 0
    assert sorted(os.listdir(tmp_path)) == ["bus.key", "odsbus.toml"]
    file.unlink()
    missing = site.spawn(command)
    assert missing.wait() == 1
    assert missing.stderr == f"Error: {file}: it cannot be read: No such file or directory\n"


def test_a_daemon_runs_from_its_file_alone(site, tmp_path):
    (tmp_path / "odsbus.toml").write_text(
        f'version = 1\n[daemon]\nname = "tower"\ngroup = "{site.group}"\nsocket = "bus.sock"\n'
        f'socket_group = "{os.getegid()}"\nstate_dir = "state"\n[limits]\ndiscovery_s = 0'
    )
    env = {"ODSBUS_CONFIG": str(tmp_path / "odsbus.toml"), "ODSBUS_SOCKET": ""}
    process = site.spawn([sys.executable, "-m", "odsbus", "daemon"], env)
    assert process.line() == f"ready {tmp_path}/bus.sock host tower, local only, group {site.group}"
    assert (tmp_path / "bus.sock").stat().st_mode & 0o777 == 0o660
    assert (tmp_path / "state/host.db").exists()


def test_a_private_daemon_ignores_the_environment(monkeypatch):
    monkeypatch.setenv("ODSBUS_CONFIG", "/nowhere.toml")
    monkeypatch.setenv("ODSBUS_INTERFACE", "nosuch0")
    with odsbus.testing.local_bus() as bus:
        assert bus.status()["group"] is None
        assert os.stat(bus.socket).st_mode & 0o777 == 0o600


def test_the_files_of_a_nats_group_start_at_the_folder_of_whatever_named_it(tmp_path, monkeypatch):
    needs.module("nats")
    group = "nats://127.0.0.1/a?token_file=token"
    (tmp_path / "token").touch(0o600)
    (tmp_path / "token").write_text("hunter2")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    data = f"[daemon]\ninsecure = true\ngroup = '{group}'".encode()
    assert load(tmp_path, data).find_network().cluster.options == {
        "token_file": f"{tmp_path}/token"
    }
    with pytest.raises(click.UsageError, match="cannot read the NATS token_file token"):
        load(tmp_path, data, group=group).find_network()
