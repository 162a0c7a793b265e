"""The frames of a peer, to a router that has a daemon and another peer."""

import json
from random import Random

from odsbus._client.core.relay import RelayCore
from odsbus.daemons.router import link as wire
from odsbus.daemons.router.core import Router
from odsbus.daemons.router.link import Link, PeerRouter
from odsbus.daemons.router.paths import SubjectRules
from tests.fuzz.mutation import changed_bytes, changed_value

_RULES = SubjectRules(("WX.>",), ("*.FRA", "WF.>"))
_ALLOWED = {"imports": ["WF.>"], "exports": ["WX.FRA"]}
_OWN, _PEER, _OTHER = Random(0).getrandbits(53) + 1, 1, 2


def _stream(frames):
    link = Link(PeerRouter("B", "", None, _RULES), 0)
    for kind, label, body in frames:
        link.send(kind, label, body if type(body) is bytes else json.dumps(body).encode())
    return link.take_piece()


def _hello(site, router):
    return wire.HELLO, 0, {"version": wire.VERSION, "site": site, "router": router}


def seeds():
    paths = [{"site": site, "routers": via} | _ALLOWED for site, via in (("A", [1]), ("D", [1, 9]))]
    return [
        _stream(
            [
                _hello("A", _PEER),
                (wire.PATHS, 0, {"paths": paths}),
                (wire.OPEN, 7, {"origin": "A", "hops": 1, "site": site, "routers": via} | _ALLOWED),
                (wire.PARCEL, 7, bytes(20)),
                (wire.END, 7, {"reason": "why", "standby": False, "site": "A"}),
            ]
        )
        for site, via in (("B", [_OWN]), ("C", [_OWN, _OTHER]))
    ]


def mutate(data, rng):
    try:
        frames = list(Link(PeerRouter("B", "", None, _RULES), 0).frames(data))
        kind, label, body = frames[index := rng.randrange(len(frames))]
        frames[index] = (kind, label, changed_value(json.loads(body), rng))
        return _stream(frames + rng.sample(frames, rng.randrange(2)))
    except (ValueError, TypeError, RecursionError):
        return changed_bytes(data, rng)


def run(data):
    daemon = RelayCore(lambda: 0.0, b"secret")
    daemon.outbox.handle_welcome(0)
    router = Router("B", daemon, Random(0), 3)
    other = router.add_link(PeerRouter("C", "", None, SubjectRules()), 0)
    router.handle_piece(other, _stream([_hello("C", _OTHER)]), 0)
    link = router.add_link(PeerRouter("A", "", None, _RULES), 0)
    for start in range(0, len(data), 100):
        router.handle_piece(link, data[start : start + 100], 0)
        router.step(0)
    is_sound = bool(link.paths and not link.fault)
    link.fault = "the end"
    router.step(0)
    assert not other.fault
    assert not router._switch.own and not router._switch._joined
    return is_sound
