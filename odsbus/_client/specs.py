"""A registration's spec: the dict that opens a channel, and that the daemon saves."""

from collections.abc import Iterable
from typing import Any, Literal

from odsbus._subjects import check_attribute, check_pattern, key_pattern

Spec = dict[str, Any]
MaxAge = float | Literal["lease"] | None


def subscription_spec(pattern: str) -> Spec:
    return {"kind": "subscribe", "pattern": check_pattern(pattern).decode()}


def watch_spec(
    domain: str,
    tags: str,
    attributes: Iterable[str] | None,
    max_rate: float | None,
    max_age: MaxAge,
) -> Spec:
    domain, _, tags = key_pattern(domain, tags).decode().partition(".")
    if isinstance(attributes, str):
        raise TypeError(f"attributes must be a list of names, such as [{attributes!r}]")
    if attributes is not None:
        attributes = sorted({check_attribute(name).decode() for name in attributes})
    return {
        "kind": "watch",
        "domain": domain,
        "pattern": tags,
        "attributes": attributes,
        "max_rate": positive("max_rate", max_rate),
        "max_age": "lease" if max_age == "lease" else positive("max_age", max_age),
    }


def checked_spec(spec: Any) -> Spec:
    """A spec from the other side, made anew; raises TypeError or ValueError if it is bad."""
    try:
        if spec["kind"] == "subscribe":
            return subscription_spec(spec["pattern"])
        if spec["kind"] != "watch":
            raise ValueError(f"registrations of kind {spec['kind']!r} are not known here")
        names = ("domain", "pattern", "attributes", "max_rate", "max_age")
        return watch_spec(*(spec[name] for name in names))
    except KeyError as error:
        raise ValueError(f"a registration lacks {error}") from None


def max_age_s(spec: Spec, lease_s: float) -> float:
    age = spec.get("max_age")
    return lease_s if age == "lease" else float(age or "inf")


def positive(name: str, number: object) -> float | None:
    if number is None:
        return None
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise TypeError(f"{name} must be a number or None, not {type(number).__name__}")
    if not 0 < number < float("inf"):
        raise ValueError(f"{name} must be above zero and finite, not {number}")
    return float(number)
