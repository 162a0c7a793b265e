"""Paths to other routers, and the subjects that may cross each path."""

from dataclasses import asdict, dataclass
from functools import lru_cache
from typing import Any

from odsbus import relay


@lru_cache(1024)
def _common(ours: tuple[str, ...], theirs: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(relay.common(ours, theirs))


@dataclass(frozen=True, slots=True)
class SubjectRules:
    """The patterns that one end may import and export, in the form that `relay.common` returns."""

    imports: tuple[str, ...] = (">",)
    exports: tuple[str, ...] = (">",)

    def __and__(self, other: "SubjectRules") -> "SubjectRules":
        imports = _common(self.imports, other.imports)
        return SubjectRules(imports, _common(self.exports, other.exports))

    def __bool__(self) -> bool:
        return bool(self.imports or self.exports)

    def swapped(self) -> "SubjectRules":
        """As seen from the other end."""
        return SubjectRules(self.exports, self.imports)

    def allows(self, other: "SubjectRules") -> bool:
        return self & other == other


@dataclass(frozen=True, slots=True)
class Path:
    """The routers that lead to a site, and the subjects that all of them let through."""

    site: str
    routers: tuple[int, ...]  # From the next hop to the router in `site`.
    rules: SubjectRules

    def fields(self) -> dict[str, Any]:
        return {"site": self.site, "routers": self.routers} | asdict(self.rules)


def read_path(fields: Any) -> Path:
    """Raises ValueError if the path is malformed."""
    match fields:
        case {"site": str(site), "routers": list(routers), "imports": [*ins], "exports": [*outs]}:
            if not all(type(one) is int for one in routers) or not routers:
                raise ValueError("a path names no routers")
            if not all(type(one) is str for one in ins + outs):
                raise ValueError("a pattern is not text")
            relay.check_site(site)
            rules = SubjectRules(tuple(ins), tuple(outs)) & SubjectRules()
            return Path(site, tuple(routers), rules)
    raise ValueError("a path lacks a field")
