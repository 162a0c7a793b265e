"""import-linter's contracts, extended to count a Cython cimport as an import."""

import re
from functools import cache
from glob import glob
from pathlib import Path

from importlinter.contracts.forbidden import ForbiddenContract
from importlinter.contracts.layers import LayersContract

ROOT = Path(__file__).parent.parent
# The first form is that of a .py file, and the second that of a .pxd file.
_CIMPORT = re.compile(r"\s*from (?:cython\.cimports\.(odsbus\S*) import|(odsbus\S*) cimport) ")


@cache
def cimports():
    """Each cimport from one module of odsbus to another, as arguments of grimp's `add_import`."""
    found = []
    for path in glob("odsbus/**/*.p*", root_dir=ROOT, recursive=True):
        stem, _, suffix = path.rpartition(".")
        if suffix not in ("py", "pxd"):
            continue
        for number, line in enumerate((ROOT / path).read_text().splitlines(), 1):
            if match := _CIMPORT.match(line):
                found.append(
                    {
                        "importer": stem.replace("/", "."),
                        "imported": match[1] or match[2],
                        "line_number": number,
                        "line_contents": line.strip(),
                    }
                )
    return found


class _WithCimports:
    def check(self, graph, verbose):
        for cimport in cimports():
            graph.add_import(**cimport)
        return super().check(graph, verbose)


class Layers(_WithCimports, LayersContract):
    pass


class Forbidden(_WithCimports, ForbiddenContract):
    pass
