"""A registration's spec: the dict that opens a channel, and that the daemon saves."""

from collections.abc import Iterable
from typing import Any, Literal

from odsbus._protocol.subjects import (
    check_attribute,
    check_name,
    check_pattern,
    check_site,
    key_pattern,
    object_key,
)
from odsbus._protocol.watch_filters import filter_terms

Spec = dict[str, Any]
MaxAge = float | Literal["lease"] | None

MAX_PATTERNS = 1000
MAX_ROUTED_PATTERNS = 256
MAX_WATCHED_PATTERNS = 256
MAX_METHODS_BYTES = 16 * 1024  # Of the text that describes a servant's methods.
MAX_HOPS = 16
_MAX_LISTENER_BYTES = 95  # Other sites add @ and up to 32 more.
_MAX_NAMES = 1000
_CIRCUIT_MAX_AGE_S = 60.0
_MAX_DURABLE_BYTES = 4096
_NOT_SAVED = frozenset(("group", "keeps", "lookup"))
_STANDBY_RATE = 10.0  # A member needs its group's latest values, and not each change.


def subscription_spec(pattern: str, durable: str | None = None, bounded: bool = False) -> Spec:
    if bounded and durable is None:
        raise ValueError("bounded= is for a listener: add durable=NAME")
    spec = {"kind": "subscribe", "pattern": check_pattern(pattern).decode()} | _durable(durable)
    return spec | {"bounded": True} if bounded else spec


def servant_spec(
    patterns: str | Iterable[str],
    reply: str = "always",
    durable: str | None = None,
    while_active: str | None = None,
    methods: str = "",
) -> Spec:
    listed = [patterns] if isinstance(patterns, str | bytes) else list(patterns)
    checked = list(dict.fromkeys(check_pattern(one).decode() for one in listed))
    if not 0 < len(checked) <= MAX_PATTERNS:
        raise ValueError(f"a servant takes 1 to {MAX_PATTERNS} patterns, not {len(checked)}")
    if durable is not None and len(" ".join(checked).encode()) > _MAX_DURABLE_BYTES:
        raise ValueError(f"a durable servant's patterns may take {_MAX_DURABLE_BYTES} bytes in all")
    if reply not in ("always", "never"):
        raise ValueError(f'reply must be "always" or "never", not {reply!r}')
    spec = {"kind": "serve", "pattern": " ".join(checked), "reply": reply} | _durable(durable)
    if while_active is not None:  # The name of a standby group that this client is a member of.
        spec["while_active"] = check_name(while_active).decode()
    if len(str.encode(methods)) > MAX_METHODS_BYTES:
        raise ValueError(f"a servant's signatures may take {MAX_METHODS_BYTES} bytes")
    return spec | {"methods": methods} if methods else spec


def observer_spec(patterns: Iterable[str]) -> Spec:
    """A recorder's copy of the calls on these subjects, of their outcomes, and of all purges."""
    return {"kind": "observe", "pattern": servant_spec(patterns)["pattern"]}


def member_spec(domain: str, tags: str, group: str, weight: int) -> Spec:
    if type(weight) is not int:
        raise TypeError(f"weight must be an int, not {type(weight).__name__}")
    if abs(weight) >> 63:
        raise ValueError("weight must fit in 64 bits")
    key_pattern(domain, tags)  # A group has one pattern.
    terms = {"group": check_name(group).decode(), "weight": weight}
    return watch_spec(domain, tags, None, _STANDBY_RATE, None) | terms


def relayed_watch_spec(objects: str | Iterable[str], keeps: bool) -> Spec:
    """Its tags are whole keys, so a pattern's domain may be `*`."""
    patterns = [check_pattern(one).decode() for one in _some_patterns(objects)]
    for one in patterns:
        if "." not in one:
            raise ValueError(f"bad pattern {one!r}: give a domain and tags, as in FRA.> or *.FDS.>")
    domains, _, tags = zip(*(one.partition(".") for one in patterns), strict=True)
    terms = {"domain": domains[0], "pattern": " ".join(tags), "keeps": bool(keeps)}
    if len(set(domains)) > 1:
        terms |= {"domain": "*", "domains": " ".join(domains)}  # One for each pattern.
    return watch_spec("any", ">", None, None, None) | terms


