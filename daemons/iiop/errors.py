"""The gateway's own errors, and its log."""

import logging

log = logging.getLogger("odsbus.iiop")


class GatewayStartError(Exception):
    """The gateway cannot start. The text names the cause and the cure."""


class StateWriteError(Exception):
    """The state folder cannot be written."""


class UnknownOwner(Exception):
    """A reference names an owner that was closed or dropped."""


def ascii_only(text: object) -> str:
    """For text that must get through in whatever code set the other ORB has."""
    return str(text).replace("\0", "\\x00").encode("ascii", "backslashreplace").decode()
