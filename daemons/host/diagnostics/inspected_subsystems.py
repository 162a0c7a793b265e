"""The subsystems that status and surveys describe."""

from dataclasses import dataclass
from typing import Any

from odsbus.daemons.host.clients.connection import Connection
from odsbus.daemons.host.diagnostics.loss import LossMeter
from odsbus.daemons.host.directory.listener_registry import ListenerRegistry
from odsbus.daemons.host.directory.offers import Directory
from odsbus.daemons.host.forwarding.from_clients import ClientForwarder
from odsbus.daemons.host.hosts.source_host import Route
from odsbus.daemons.host.ledger_queue import LedgerQueue
from odsbus.daemons.host.objects.owners import Owners
from odsbus.daemons.host.objects.real_publishers import RealPublishers
from odsbus.daemons.host.objects.registration import Registration
from odsbus.daemons.host.objects.snapshot_server import SnapshotServer
from odsbus.daemons.host.subsystem_base import SharedServices


@dataclass(frozen=True, kw_only=True)
class InspectedState(SharedServices):
    """A view of one host for diagnostics. No subsystem in it knows that it is inspected."""

    network: dict[str, Any]
    routes: dict[str, Route]
    connections: dict[int, Connection]
    from_clients: ClientForwarder
    registration: Registration
    owners: Owners
    publishers: RealPublishers
    snapshot_server: SnapshotServer
    directory: Directory
    registry: ListenerRegistry
    ledger_queue: LedgerQueue
    loss: LossMeter