def lookup_spec(domain: str, tag: str, purpose: str) -> Spec:
    """A brief watch that finds an object's owner, in order to "edit" the object or to "create" it.

    One for "create" also reserves the tag: the daemon refuses it while another client has one.
    """
    object_key(domain, tag)
    if purpose not in ("edit", "create"):
        raise ValueError(f"an owner cannot be looked up for {purpose!r:.60}")
    return watch_spec(domain, tag, [], None, None) | {"lookup": purpose}


def watched_keys(spec: Spec) -> list[bytes]:
    """A watch's patterns, each with its domain."""
    patterns = str.split(spec["pattern"])
    domains = str.split(spec["domains"]) if "domains" in spec else [spec["domain"]] * len(patterns)
    return [f"{domain}.{tags}".encode() for domain, tags in zip(domains, patterns, strict=True)]


def _some_patterns(patterns: str | Iterable[str]) -> list[str]:
    is_list = isinstance(patterns, Iterable) and not isinstance(patterns, str | bytes)
    listed: list[Any] = list(patterns) if is_list else [patterns]
    checked = list(dict.fromkeys(check_pattern(one).decode() for one in listed))
    if not 0 < len(checked) <= MAX_WATCHED_PATTERNS:
        raise ValueError(f"a watch takes 1 to {MAX_WATCHED_PATTERNS} patterns, not {len(checked)}")
    return checked


def _durable(name: str | None) -> Spec:
    if name is not None and b"@" in check_name(name):
        raise ValueError(f"bad listener name {name!r}: @ marks the listeners of other sites")
    if name is not None and len(name.encode()) > _MAX_LISTENER_BYTES:
        raise ValueError(f"bad listener name {name!r}: it is over {_MAX_LISTENER_BYTES} bytes")
    return {} if name is None else {"durable": name}


def circuit_spec(
    site: str, far_site: str, hops: int, imports: Iterable[str], exports: Iterable[str]
) -> Spec:
    if check_site(site) == check_site(far_site):
        raise ValueError(f"a circuit joins two sites, and both of these are called {site}")
    if type(hops) is not int or not 0 < hops <= MAX_HOPS:
        raise ValueError(f"a circuit has 1 to {MAX_HOPS} hops, not {hops!r}")
    return {
        "kind": "circuit",
        "pattern": far_site,
        "site": site,
        "hops": hops,
        "imports": " ".join(routed_patterns(imports)),
        "exports": " ".join(routed_patterns(exports)),
        "max_age": _CIRCUIT_MAX_AGE_S,
    }


def routed_patterns(patterns: Iterable[str]) -> list[str]:
    if isinstance(patterns, str | bytes):
        raise TypeError(f"patterns must be a list, such as [{patterns!r}]")
    checked = list(dict.fromkeys(check_pattern(one).decode() for one in patterns))
    if private := next((one for one in checked if one.startswith("_")), None):
        raise ValueError(f"bad pattern {private!r}: subjects that start with _ stay on their host")
    if len(checked) > MAX_ROUTED_PATTERNS:
        raise ValueError(f"at most {MAX_ROUTED_PATTERNS} patterns may cross, not {len(checked)}")
    return checked


def is_resumable(spec: Spec) -> bool:
    """A servant, a member of a group and a relay need more than their spec to start again."""
    return spec["kind"] not in ("serve", "circuit", "observe") and _NOT_SAVED.isdisjoint(spec)


def makes_offer(spec: Spec) -> bool:
    """Whether other hosts are told of the registration."""
    is_named = "group" in spec or "durable" in spec or spec.get("lookup") == "create"
    return spec["kind"] in ("serve", "circuit") or is_named


