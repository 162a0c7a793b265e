"""Private buses for tests: one daemon, or several hosts that fail on demand.

`_site` and `_async_site` are the two faces of a site. Its daemons run in another process, which
`_testbed` starts and talks to. `_own_clients` looks at the site's clients in this process.
"""

from odsbus.testing._async_site import AsyncLocalSite, open_local_site
from odsbus.testing._local_bus import local_bus
from odsbus.testing._site import LocalSite, local_site

__all__ = ["AsyncLocalSite", "LocalSite", "local_bus", "local_site", "open_local_site"]


def __dir__() -> list[str]:
    return __all__
