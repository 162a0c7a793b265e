"""A bundle of datagrams, as it comes from a NATS server."""

from odsbus._errors import DecodeError
from odsbus.transports.nats.bundles import read_bundle, write_bundles
from tests.fuzz.mutation import changed_bytes

mutate = changed_bytes


def seeds():
    return list(write_bundles([b"a", bytes(range(256)), b"bc", bytes(40), b"d" * 290], 300))


def run(data):
    try:
        datagrams = read_bundle(data)
    except DecodeError:
        return False
    assert all(datagrams)
    assert list(write_bundles(datagrams, len(data))) == ([data] if datagrams else [])
    return True
