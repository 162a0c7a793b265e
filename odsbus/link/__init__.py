"""The client of `odsbus link`: the bus over slow links that break. It needs the extra `link`.

`connect` returns a `Session`, from which you get each `Subscription` and `Watch`. They share the
state and the network thread in `_core`. Received messages wait on disk in `_inbox`.
"""

try:
    from odsbus.link._session import Session, connect
    from odsbus.link._subscription import Subscription
    from odsbus.link._watch import Watch
    from odsbus.transports.datalink.provenance import lineage
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"{error}. Use: pip install 'odsbus[link]'", name=error.name
    ) from None

__all__ = ["Session", "Subscription", "Watch", "connect", "lineage"]
