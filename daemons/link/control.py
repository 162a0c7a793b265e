"""The servant through which dispatchers inspect and configure sessions."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import wraps
from typing import Any

import odsbus
from odsbus.daemons._service import audit
from odsbus.daemons.link.profiles import check_profile_name
from odsbus.daemons.link.rules import MODULES, check_rules
from odsbus.daemons.link.sessions.session import ClientSession
from odsbus.daemons.link.sessions.table import SessionTable

_TIMEOUT_S = 30


def _in_loop(method: Callable[..., Any]) -> Callable[..., Any]:
    """Runs the method in the gateway's loop, and returns once its changes are committed."""

    @wraps(method)
    def call(servant: "ControlServant", *arguments: Any) -> Any:
        answer: Future[Any] = Future()

        def step() -> None:
            try:
                result = method(servant, *arguments)
            except (TypeError, ValueError) as error:
                answer.set_exception(error)
            else:
                servant._context.after_commit.append(lambda: answer.set_result(result))

        servant._context.work_queue.post(step)
        return answer.result(_TIMEOUT_S)

    return call


def _audited(method: Callable[..., Any]) -> Callable[..., Any]:
    """Logs a change once it is committed. The caller may be on any host, so it has only a name."""

    @wraps(method)
    def call(servant: "ControlServant", *arguments: Any) -> None:
        caller, action = odsbus.current_call().caller, method.__name__
        try:
            method(servant, *arguments)
        except (TypeError, ValueError) as error:
            audit.log_refusal("refused %s its call of %s: %s", caller, action, error)
            raise
        text = f"{caller} has called {action} with {list(arguments)!r:.4000}"
        audit.log_act(audit.Actor(client=caller), action, str(arguments[0]), text)

    return call


class ControlServant:
    """The methods that dispatchers call on the subject `LINK.control`."""

    def __init__(self, sessions: SessionTable) -> None:
        self._sessions, self._context = sessions, sessions.context

    @_in_loop
    def clients(self) -> Any:
        """For each client, the links that are up, or None if it has no session."""
        up = {name: sorted(one.channel.connections) for name, one in self._sessions.by_name.items()}
        return {name: up.get(name) for name in self._context.settings.clients}

    @_in_loop
    def report(self, client: str) -> Any:
        return self._session(client).report()

    @_audited
    @_in_loop
    def configure(self, client: str, rules: Any, profiles: Any = None, modules: Any = None) -> None:
        self._session(client).configure(rules, profiles or [], modules)

    @_audited
    @_in_loop
    def end(self, client: str) -> None:
        self._sessions.remove(self._session(client))

    @_audited
    @_in_loop
    def follow(
        self, dispatcher: str, client: str, copies: Any = None, summaries: Any = None
    ) -> None:
        if copies is None and summaries is None:
            copies = [">"]
        reports = self._context.dispatcher_reports
        reports.follow(dispatcher, self._client(client), copies or [], summaries or [])

    def unfollow(self, dispatcher: str, client: str) -> None:
        self.follow(dispatcher, client, [], [])

    @_in_loop
    def profiles(self) -> Any:
        return sorted(self._context.profiles.by_name)

    @_in_loop
    def profile(self, name: str) -> Any:
        return self._context.profiles.by_name.get(name)

    @_audited
    @_in_loop
    def save_profile(self, name: str, rules: Any) -> None:
        """Saves a profile, or deletes it if `rules` is None."""
        settings = self._context.settings
        if rules is not None:
            rules = check_rules(rules, MODULES, settings.links, settings.dictionaries)
        self._context.profiles.save(check_profile_name(name), rules)
        for session in self._sessions.by_name.values():
            if name in session.saved["settings"]["profiles"]:
                session.renew_terms()

    @_in_loop
    def lineage(self, id: str) -> Any:
        return self._context.signer.lineage(id)

    def _client(self, name: str) -> str:
        if name not in self._context.settings.clients:
            raise ValueError(f"there is no client {name!r:.60}")
        return name

    def _session(self, name: str) -> ClientSession:
        if self._client(name) not in self._sessions.by_name:
            raise ValueError(f"{name} has no session")
        return self._sessions.by_name[name]
