"""A router tells a circuit that is not needed from one that has failed."""

import pytest

from odsbus._client.core.relay import Ended, RelayCore
from odsbus._protocol import frames


@pytest.mark.parametrize(
    ("fields", "standby"),
    [
        ({"error": "standby: why", "code": "standby"}, True),
        ({"error": "standby: why"}, True),
        ({"error": "why", "code": "standby"}, True),
        ({"error": "why"}, False),
    ],
)
def test_a_standby_is_known_by_its_code_or_by_the_first_releases_prefix(fields, standby):
    relay = RelayCore(lambda: 0.0, bytes(16))
    relay.handle_connected()
    relay.handle_bytes(frames.control("welcome", clock=0.0, window=1, lease=3.0, remember=9.0))
    circuit = relay.open("A", "B", 1, [">"], [">"])
    relay.handle_bytes(frames.control("reply", id=circuit, **fields))
    assert relay.events == [Ended(circuit, "why", standby)]
