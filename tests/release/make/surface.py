"""surface.json, with one entry to a line."""

import json

from tests.release import surface


def make(site, clock):
    parts = []
    for part, describe in surface.PARTS.items():
        entries = sorted(describe(site).items())
        lines = [f"  {json.dumps(name)}: {json.dumps(entry)}" for name, entry in entries]
        parts.append(f' "{part}": {{\n' + ",\n".join(lines) + "\n }")
    surface.SNAPSHOT.write_text("{\n" + ",\n".join(parts) + "\n}\n")
