"""Keeps the Registration bound in a naming service."""

from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import CosNaming
from omniORB import CORBA, URI

from odsbus.daemons.iiop.errors import log
from odsbus.daemons.iiop.orb import describe, to_object


class NameBinding:
    """One name in a naming service. Raises ValueError for a bad URL.

    The name is left bound at exit, because the reference stays valid across restarts.
    """

    def __init__(self, url: str) -> None:
        self._url = url
        self._has_bound = self._failing = False
        scheme, _, rest = url.partition(":")
        service, _, name = rest.partition("#")
        problem = ValueError(f"{url!r} is not of the form corbaname::HOST:PORT#NAME")
        if scheme != "corbaname" or not name:
            raise problem
        try:
            self._name = URI.stringToName(unquote(name))
            self._root = to_object(f"corbaloc:{service}{'' if '/' in service else '/NameService'}")
        except CORBA.Exception:
            raise problem from None

    def renew(self, registration: Any) -> None:
        """Binds the name. Later calls do so only if it is gone, so two gateways do not compete."""
        try:
            root = self._root._unchecked_narrow(CosNaming.NamingContext)
            if not (self._has_bound and self._is_bound(root)):
                for length in range(1, len(self._name)):
                    with suppress(CosNaming.NamingContext.AlreadyBound):
                        if not self._is_bound(root, length):
                            root.bind_new_context(self._name[:length])
                root.rebind(self._name, registration)
                log.info("bound %s", self._url)
            self._has_bound, self._failing = True, False
        except CORBA.Exception as error:
            if not self._failing:
                log.warning("cannot bind %s (%s); trying on", self._url, describe(error))
            self._failing = True

    def _is_bound(self, root: Any, length: int | None = None) -> bool:
        try:
            root.resolve(self._name[:length])
        except CosNaming.NamingContext.NotFound:
            return False
        return True
