"""Runs one member of a hot-standby pair."""

import contextlib
import gc
import logging
import threading
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import odsbus
from odsbus._cli.text import counted
from odsbus.daemons._recording.database import DisplacedError
from odsbus.daemons._service import lifecycle, systemd
from odsbus.daemons.derive.pipeline import HEARTBEAT_S, Pipeline
from odsbus.daemons.derive.store import DerivationStore

_WATCHDOG_S = 10.0  # For a rule that hangs.
_IDLE_S = 0.01
_RETRY_S = 1.0
_SILENT_HEARTBEATS = 6

_log = logging.getLogger("odsbus.derive")


@dataclass
class DeriveService:
    """Joins the standby group, and runs the pipeline while the bus makes this member active.

    If a split bus makes both members active, the store lets only one of them commit.
    """

    rules: odsbus.derive.Rules
    folder: Path
    store_location: str
    weight: int
    keep_s: float
    socket: str | None
    stopping: threading.Event
    _is_ready: bool = False

    def run(self) -> None:
        """Runs until stopped. After a failure it leaves the group, so that its partner can try."""
        rules = self.rules
        while not self.stopping.is_set():
            try:
                with (
                    closing(DerivationStore(self.store_location, rules.name)) as store,
                    self._connect() as bus,
                ):
                    # The group has no objects: taking over those of a partner would only double
                    # the work, since the store has their true values.
                    tags, domain = f"derive.{rules.name}", bus.domain(rules.domain)
                    with domain.standby(rules.name, tags, weight=self.weight) as member:
                        self._serve(store, bus, member)
            except odsbus.Error as error:
                if not self._is_ready:
                    raise
                _log.error("its objects are stale, and it starts again: %s", error)
                systemd.alive()
                self.stopping.wait(_RETRY_S)

    def _connect(self) -> odsbus.Bus:
        return odsbus.connect(self.rules.name, socket=self.socket, watchdog=_WATCHDOG_S)

    def _serve(self, store: DerivationStore, bus: odsbus.Bus, member: odsbus.Member) -> None:
        while not self.stopping.is_set():
            bus.alive()
            systemd.alive()
            with contextlib.suppress(odsbus.Timeout):
                if isinstance(event := member.get(0.1), odsbus.Standby):
                    self._announce(f"standby: {event.reason}")
            if member.active:
                try:
                    self._run_active(store, bus, member)
                except DisplacedError as error:
                    _log.warning("%s", error)
                    self._yield_to_holder(store, bus, member)

    def _run_active(
        self, store: DerivationStore, election: odsbus.Bus, member: odsbus.Member
    ) -> None:
        """Publishes on its own connection, so that closing it makes all objects stale at once."""
        alive_at = 0.0

        def alive() -> None:
            nonlocal alive_at
            if time.monotonic() - alive_at > HEARTBEAT_S:
                alive_at = time.monotonic()
                election.alive()
                bus.alive()
                systemd.alive()

        # A batch makes many objects that live until its end. Looking through the whole working set
        # after every few hundred of them would take most of the time.
        gc.set_threshold(100_000, 20, 100)
        with (
            self._connect() as bus,
            closing(Pipeline(self.rules, self.folder, store, bus, self.keep_s, alive)) as pipeline,
        ):
            self._announce(f"active, with {counted(pipeline.begin(), 'instance')}")
            while member.active and not self.stopping.is_set():
                alive()
                if not pipeline.run_batch():
                    time.sleep(_IDLE_S)
            pipeline.end()

    def _yield_to_holder(
        self, store: DerivationStore, bus: odsbus.Bus, member: odsbus.Member
    ) -> None:
        """Waits while the other member commits. Taking turns on a split bus would serve neither."""
        commits, silent = store.commits(), 0
        while member.active and silent < _SILENT_HEARTBEATS and not self.stopping.wait(HEARTBEAT_S):
            bus.alive()
            systemd.alive()
            before, commits = commits, store.commits()
            silent = silent + 1 if commits == before else 0

    def _announce(self, role: str) -> None:
        line = f"{self.rules.name} in {self.rules.domain}, {role}"
        if self._is_ready:
            _log.info("%s", line)
            systemd.ready(line)
        else:
            lifecycle.ready(line)
        self._is_ready = True
