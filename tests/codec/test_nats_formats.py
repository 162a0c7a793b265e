"""NATS groups, the files that they name, and bundles."""

import importlib.util
import select

import pytest
from hypothesis import given
from hypothesis import strategies as st

from odsbus._errors import DecodeError
from odsbus.daemons.host.io.network import choose_network
from odsbus.transports.nats.bundles import DatagramQueue, read_bundle, write_bundles
from odsbus.transports.nats.cluster import parse_cluster
from tests import needs
from tests.commands.helpers import finish
from tests.network.nats_servers import certificate, operator_and_creds, secret_file
from tests.processes import Daemon

LOCAL = "nats://127.0.0.1:1/a"


@pytest.mark.parametrize(
    ("group", "shown"),
    [
        ("nats://a/tower", "nats://a:4222/tower"),
        (" NATS://a:1, b.svc:2,[fd00::1],a:1/t-1 ", "nats://a:1,b.svc:2,[fd00::1]:4222/t-1"),
        ("tls://a:1,tls://b:2/t", "tls://a:1,b:2/t"),
        ("nats://a:1/t?ca_file=/a%20b&token_file=t", "tls://a:1/t"),
    ],
)
def test_a_group_is_read_as_people_write_it(group, shown):
    assert str(parse_cluster(group)) == shown


@pytest.mark.parametrize(
    ("group", "said"),
    [
        ("nats://ods:hunter2@a:4222/t", "must hold no password"),
        ("ods:hunter2@a:4222", "must hold no password"),
        ("nats://ods:hunter2?x@a:4222/t", "must end in the bus's name"),
        ("nats://ods:hunter2/t", "server 1 of the NATS group is not HOST:PORT"),
        ("nats://a:1,b:70000/t", "server 2 of"),
        ("nats:///t", "server 1 of"),
        ("nats://a:4222", "must end in the bus's name"),
        ("nats://a/t.>", "must end in the bus's name"),
        ("nats://a:1,tls://b:1/t", "must end in the bus's name"),
        ("ws://a/t", "not one of NATS"),
        ("nats:a:4222", "not one of NATS"),
        (f"nats://{','.join('abcdefghijklmnopq')}/t", "name up to 16"),
        ("nats://a/t?user=ods&password=hunter2", "option 2 .* did you mean password_file"),
        ("nats://a/t?hunter2", "option 1 .* they are ca_file, "),
        ("nats://a/t?user=ods", "both user and password_file"),
        ("nats://a/t?cert_file=c", "both cert_file and key_file"),
        ("nats://a/t?token_file=", "one value for token_file"),
        ("nats://a/t?token_file=a&creds_file=b", "takes one of"),
    ],
)
def test_a_bad_group_is_refused_without_being_quoted(group, said):
    with pytest.raises(ValueError, match=said) as refusal:
        choose_network(None, group)
    assert "hunter2" not in str(refusal.value)


def test_a_bad_file_is_refused_without_being_quoted(site):
    needs.module("nats")
    _, creds, seed = operator_and_creds()
    damaged = seed[:20] + ("B" if seed[20] == "A" else "A") + seed[21:]
    (cert, key), (_, other_key) = (certificate(site, name, "127.0.0.1") for name in "ab")
    lines, public = secret_file(site, "l", "hunter2\nhunter3"), secret_file(site, "p", "hunter2")
    public.chmod(0o644)
    for query, said in {
        f"token_file={lines}": "alone, on one line",
        f"token_file={secret_file(site, 'empty', '')}": "alone, on one line",
        f"token_file={public}": "chmod 600",
        f"token_file={site.folder}/absent": "cannot read the NATS token_file",
        f"creds_file={lines}": "lacks a user's JWT and seed",
        f"creds_file={secret_file(site, 'd', creds.replace(seed, damaged))}": "or is damaged",
        f"ca_file={lines}": "holds no PEM certificate",
        f"ca_file={site.folder}/absent": "No such file",
        f"cert_file={cert}&key_file={other_key}": "and its own key",
        f"cert_file={cert}&key_file={public}": "chmod 600",
        f"cert_file={site.folder}/absent&key_file={key}": "No such file",
    }.items():
        with pytest.raises(ValueError, match=said) as refusal:
            choose_network(None, f"{LOCAL}?{query}")
        assert "hunter2" not in str(refusal.value)
        assert seed[:20] not in str(refusal.value)


def test_nats_needs_its_extra_and_takes_no_interface(monkeypatch):
    with pytest.raises(ValueError, match="--interface has no use"):
        choose_network("lo", LOCAL)
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(ValueError, match=r"pip install 'odsbus\[nats\]'"):
        choose_network(None, LOCAL)


def test_nats_needs_a_key_even_on_this_machine(site):
    needs.module("nats")
    daemon = Daemon(site, "a", ["--group", f"nats://127.0.0.1:{site.port}/a"])
    status, _, stderr = finish(daemon.launch().process)
    assert (status, "anyone on the NATS cluster could read" in stderr) == (2, True)


@given(st.lists(st.binary(min_size=1, max_size=97)), st.integers(100, 400))
def test_bundles_hold_their_datagrams_in_order_and_within_their_size(datagrams, most_bytes):
    bundles = list(write_bundles(datagrams, most_bytes))
    assert [one for bundle in bundles for one in read_bundle(bundle)] == datagrams
    assert all(1 < len(bundle) <= most_bytes for bundle in bundles)


def test_a_bundle_is_the_documented_one():
    assert list(write_bundles([b"ab", b"c"], 100)) == [b"\1\0\2ab\0\1c"]


@pytest.mark.parametrize("bundle", [b"", b"\2\0\1a", b"\1\0", b"\1\0\0", b"\1\0\2a"])
def test_a_bad_bundle_is_refused(bundle):
    with pytest.raises(DecodeError):
        read_bundle(bundle)


def test_a_queue_is_bounded_and_readable_just_while_it_holds_something():
    queue, sent = DatagramQueue(10_000), [bytes([number]) * 936 for number in range(50)]

    def is_readable():
        poller = select.poll()
        poller.register(queue, select.POLLIN)
        return bool(poller.poll(0))

    for lap in (1, 2):
        assert not is_readable()
        queue.put(sent)
        assert (queue.dropped, queue.take(4), is_readable()) == (40 * lap, sent[:4], True)
        assert queue.take(100) == sent[4:10]
    queue.close()
