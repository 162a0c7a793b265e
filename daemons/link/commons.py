"""What all sessions of a gateway share."""

import logging
import secrets
from collections.abc import Callable

import odsbus
from odsbus.daemons.link.courier import Courier
from odsbus.daemons.link.dispatch import Dispatch
from odsbus.daemons.link.errands import Errands
from odsbus.daemons.link.feeds import Feeds
from odsbus.daemons.link.notary import Notary
from odsbus.daemons.link.settings import Settings
from odsbus.transports.datalink.store import LinkStore

_log = logging.getLogger("odsbus.link")


class Commons:
    feeds: Feeds

    def __init__(self, settings: Settings, store: LinkStore, bus: odsbus.Bus) -> None:
        self.settings, self.store, self.bus = settings, store, bus
        self.run = secrets.token_hex(4)
        self.errands = Errands()
        self.codecs = store.codecs(settings.dictionaries.values())
        self.notary = Notary(store, settings.key)
        self.couriers: dict[str, Courier] = {}
        for (name,) in store.run("SELECT DISTINCT owner FROM inbox WHERE queue = 'bus'"):
            self.courier(name)
        self.dispatch = Dispatch(store, self.courier(settings.name), settings.prefix)
        self.after_commit: list[Callable[[], None]] = []
        self._count = 0

    def courier(self, name: str) -> Courier:
        """It outlives the session whose messages it has."""
        if name not in self.couriers:
            self.couriers[name] = Courier(
                self.store, self.errands, name, self.bus.socket, _log.warning
            )
        return self.couriers[name]

    def new_id(self) -> str:
        self._count += 1
        return f"{self.run}{self._count:x}"
