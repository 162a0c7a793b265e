"""Who is behind a request, for the audit trail."""

from typing import NamedTuple

from starlette.types import Scope

from odsbus.daemons._service import audit
from odsbus.daemons._service.local_users import user_of


class Caller(NamedTuple):
    """A browser's address, and its user if it is on this machine."""

    address: str
    user: int | None

    @classmethod
    def of(cls, scope: Scope) -> "Caller":
        client = scope.get("client")
        return cls(client[0], user_of(client, scope["server"])) if client else cls("?", None)

    def log_refusal(self, text: str, *arguments: object) -> None:
        """`text` follows "refused ADDRESS"."""
        audit.log_refusal(f"refused %s{text}", self.address, *arguments, user=self.user)

    def log_connection(self, name: str) -> None:
        text = f"a page at {self.address} has connected as {name}"
        audit.log_connection(audit.Actor(self.user, client=name), text)

    def log_request(self, name: str, action: str, subject: str, what: str) -> None:
        text = f"{name}, a page at {self.address}, has asked for {what}"
        audit.log_act(audit.Actor(self.user, client=name), action, subject, text)
