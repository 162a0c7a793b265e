"""The list of a backup's files."""

import json
from datetime import UTC, datetime
from pathlib import PurePosixPath

from odsbus.daemons.tools.backup import manifest
from odsbus.daemons.tools.backup.manifest import Access, BackupError, Entry, Manifest
from tests.fuzz.mutation import changed_bytes

_VALUES = ["", ".", "..", "a/../b", "/a/../b", "/a/", "/", "a\0", "é", -1, 0o4755, 2**64, None, []]


def seeds():
    files = [
        Entry(
            name, f"/var/lib/odsbus/{name}", Access(user, user, 0o600), Access(0, 0, 0o700), 1, ""
        )
        for name, user in (("host.db", "odsbus"), ("ledger.db", 998))
    ]
    taken = datetime(2026, 1, 1, tzinfo=UTC)
    return [Manifest(1, "0.1.0", "tower", taken, files[:count]).encode() for count in (1, 2)]


def mutate(data, rng):
    if rng.random() < 0.5 or not run(data) or not data.isascii():
        return changed_bytes(data, rng)
    document = json.loads(data)
    entry = rng.choice(document["files"])
    part = rng.choice([document, entry, entry["access"]])
    part[rng.choice(sorted(part))] = rng.choice(_VALUES)
    return json.dumps(document).encode()


def run(data):
    try:
        made = manifest.decode(data)
    except BackupError:
        return False
    for entry in made.files:
        assert PurePosixPath("/backup", entry.name).parent == PurePosixPath("/backup")
        path = PurePosixPath(entry.path)
        assert path.is_absolute() and path.name and str(path) == entry.path
        assert ".." not in (*path.parts, entry.name)
    assert manifest.decode(made.encode()) == made
    return True
