"""Real daemons with certificates, and `odsbus ca`."""

import json
import shutil
import signal
import stat
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import odsbus
from odsbus.transports.security import keys
from tests import needs
from tests.authorities import SiteAuthority
from tests.commands.helpers import finish
from tests.commands.test_early_warnings import metrics_port
from tests.commands.test_metrics import scrape
from tests.network.test_doctor import examine, only
from tests.processes import PATIENCE_S, Daemon, wait_until
from tests.steady_load import Load

# A daemon in a thief's hands: it ignores revocations, so it keeps every key and goes on sending.
STOLEN = """
from odsbus._cli import main
from odsbus.transports.security.key_exchange import KeyExchange
KeyExchange._handle_list = lambda *_: None
main()
"""


def ca(site, *words, host=None):
    words = ["ca", *words, *["--dir", Path(site.folder) / "ca"] * (words[0] != "publish")]
    if host:
        return finish(host.command(*words))
    command = [sys.executable, "-m", "odsbus", *words]
    return finish(site.spawn(command, {"ODSBUS_SOCKET": f"{site.folder}/none.sock"}))


def new_host(site, name, identity_text=None, **limits):
    """With no text, its identity comes from `odsbus ca`."""
    host = Daemon(site, name, ["--group", site.group], limits=limits)
    host.identity_file = host.folder / "host.pem"
    if identity_text:
        host.identity_file.touch(0o600)
        host.identity_file.write_text(identity_text)
    else:
        assert ca(site, "issue", name, "--out", host.identity_file).status == 0
    return host.configure('[daemon]\nidentity_file = "host.pem"')


def topics(host):
    return {(one["topic"], one["host"]) for one in host.status()["conditions"]}


def test_the_authority_issues_lists_and_revokes_and_never_overwrites(site):
    assert "odsbus ca init" in ca(site, "issue", "tower").stderr
    assert ca(site, "init").status == 0
    assert "never overwritten" in ca(site, "init").stderr
    host = new_host(site, "tower")
    for secret in (host.identity_file, Path(site.folder) / "ca/ca.key"):
        assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    assert "never overwritten" in ca(site, "issue", "tower", "--out", host.identity_file).stderr
    assert ca(site, "issue", "a@b").status == 2
    assert "Hosts: tower" in ca(site, "revoke", "Tower").stderr
    status, _, stderr = ca(site, "revoke", "tower")
    assert (status, "NOT been told" in stderr, "odsbus ca publish" in stderr) == (1, True, True)
    (listed,) = map(json.loads, ca(site, "list", "--json").lines)
    assert (listed["name"], listed["state"]) == ("tower", "revoked")
    # A file that is issued later has the list.
    assert new_host(site, "apron").start().status()["certificate"]["revocations"] == 1
    wrong = finish(host.command("daemon", "--check", "--config", host.config, "--name", "other"))
    assert (wrong.status, "is the identity of 'tower'" in wrong.stderr) == (1, True)


def test_a_revoked_host_that_keeps_running_is_shut_out_everywhere_and_for_good(site):
    ca(site, "init")
    *hosts, down, stolen = everyone = [new_host(site, name, lease_s=2) for name in "abcx"]
    stolen.command = lambda *words: stolen.python(STOLEN, *words)
    site.start(*everyone)
    thief, bus = stolen.connect(), hosts[1].connect()
    overheard, forged = thief.subscribe("secret"), bus.subscribe("forged")
    bus.publish("secret", "before")
    assert overheard.get(PATIENCE_S).value == "before"
    down.kill()
    load = Load(hosts)

    status, lines, stderr = ca(site, "revoke", "x", host=hosts[0])
    said = "\n".join(lines)
    assert status == 0, stderr
    assert "with new keys, on a and b" in said and "not heard: c" in said and "before: x." in said
    load.check_nothing_was_lost_or_stale()
    thief.publish("forged", "after")
    bus.publish("secret", "after")
    down.start()
    wait_until(lambda: down.sees(*hosts) and ("certificate.shut_out", "x") in topics(down))
    for client, subject, inbox in [(thief, "secret", overheard), (bus, "forged", forged)]:
        client.publish(subject, "own")
        assert next(one for one in inbox if isinstance(one, odsbus.Message)).value == "own"
    fault = only(examine(down)[0], "identity")
    assert "x at 127.0.0.1 is not admitted" in fault["text"] and "has been revoked" in fault["text"]
    assert "give it no certificate or key" in fault["cure"]
    assert "has had every host refuse the certificate" in hosts[0].process.stderr
    assert "the authority has revoked the certificate" in hosts[1].process.stderr

    for host in (*hosts, down):
        host.stop()
    down.start()  # Only its state folder knows now.
    wait_until(lambda: ("certificate.shut_out", "x") in topics(down))
    assert not down.sees(stolen)
    del stolen.command
    stolen.kill()
    stolen.start()
    wait_until(lambda: stolen.status()["certificate"]["revoked"])
    assert "this host, x, has been revoked" in only(examine(stolen)[0], "identity")["text"]


