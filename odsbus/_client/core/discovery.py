"""The steps of `domains()` and `servants()`."""

from odsbus._client.core.client import ClientCore
from odsbus._client.core.pending_result import Steps
from odsbus._protocol.channel_specs import checked_timeout
from odsbus._protocol.subjects import check_pattern
from odsbus._results import Servant

DISCOVERY_S = 10.0  # A host that has just died holds it up for a lease.


def domains(core: ClientCore, timeout: float | None) -> Steps[dict[str, list[str]]]:
    """By name, the patterns of the tags that this client may watch."""
    checked_timeout(timeout)
    core.connection.require_additions("discovery")
    found: dict[str, list[str]] = yield from core.requests.ask("domains", timeout)
    return found


def servants(core: ClientCore, pattern: str, timeout: float | None) -> Steps[list[Servant]]:
    checked_timeout(timeout)
    core.connection.require_additions("discovery")
    text = check_pattern(pattern).decode()
    found = [
        Servant(one["name"], one["host"], one["patterns"], _by_name(one["methods"]))
        for one in (yield from core.requests.ask("servants", timeout, pattern=text))
    ]
    return sorted(found, key=lambda one: (one.patterns, one.name, one.host))


def _by_name(methods: str) -> dict[str, str]:
    parts = (line.partition("(") for line in methods.split("\n") if line)
    return {name: bracket + rest for name, bracket, rest in parts}
