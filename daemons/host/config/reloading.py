"""SIGHUP: reads the configuration and the keys again. What cannot be read stays as it was."""

import signal
from dataclasses import dataclass
from functools import partial

import click
import trio

from odsbus._cli.text import counted
from odsbus.daemons._service import audit, logs, systemd
from odsbus.daemons._service.config import ConfigError
from odsbus.daemons.host.config.configuration import Configuration
from odsbus.daemons.host.config.rule_tables import describe_rule
from odsbus.daemons.host.io.event_loop import EventLoop
from odsbus.daemons.host.io.keyring import Keyring

_CONDITION = "configuration"


async def round_trip(event_loop: EventLoop) -> None:
    """Returns once the event loop has run every call that it was given before."""
    done, token = trio.Event(), trio.lowlevel.current_trio_token()
    event_loop.call(partial(token.run_sync_soon, done.set))
    await done.wait()


@dataclass(eq=False)
class Reloader:
    """Reads the files on a worker thread, and applies them on the event loop's."""

    _first: Configuration
    _event_loop: EventLoop
    _keyring: Keyring

    def __post_init__(self) -> None:
        self._key_files = self._first.options.key_files
        logs.name_host(self._event_loop.host.roster.own.name)
        self._audited = audit.AuditedSettings(self._in_force())

    @property
    def has_files(self) -> bool:
        return bool(self._first.file or any(self._key_files))

    async def reload(self) -> None:
        sender = audit.sender_of(signal.SIGHUP)
        await trio.to_thread.run_sync(systemd.reloading)
        # Names of users may be looked up over the network, which must not hold up a stop.
        await trio.to_thread.run_sync(self._read, abandon_on_cancel=True)
        self._event_loop.call(lambda: self._audited.handle_reloaded(sender, self._in_force()))
        await round_trip(self._event_loop)
        await trio.to_thread.run_sync(systemd.ready)

    def _read(self) -> None:
        """A bad configuration does not stop a change of keys, nor the other way round."""
        call = self._event_loop.call
        if self._first.file:
            try:
                new = self._first.read_again()
            except (ConfigError, click.UsageError) as error:
                call(partial(self._handle_unreadable, str(error)))
            else:
                if any(self._key_files) and any(new.options.key_files):
                    self._key_files = new.options.key_files
                call(partial(self._use, new))
        if any(self._key_files):
            self._keyring.reload(*self._key_files)

    # On the event loop's thread.

    def _in_force(self) -> list[str]:
        rules = self._event_loop.host.server.access_policy.rules
        return [*map(describe_rule, rules), *self._keyring.in_force()]

    def _use(self, new: Configuration) -> None:
        clients, advisories = self._event_loop.host.server, self._event_loop.host.advisories
        # A half-written file also has no rules.
        if clients.access_policy.rules and not new.rules:
            problem = "allow: no rule is left, and only a restart lets everyone do everything"
            self._handle_unreadable(f"{new.file}: {problem}")
            return
        clients.use_rules(new.rules)
        waiting = self._first.awaiting_restart(new)
        text = f"{new.file} was read again, with {counted(len(new.rules), 'rule')}"
        text += f". Only a restart changes {', '.join(waiting)}" if waiting else ""
        advisories.clear(_CONDITION)
        advisories.tell("config.reloaded", text, restart=waiting)
        if waiting:
            text = f"{new.file} has settings that wait for a restart: {', '.join(waiting)}"
            advisories.begin("restart", "config.pending", text, restart=waiting)
        else:
            advisories.clear("restart")

    def _handle_unreadable(self, problem: str) -> None:
        advisories = self._event_loop.host.advisories
        advisories.begin_again(_CONDITION, "config.failed", f"{problem}. The old rules stay in use")