def test_mistakes_in_revoking_and_renewing_are_caught(site):
    ca(site, "init")
    near, far = (new_host(site, name, lease_s=1.5) for name in ("near", "far"))
    folder, first_file = Path(site.folder) / "ca", far.identity_file.read_text()
    shutil.copytree(folder, backup := folder.with_name("backup"))
    far.identity_file.unlink()
    ca(site, "issue", "far", "--out", far.identity_file)
    site.start(near, far)
    in_use = far.status()["certificate"]["serial"]
    assert "is using that" in ca(site, "revoke", "far", "--serial", in_use, host=near).stderr
    assert "is this host" in ca(site, "revoke", "near", host=near).stderr
    assert near.status()["certificate"]["revocations"] == 0

    shutil.rmtree(folder)
    backup.rename(folder)
    status, _, stderr = ca(site, "revoke", "far", host=near)
    assert (status, f"far is NOT shut out: it uses the certificate {in_use}" in stderr) == (1, True)
    far.identity_file.write_text(first_file)
    far.process.signal(signal.SIGHUP)
    wait_until(lambda: "has been revoked. The old keys stay" in "".join(far.status()["troubles"]))
    assert near.sees(far)
    assert ca(site, "revoke", "far", "--serial", in_use, "--force", host=near).status == 0
    wait_until(lambda: far.status()["certificate"]["revoked"])
    far.identity_file.unlink()
    ca(site, "issue", "far", "--out", far.identity_file)
    far.process.signal(signal.SIGHUP)
    wait_until(lambda: "only by a restart" in "".join(far.status()["troubles"]))
    far.kill()
    far.start()
    wait_until(lambda: near.sees(far) and topics(near) == set())


def test_a_running_bus_moves_from_the_shared_key_without_loss(site):
    authority, key_file = SiteAuthority(), Path(site.folder) / "shared.key"
    keys.generate(key_file)
    shared, identity = f'key_file = "{key_file}"\n', 'identity_file = "host.pem"\n'
    *hosts, left = everyone = [
        new_host(site, name, authority.identity_text(name), lease_s=2).configure(
            "[daemon]\n" + shared
        )
        for name in "abx"
    ]
    site.start(*everyone)
    load = Load(hosts)

    def reload(host, lines):
        before = host.status()["advisories"].get("key.reloaded", 0)
        host.configure("[daemon]\n" + lines).process.signal(signal.SIGHUP)
        wait_until(lambda: host.status()["advisories"].get("key.reloaded", 0) > before)

    for host in hosts:
        reload(host, shared + identity)
    wait_until(lambda: "proved yet by x" in "".join(hosts[0].status()["troubles"]))
    assert left.sees(*hosts)
    revoked = Path(site.folder) / "site.crl"
    revoked.write_bytes(authority.revocation_list("x"))
    status, _, stderr = ca(site, "publish", revoked, host=hosts[0])
    assert (status, "still taken by a, b and x" in stderr) == (1, True), stderr
    for host in hosts:
        reload(host, identity)
    wait_until(lambda: ("certificate.refused", "x") in topics(hosts[0]) and not left.sees(hosts[0]))
    wait_until(lambda: ("certificate.needed", "a") in topics(left))
    load.check_nothing_was_lost_or_stale()
    assert "removed: key" in hosts[0].process.stderr


