"""Finds out how the text of an incoming call is encoded.

A caller chooses a code set once for each connection, and names it in its first request. The
gateway's references offer only UTF-8, but a corbaloc: address offers nothing. JacORB then chooses
its native code set, keeps that connection for every reference with the same address, and cuts each
character down to one byte. The damage cannot be seen in the text, so such a call must not be run.
"""

import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from omniORB import CORBA

from odsbus._bounded import BoundedDict
from odsbus._protocol.values.object_ref import UTF8, read_encapsulation

_CODE_SETS_CONTEXT = 1
_MAX_CONNECTIONS = 65_536


class _Choice(NamedTuple):
    """What a caller has said of its connection."""

    code_set: int = 0  # If it names none, the ORB reads its text as Latin-1.
    is_big_endian: bool = False  # As Java ORBs are. A request has no surer sign of JacORB.


class CallerCodeSets:
    """Remembers the code set of each connection, by the caller's address and port."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_caller = BoundedDict[str, _Choice](_MAX_CONNECTIONS)
        self._call = threading.local()

    def note_request(
        self, operation: str, contexts: tuple[tuple[int, bytes], ...], peer: dict[str, str]
    ) -> None:
        """An interceptor, which the ORB calls on the thread that then runs the request."""
        named = dict(contexts).get(_CODE_SETS_CONTEXT)
        with self._lock:
            choice = self._by_caller.get(peer["address"], _Choice())
            if named is not None:
                reader = read_encapsulation(named)
                choice = _Choice(reader.number(4), is_big_endian=not named[0])
            self._by_caller[peer["address"]] = self._call.choice = choice

    @property
    def is_not_offered(self) -> bool:
        """Whether the present caller has chosen a code set that the references do not offer."""
        return self._call.choice.code_set not in (0, UTF8)

    def check_text(self, arguments: Any) -> None:
        """Raises ValueError for text that shows damage by the present caller's ORB."""
        choice: _Choice = self._call.choice
        if choice.code_set and not choice.is_big_endian:
            return
        for text, is_in_compound in _texts(arguments):
            if choice.code_set and is_in_compound and "\ufffd" in text:
                raise ValueError(
                    f"{text!r:.60} holds U+FFFD, which JacORB puts in place of a character that it "
                    "has lost: set jacorb.native_char_codeset=UTF8, or send an ODS::Text"
                )
            if not choice.code_set and (meant := _as_utf8(text)) != text:
                raise ValueError(
                    f"{meant!r:.60} is UTF-8, but your ORB has named no code set, which means "
                    "Latin-1: turn on its code set negotiation, or send an ODS::Text"
                )


def _as_utf8(text: str) -> str:
    with suppress(UnicodeError):
        return text.encode("latin-1").decode()
    return text


def _texts(arguments: Any) -> Iterator[tuple[str, bool]]:
    """Each text, and whether it is in a compound value of an any, such as a list or a struct."""
    waiting = [(arguments, False)]
    seen: set[int] = set()  # A value type can refer to itself.
    while waiting:
        value, is_in_compound = waiting.pop()
        if isinstance(value, str):
            yield value, is_in_compound
        elif isinstance(value, list | tuple):
            waiting += [(item, is_in_compound) for item in value]
        elif isinstance(value, CORBA.Any):
            waiting.append((value._v, is_in_compound or not isinstance(value._v, str)))
        elif hasattr(value, "_NP_RepositoryId") and id(value) not in seen:  # A struct or a union.
            seen.add(id(value))
            if not isinstance(value, CORBA.Object):
                waiting += [(member, is_in_compound) for member in vars(value).values()]
