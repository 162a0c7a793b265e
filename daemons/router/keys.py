"""Writes and reads the key files of routers."""

from odsbus.transports.curve.keys import KeyKind

_KIND = KeyKind("router", "odsbus router --keygen FILE")
generate, load, public_key = _KIND.generate, _KIND.load, _KIND.public_key
