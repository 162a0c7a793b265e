"""What programs and scripts can rely on, read from the current code.

Each part maps names to entries. An entry is a dict of facts, which `comparison` knows how to judge.
"""

from pathlib import Path

from tests.release.surface import commands, declarations, operations, python

SNAPSHOT = Path(__file__).parent.with_name("surface.json")

# Each takes a `Site`, on which it may start programs.
PARTS = {
    "python": python.describe,
    "commands": lambda _: commands.describe(),
    "advisories": lambda _: operations.advisories(),
    "metrics": operations.metrics,
    "javascript": lambda _: declarations.javascript(),
    "idl": lambda _: declarations.idl(),
}
