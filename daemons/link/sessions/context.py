"""What all sessions of a gateway share."""

import itertools
import secrets
import time
from collections.abc import Callable

import odsbus
from odsbus.daemons.link.bus.dispatcher_reports import DispatcherReports
from odsbus.daemons.link.bus.publisher import BusPublisher
from odsbus.daemons.link.bus.subscriptions import BusSubscriptions
from odsbus.daemons.link.bus.work_queue import WorkQueue
from odsbus.daemons.link.processing import notam_log, replacement, stored
from odsbus.daemons.link.processing.current import CurrentMessages
from odsbus.daemons.link.processing.signing import ProvenanceSigner
from odsbus.daemons.link.profiles import ProfileStore
from odsbus.daemons.link.settings import LinkSettings
from odsbus.transports.datalink.store import LinkStore


class GatewayContext:
    """The settings, the store, the bus and the helpers that all sessions use."""

    subscriptions: BusSubscriptions

    def __init__(self, settings: LinkSettings, store: LinkStore, bus: odsbus.Bus) -> None:
        self.settings, self.store, self.bus = settings, store, bus
        self._id_prefix, self._ids = secrets.token_hex(4), itertools.count(1)
        self.work_queue = WorkQueue()
        self.codecs = store.codecs(settings.dictionaries.values())
        self.signer = ProvenanceSigner(store, settings.key)
        self.bus_publishers: dict[str, BusPublisher] = {}
        for (name,) in store.run("SELECT DISTINCT owner FROM inbox WHERE queue = 'bus'"):
            self.bus_publisher(name)
        own_publisher = self.bus_publisher(settings.name)
        self.dispatcher_reports = DispatcherReports(store, own_publisher, settings.prefix)
        self.profiles = ProfileStore(store)
        for statement in *stored.TABLES, *notam_log.TABLES, *replacement.TABLES:
            store.run(statement)
        self.current = CurrentMessages(store, settings.preload, time.time())
        self.after_commit: list[Callable[[], None]] = []

    def bus_publisher(self, name: str) -> BusPublisher:
        """The publisher of that name. It outlives its session, so no stored message is lost."""
        if name not in self.bus_publishers:
            self.bus_publishers[name] = BusPublisher(
                self.store, self.work_queue, name, self.bus.socket
            )
        return self.bus_publishers[name]

    def new_id(self) -> str:
        return f"{self._id_prefix}{next(self._ids):x}"
