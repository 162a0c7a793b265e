"""The servant through which dispatchers inspect and configure sessions."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from odsbus.daemons.link.profiles import check_profile_name
from odsbus.daemons.link.rules import MODULES, check_rules
from odsbus.daemons.link.sessions import requests
from odsbus.daemons.link.sessions.session import ClientSession
from odsbus.daemons.link.sessions.table import SessionTable

_TIMEOUT_S = 30


class ControlServant:
    """Each method runs in the gateway's loop, and returns once its changes are committed."""

    def __init__(self, sessions: SessionTable) -> None:
        self._sessions, self._context = sessions, sessions.context

    def clients(self) -> Any:
        """For each client, the links that are up, or None if it has no session."""
        known = self._sessions.by_name
        return self._run(
            lambda: {
                name: sorted(known[name].channel.connections) if name in known else None
                for name in self._context.settings.clients
            }
        )

    def report(self, client: str) -> Any:
        return self._run(lambda: self._session(client).report())

    def configure(self, client: str, rules: Any, profiles: Any = None, modules: Any = None) -> None:
        self._run(
            lambda: requests.configure(
                self._session(client),
                {"rules": rules, "profiles": profiles or [], "modules": modules},
            )
        )

    def end(self, client: str) -> None:
        self._run(lambda: self._sessions.remove(self._session(client)))

    def follow(
        self, dispatcher: str, client: str, copies: Any = None, summaries: Any = None
    ) -> None:
        if copies is None and summaries is None:
            copies = [">"]
        self._run(
            lambda: self._context.dispatcher_reports.follow(
                dispatcher, self._client(client), copies or [], summaries or []
            )
        )

    def unfollow(self, dispatcher: str, client: str) -> None:
        self._run(
            lambda: self._context.dispatcher_reports.follow(
                dispatcher, self._client(client), [], []
            )
        )

    def profiles(self) -> Any:
        return self._run(lambda: sorted(self._context.profiles.by_name))

    def profile(self, name: str) -> Any:
        return self._run(lambda: self._context.profiles.by_name.get(name))

    def save_profile(self, name: str, rules: Any) -> None:
        """Saves a profile, or deletes it if `rules` is None."""

        def save() -> None:
            settings = self._context.settings
            checked = (
                None
                if rules is None
                else check_rules(rules, MODULES, settings.links, settings.dictionaries)
            )
            self._context.profiles.save(check_profile_name(name), checked)
            for session in self._sessions.by_name.values():
                if name in session.saved["settings"]["profiles"]:
                    session.renew_terms()

        self._run(save)

    def lineage(self, id: str) -> Any:
        return self._run(lambda: self._context.signer.lineage(id))

    def _client(self, name: str) -> str:
        if name not in self._context.settings.clients:
            raise ValueError(f"there is no client {name!r:.60}")
        return name

    def _session(self, name: str) -> ClientSession:
        if self._client(name) not in self._sessions.by_name:
            raise ValueError(f"{name} has no session")
        return self._sessions.by_name[name]

    def _run(self, work: Callable[[], Any]) -> Any:
        answer: Future[Any] = Future()

        def step() -> None:
            try:
                result = work()
            except (TypeError, ValueError) as error:
                answer.set_exception(error)
            else:
                self._context.after_commit.append(lambda: answer.set_result(result))

        self._context.work_queue.post(step)
        return answer.result(_TIMEOUT_S)
