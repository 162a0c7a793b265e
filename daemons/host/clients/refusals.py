"""Reports what a user's clients are refused, at a bounded rate for each user."""

from typing import Any, Protocol

from odsbus.daemons.host.advisories import Advisories
from odsbus.daemons.host.clients.user_limits import User
from odsbus.daemons.host.clock import Clock

_PERIOD_S = 10.0
_REPORTS_PER_PERIOD = 100  # Of one user, each different.


class RefusedClient(Protocol):
    """What a report needs to know of a connection."""

    name: str
    user: User

    def identity(self) -> dict[str, Any]: ...


class Refusals:
    """The counts are kept with each user, so any number of these can be in use."""

    def __init__(self, advisories: Advisories, clock: Clock) -> None:
        self._advisories = advisories
        self._clock = clock

    def report(self, client: RefusedClient, topic: str, text: str, **fields: object) -> None:
        user = client.user
        if not self.has_lately_reported(user):
            self.report_left_out(user)
            user.reported, user.reported_since = set(), self._clock.now
        if text not in user.reported and len(user.reported) < _REPORTS_PER_PERIOD:
            user.reported.add(text)
            self._advisories.tell(topic, text, **client.identity(), **fields)
        else:
            user.unreported += 1

    def report_limit(self, client: RefusedClient, refusal: str) -> None:
        text = f"{client.name} (uid {client.user.uid}) was refused at a limit: {refusal}"
        self.report(client, "limit.refused", text)

    def has_lately_reported(self, user: User) -> bool:
        return self._clock.now - user.reported_since <= _PERIOD_S

    def report_left_out(self, user: User) -> None:
        """Call when the user's period has ended."""
        if count := user.unreported:
            user.unreported = 0
            text = f"further refusals of uid {user.uid}, which were repeats or too many: {count}"
            self._advisories.tell("access.left_out", text, user=user.uid, count=count)
