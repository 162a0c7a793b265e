"""Opens a store with the backend that its path or URL calls for."""

import re

from odsbus._extras import needs_extra
from odsbus.daemons._recording.database import URL_FORM, Database, Mode, StoreError


def open_database(location: str, mode: Mode) -> Database:
    scheme, is_url, _ = location.partition("://")
    if not is_url:
        if re.search(r"^postgres(ql)?:|\b(password|dbname)=", location):
            raise StoreError(URL_FORM)
        from odsbus.daemons._recording.sqlite import Sqlite

        return Sqlite(location, mode)
    if scheme not in ("postgres", "postgresql"):
        raise StoreError(f"a store is a file's path or a postgresql:// URL, not {scheme[:20]}://")
    with needs_extra("postgres", "a store on PostgreSQL", StoreError):
        from odsbus.daemons._recording.postgres import Postgres
    return Postgres(location, mode)
