"""The messages by which hosts share the list of expected hosts, and survey each other."""

from typing import Annotated

from msgspec import Meta

from odsbus._protocol.messages.base import Epoch, Int, Unsigned, WireMessage

MAX_DOMAINS = 64  # A host that has owned objects in more counts for every domain.
MAX_GROUPS = 20_000  # As many as a host can have members.

ForgottenGeneration = Annotated[int, Meta(ge=1, le=(1 << 61) - 1)]


class GroupTerm(WireMessage):
    """The last term in which a host had the active member of a standby group."""

    group: str
    term: Epoch


_Domains = Annotated[list[str], Meta(max_length=MAX_DOMAINS)]
_Groups = Annotated[list[str], Meta(max_length=MAX_GROUPS)]
_Terms = Annotated[list[GroupTerm], Meta(max_length=MAX_GROUPS)]


class ListedFacts(WireMessage):
    """The domains in which a host has owned objects, and the groups in which it has members."""

    domains: _Domains
    any_domain: bool
    groups: _Groups
    terms: _Terms
    revision: Unsigned


class HostDescription(WireMessage):
    """One expected host. It ends with the fields of `ListedFacts`."""

    host: Unsigned
    name: str
    generation: Epoch
    missing_s: float  # Negative unless it is missing.
    has_objects: bool
    domains: _Domains
    any_domain: bool
    groups: _Groups
    terms: _Terms
    revision: Unsigned


class ForgottenHost(WireMessage):
    """A host that is no longer expected."""

    host: Unsigned
    generation: ForgottenGeneration
    cause: str


class HostList(WireMessage):
    """HOSTS: the hosts that the sender expects, and those that it has forgotten."""

    hosts: list[HostDescription]
    forgotten: list[ForgottenHost]


class SurveyRequest(WireMessage):
    """SURVEY, and a client's `survey`: requests a report from every host of this site."""

    id: Int
    topic: str
    subject: str | None = None  # The topic "subject" requires these two.
    listen_s: float | None = None
