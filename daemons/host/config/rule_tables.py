"""The tables `[[allow]]` of the configuration file, and the names of users and groups."""

import grp
import pwd
import re
from collections.abc import Callable, Iterable

from odsbus._protocol.subjects import check_name, check_pattern
from odsbus.daemons._service.config import ConfigTable, suggestion
from odsbus.daemons.host.clients.access_rules import FLAG_ACTIONS, PATTERN_ACTIONS, AccessRule

KEYS = ("users", "groups", *PATTERN_ACTIONS, "names", *FLAG_ACTIONS)


def read_rule(table: ConfigTable) -> AccessRule:
    table.only(*KEYS)
    users = table.each("users", lambda text: None if text == "*" else user_id(text))
    groups = table.each("groups", group_id)
    if not (users or groups):
        raise table.error("", 'it applies to nobody: give users or groups, or users = ["*"]')
    return AccessRule(
        everyone=None in users,
        users=frozenset(uid for uid in users if uid is not None),
        groups=frozenset(groups),
        publish=tuple(table.each("publish", _to_publish)),
        subscribe=tuple(table.each("subscribe", _pattern)),
        serve=tuple(table.each("serve", _pattern)),
        names=tuple(table.each("names", _name)),
        inspect=table.flag("inspect"),
        admin=table.flag("admin"),
        relay=table.flag("relay"),
    )


def _pattern(text: str) -> str:
    return check_pattern(text).decode()


def _to_publish(text: str) -> str:
    if text.startswith("_"):
        raise ValueError(f"nobody can publish on {text!r}: it belongs to the bus")
    if re.match(r"ODS\.[^.]+\.modify\.", text):
        raise ValueError(f"{text!r} permits nothing: name objects as ODS.<domain>.create.<tag>")
    return _pattern(text)


def _name(text: str) -> str:
    if text == ">":
        raise ValueError("the wildcard in a name is *, and not >")
    return check_name(text).decode()


def user_id(text: str) -> int:
    try:
        return _number(text, lambda name: pwd.getpwnam(name).pw_uid)
    except KeyError:
        raise _unknown("user", text, (one.pw_name for one in pwd.getpwall())) from None


def group_id(text: str) -> int:
    try:
        return _number(text, lambda name: grp.getgrnam(name).gr_gid)
    except KeyError:
        raise _unknown("group", text, (one.gr_name for one in grp.getgrall())) from None


def _number(text: str, look_up: Callable[[str], int]) -> int:
    return int(text) if re.fullmatch(r"[0-9]{1,10}", text) and int(text) < 2**32 else look_up(text)


def _unknown(what: str, name: str, known: Iterable[str]) -> ValueError:
    hint = suggestion(name, list(known))
    hint = hint if hint.endswith("?") else "create it, or give its number"
    return ValueError(f"this machine has no {what} {name[:60]!r}: {hint}")
