"""The tables `[[allow]]` of the configuration file, and the names of users and groups."""

import grp
import pwd
import re
from collections.abc import Callable
from typing import Any

from odsbus._protocol.subjects import check_name, common
from odsbus.daemons._service import audit
from odsbus.daemons._service.config import ConfigTable, pattern, spelling_hint
from odsbus.daemons.host.clients.access_rules import FLAG_ACTIONS, PATTERN_ACTIONS, AccessRule

KEYS = ("users", "groups", *PATTERN_ACTIONS, "names", "listeners", *FLAG_ACTIONS)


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
        subscribe=tuple(table.each("subscribe", pattern)),
        serve=tuple(table.each("serve", pattern)),
        edit=tuple(table.each("edit", _to_edit)),
        names=tuple(table.each("names", _name)),
        listeners=tuple(table.each("listeners", _name)),
        inspect=table.flag("inspect"),
        admin=table.flag("admin"),
        relay=table.flag("relay"),
    )


def describe_rule(rule: AccessRule) -> str:
    """For the audit trail. Users and groups are numbers, since a name can be given to another."""
    terms = {key: getattr(rule, key) for key in KEYS}
    terms = {key: one if type(one) is bool else sorted(one) for key, one in terms.items()}
    return audit.describe("rule", terms | ({"users": ["*"]} if rule.everyone else {}))


def _to_publish(text: str) -> str:
    if text.startswith("_"):
        raise ValueError(f"nobody can publish on {text!r}: it belongs to the bus")
    if re.match(r"ODS\.[^.]+\.modify\.", text):
        raise ValueError(f"{text!r} permits nothing: name objects as ODS.<domain>.create.<tag>")
    return pattern(text)


def _to_edit(text: str) -> str:
    if not common(pattern(text).encode(), b"ODS.*.create.>"):
        raise ValueError(f"{text!r} permits nothing: name objects as ODS.<domain>.create.<tag>")
    return text


def _name(text: str) -> str:
    if text == ">":
        raise ValueError("the wildcard in a name is *, and not >")
    return check_name(text).decode()


def user_id(text: str) -> int:
    return _id_of("user", text, pwd.getpwnam, pwd.getpwall)


def group_id(text: str) -> int:
    return _id_of("group", text, grp.getgrnam, grp.getgrall)


def _id_of(what: str, text: str, find: Callable[[str], Any], find_all: Callable[[], Any]) -> int:
    """The entries of users and of groups both start with the name, a password and the number."""
    if re.fullmatch(r"[0-9]{1,10}", text) and int(text) < 2**32:
        return int(text)
    try:
        return int(find(text)[2])
    except KeyError:
        names = [entry[0] for entry in find_all()]
        hint = spelling_hint(text, names) or "create it, or give its number"
        raise ValueError(f"this machine has no {what} {text[:60]!r}: {hint}") from None
