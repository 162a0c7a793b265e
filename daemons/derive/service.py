"""One member of a hot-standby pair. The bus says who is to be active, and the store admits one."""

import contextlib
import gc
import logging
import threading
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import odsbus
from odsbus._cli.text import counted, print_line
from odsbus.daemons._service import systemd
from odsbus.daemons.derive.journal import DisplacedError, Journal
from odsbus.daemons.derive.term import BEAT_S, Term

_WATCHDOG_S = 10.0  # For a rule that hangs.
_IDLE_S = 0.01
_RETRY_S = 1.0
_SILENT_BEATS = 6

_log = logging.getLogger("odsbus.derive")


@dataclass
class Service:
    rules: odsbus.derive.Rules
    folder: Path
    store: str
    weight: int
    keep_s: float
    socket: str | None
    stopping: threading.Event
    _is_ready: bool = False

    def run(self) -> None:
        """After a failure it leaves the group, so that its partner can try."""
        rules = self.rules
        while not self.stopping.is_set():
            try:
                with closing(Journal(self.store, rules.name)) as journal, self._connect() as bus:
                    # The group has no objects: taking over those of a partner would only double
                    # the work, since the store has their true values.
                    tags, domain = f"derive.{rules.name}", bus.domain(rules.domain)
                    with domain.standby(rules.name, tags, weight=self.weight) as member:
                        self._serve(journal, bus, member)
            except odsbus.Error as error:
                if not self._is_ready:
                    raise
                _log.error("its objects are stale, and it starts again: %s", error)
                systemd.alive()
                self.stopping.wait(_RETRY_S)

    def _connect(self) -> odsbus.Bus:
        return odsbus.connect(self.rules.name, socket=self.socket, watchdog=_WATCHDOG_S)

    def _serve(self, journal: Journal, bus: odsbus.Bus, member: odsbus.Member) -> None:
        while not self.stopping.is_set():
            bus.alive()
            systemd.alive()
            with contextlib.suppress(odsbus.Timeout):
                if isinstance(event := member.get(0.1), odsbus.Standby):
                    self._announce(f"standby: {event.reason}")
            if member.active:
                try:
                    self._act(journal, bus, member)
                except DisplacedError as error:
                    _log.warning("%s", error)
                    self._yield_to_holder(journal, bus, member)

    def _act(self, journal: Journal, election: odsbus.Bus, member: odsbus.Member) -> None:
        """On a connection of its own: closing that turns all its objects stale at once."""
        fed_at = 0.0

        def alive() -> None:
            nonlocal fed_at
            if time.monotonic() - fed_at > BEAT_S:
                fed_at = time.monotonic()
                election.alive()
                bus.alive()
                systemd.alive()

        # A batch makes many objects that live until its end. Looking through the whole working set
        # after every few hundred of them would take most of the time.
        gc.set_threshold(100_000, 20, 100)
        with (
            self._connect() as bus,
            closing(Term(self.rules, self.folder, journal, bus, self.keep_s, alive)) as term,
        ):
            self._announce(f"active, with {counted(term.begin(), 'instance')}")
            while member.active and not self.stopping.is_set():
                alive()
                if not term.turn():
                    time.sleep(_IDLE_S)
            term.end()

    def _yield_to_holder(self, journal: Journal, bus: odsbus.Bus, member: odsbus.Member) -> None:
        """On a split bus both are active. Taking the store in turns would serve neither side."""
        commits, silent = journal.commits(), 0
        while member.active and silent < _SILENT_BEATS and not self.stopping.wait(BEAT_S):
            bus.alive()
            systemd.alive()
            before, commits = commits, journal.commits()
            silent = silent + 1 if commits == before else 0

    def _announce(self, role: str) -> None:
        line = f"{self.rules.name} in {self.rules.domain}, {role}"
        if self._is_ready:
            _log.info("%s", line)
        else:
            print_line(f"ready {line}")
        self._is_ready = True
        systemd.ready(line)
