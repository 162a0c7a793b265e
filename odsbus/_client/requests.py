"""Asks the daemon one question, as steps that either client can wait through."""

from typing import Any

from odsbus._client.core import ClientCore
from odsbus._client.pending import Steps
from odsbus._errors import Timeout


def request(core: ClientCore, op: str, timeout: float | None, fields: dict[str, Any]) -> Steps[Any]:
    core.check_open()
    deadline = float("inf") if timeout is None else core.clock() + timeout
    pending = core.request(op, **fields)
    try:
        if not (yield pending.ready, deadline):
            raise Timeout(f"the daemon was silent within {timeout} s")
    finally:
        core.abandon(pending)
    return pending.result()