def watch_spec(
    domain: str,
    tags: str | Iterable[str],
    attributes: Iterable[str] | None,
    max_rate: float | None,
    max_age: MaxAge,
    where: object = None,
    deadband: object = None,
    defaults: object = None,
) -> Spec:
    keys = [key_pattern(domain, one).decode().partition(".") for one in _some_patterns(tags)]
    if isinstance(attributes, str):
        raise TypeError(f"attributes must be a list of names, such as [{attributes!r}]")
    if attributes is not None:
        attributes = sorted({check_attribute(name).decode() for name in attributes})
    return {
        "kind": "watch",
        "domain": keys[0][0],
        "pattern": " ".join(tags for _, _, tags in keys),
        "attributes": attributes,
        "max_rate": positive("max_rate", max_rate),
        "max_age": "lease" if max_age == "lease" else positive("max_age", max_age),
    } | filter_terms(where, deadband, defaults)


def spec_to_open(spec: Spec) -> Spec:
    """A watch that needs more than the first release has goes under a kind of its own. A daemon of
    that release then refuses it, where it would ignore the fields."""
    needs_more = is_filtered(spec) or "lookup" in spec or " " in spec["pattern"]
    return spec | {"kind": "extended_watch"} if spec["kind"] == "watch" and needs_more else spec


def is_filtered(spec: Spec) -> bool:
    return "where" in spec or "deadband" in spec


def checked_spec(spec: Any) -> Spec:
    """A spec from the other side, made anew; raises TypeError or ValueError if it is bad."""
    try:
        if spec["kind"] == "subscribe":
            return subscription_spec(spec["pattern"], spec.get("durable"), "bounded" in spec)
        if spec["kind"] == "serve":
            options = spec["reply"], spec.get("durable"), spec.get("while_active")
            return servant_spec(str.split(spec["pattern"]), *options, spec.get("methods", ""))
        if spec["kind"] == "observe":
            return observer_spec(str.split(spec["pattern"]))
        if spec["kind"] == "circuit":
            imports, exports = str.split(spec["imports"]), str.split(spec["exports"])
            return circuit_spec(spec["site"], spec["pattern"], spec["hops"], imports, exports)
        if "group" in spec:
            return member_spec(spec["domain"], spec["pattern"], spec["group"], spec["weight"])
        if spec["kind"] not in ("watch", "extended_watch"):
            raise ValueError(f"registrations of kind {spec['kind']!r} are not known here")
        if "keeps" in spec:
            return relayed_watch_spec([one.decode() for one in watched_keys(spec)], spec["keeps"])
        if "lookup" in spec:
            return lookup_spec(spec["domain"], spec["pattern"], spec["lookup"])
        terms: list[Any] = [spec["domain"], str.split(spec["pattern"])]
        terms += [spec[name] for name in ("attributes", "max_rate", "max_age")]
        terms += [spec.get(name) for name in ("where", "deadband", "defaults")]
        return watch_spec(*terms)
    except KeyError as error:
        raise ValueError(f"a registration lacks {error}") from None


def max_age_s(spec: Spec, lease_s: float) -> float:
    age = spec.get("max_age")
    return lease_s if age == "lease" else float(age or "inf")


def checked_names(what: str, names: Iterable[str]) -> list[str]:
    if isinstance(names, str | bytes):
        raise TypeError(f"{what} must be a list of names, such as [{names!r}]")
    checked = list(dict.fromkeys(check_name(name).decode() for name in names))
    if len(checked) > _MAX_NAMES:
        raise ValueError(f"{what} may hold at most {_MAX_NAMES} names")
    return checked


def checked_timeout(timeout: object) -> float:
    """In seconds; infinite for None."""
    if timeout is None:
        return float("inf")
    if isinstance(timeout, bool) or not isinstance(timeout, int | float):
        raise TypeError(f"timeout must be a number or None, not {type(timeout).__name__}")
    if not timeout >= 0:
        raise ValueError(f"timeout must be zero or more, not {timeout}")
    return float(timeout)


def positive(name: str, number: object) -> float | None:
    if number is None:
        return None
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise TypeError(f"{name} must be a number or None, not {type(number).__name__}")
    if not 0 < number < float("inf"):
        raise ValueError(f"{name} must be above zero and finite, not {number}")
    return float(number)
