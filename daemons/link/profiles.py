"""Profiles: named sets of rules that dispatchers save and clients select."""

import re
from typing import Any

from odsbus.transports.datalink.store import LinkStore

MAX_PROFILES = 10_000


def check_profile_name(name: Any) -> str:
    if type(name) is not str or not re.fullmatch(r"[\w./ -]{1,100}", name):
        raise ValueError(
            f"{name!r:.60} is not a profile's name, such as flight/DLH12 or pilot/4711"
        )
    return name


class ProfileStore:
    """Keeps the profiles in memory and in the store."""

    def __init__(self, store: LinkStore) -> None:
        self._store = store
        self.by_name: dict[str, list[dict[str, Any]]] = store.all("profiles")

    def save(self, name: str, rules: list[dict[str, Any]] | None) -> None:
        if rules is None:
            self.by_name.pop(name, None)
        elif name not in self.by_name and len(self.by_name) >= MAX_PROFILES:
            raise ValueError(f"there are {MAX_PROFILES:,} profiles already")
        else:
            self.by_name[name] = rules
        self._store.put("profiles", name, rules)
