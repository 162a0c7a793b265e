"""The client of `odsbus link`: the bus over slow links that break. It needs the extra `link`.

`connect` returns a `Session`, from which you get each `Subscription` and `Watch`. They share the
state and the network thread in `_core`. Received messages wait on disk in `_inbox`.
"""

from odsbus._extras import needs_extra

with needs_extra("link", "odsbus.link"):
    from odsbus.link._session import Session, connect
    from odsbus.link._subscription import Subscription
    from odsbus.link._watch import Watch
    from odsbus.transports.datalink.provenance import lineage

__all__ = ["Session", "Subscription", "Watch", "connect", "lineage"]
