"""The client of `odsbus link`: the bus over thin links that break. It needs the extra `link`."""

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
