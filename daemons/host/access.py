"""Who a client is."""

from typing import NamedTuple


class Credentials(NamedTuple):
    """As the kernel gives them for the other end of the socket."""

    pid: int
    uid: int
    gid: int