def test_an_expiry_or_a_wrong_clock_is_a_warning_until_the_renewal(site):
    authority, now = SiteAuthority(), datetime.now(UTC)
    dates = {"old": {"end": now - timedelta(1)}, "early": {"start": now + timedelta(9)}}
    dates["soon"] = {"end": now + timedelta(30)}
    hosts = [
        new_host(site, one, authority.identity_text(one, **dates[one]), lease_s=2) for one in dates
    ]
    for host in site.start(*hosts):
        assert topics(host) == {("certificate.expiring", host.name)}
    expires = scrape(metrics_port(hosts[2]))["certificate_expiry_timestamp_seconds",]
    assert expires == int(dates["soon"]["end"].timestamp())
    faults = examine(hosts[0])[0]
    assert [(one["check"], "odsbus ca issue" in one["cure"]) for one in faults] == [
        ("identity", True)
    ] * 3
    hosts[0].identity_file.write_text(authority.identity_text("early"))
    hosts[0].process.signal(signal.SIGHUP)
    wait_until(lambda: ("key.failed", None) in topics(hosts[0]))
    hosts[0].identity_file.write_text(authority.identity_text("old"))
    hosts[0].process.signal(signal.SIGHUP)
    wait_until(lambda: topics(hosts[0]) == set())


def test_a_host_of_another_authority_is_named_with_the_cause(site):
    ours, theirs = SiteAuthority(1), SiteAuthority(2)
    near = new_host(site, "near", ours.identity_text("near")).start()
    stray = new_host(site, "stray", theirs.identity_text("stray", also_trusted=[ours])).start()
    wait_until(lambda: topics(near) == {("certificate.refused", "stray")})
    assert "from 'CN=authority 2'" in near.status()["troubles"][0]
    wait_until(lambda: topics(stray) == {("certificate.refused", "near")})
    foreign = Path(site.folder) / "foreign.crl"
    foreign.write_bytes(theirs.revocation_list("stray"))
    assert "not signed by an authority" in ca(site, "publish", foreign, host=near).stderr
    assert "no revocation list" in ca(site, "publish", near.config, host=near).stderr


def test_trace_reads_the_live_bus_with_an_identity(site):
    host = new_host(site, "tower", SiteAuthority().identity_text("tower")).start()
    words = ["--identity-file", host.identity_file, "--subject", "a", "--count", "1"]
    trace, bus = host.command("trace", *words), host.connect()
    wait_until(lambda: bus.publish("a", "in the clear") or trace.popen.poll() is not None)
    assert "in the clear" in "\n".join(finish(trace).lines)


OPENSSL = """
set -e
key="-newkey rsa:2048 -nodes"
openssl req -x509 $key -keyout root.key -out root.pem -subj /CN=root
openssl req -x509 $key -keyout ca.key -out ca.pem -subj /CN=issuing -CA root.pem -CAkey root.key
printf '[ca]\ndefault_ca=a\n[a]\ndatabase=index\ndefault_md=sha256\ndefault_crl_days=7\n' >ca.cnf
for name in a x; do
    openssl req $key -keyout $name.key -out $name.csr -subj /OU=odsbus/CN=$name
    openssl x509 -req -in $name.csr -CA ca.pem -CAkey ca.key -text -out $name.crt
    cat $name.crt ca.pem root.pem $name.key >$name.pem
done
touch index
openssl ca -config ca.cnf -cert ca.pem -keyfile ca.key -revoke x.crt
openssl ca -config ca.cnf -cert ca.pem -keyfile ca.key -gencrl -out site.crl
"""


def test_a_sites_own_authority_issues_and_revokes_with_openssl(site):
    needs.programs("openssl")
    folder = Path(site.folder)
    subprocess.run([shutil.which("sh"), "-c", OPENSSL], cwd=folder, check=True, capture_output=True)
    hosts = [new_host(site, one, (folder / f"{one}.pem").read_text(), lease_s=1) for one in "ax"]
    near, stolen = site.start(*hosts)
    assert ca(site, "publish", folder / "site.crl", host=near).status == 0
    wait_until(lambda: not near.sees(stolen) and stolen.status()["certificate"]["revoked"])


@pytest.mark.parametrize("request_name", ["revoke", "revocation_progress"])
def test_only_an_administrator_may_revoke(site, request_name):
    host = new_host(site, "tower", SiteAuthority().identity_text("tower"))
    host.configure('[daemon]\nidentity_file = "host.pem"\n[[allow]]\nusers = ["*"]\ninspect = true')
    with pytest.raises(odsbus.Refused, match="admin"):
        host.start().connect()._request(request_name, lists=[])
