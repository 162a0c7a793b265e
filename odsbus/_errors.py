"""The errors of odsbus. Bad arguments raise the built-in TypeError and ValueError instead."""


class Error(Exception):
    """The base of every error that odsbus defines."""


class NoDaemon(Error):
    """No daemon answers on the socket, or it was lost while the outcome of a call was open."""


class BufferFull(Error):
    """The daemon is away and the client's buffer is full. Nothing of the call was kept."""


class NotOwner(Error):
    """The object was deleted, or a later `create()` of its tag took it over."""


class Refused(Error):
    """The daemon turned the request down, for instance because a limit is reached."""


class Closed(Error):
    """The connection or subscription is closed, or was inherited through `fork`."""


class Timeout(Error, TimeoutError):
    """The time ran out. What was asked for may still happen."""


class DecodeError(ValueError):
    """Bytes from a peer break their format. Internal: such input is counted and dropped."""
