"""mypy and pyright accept the examples, and find a misspelt field of a model."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests import needs

ROOT = Path(__file__).parents[1]
EXAMPLES = sorted(ROOT.glob("examples/**/*.py"))
MISSPELT = """\
from dataclasses import dataclass

import odsbus


@dataclass
class Flight:
    runway: str


def threaded(fra: odsbus.Domain, tag: str) -> str:
    watch = fra.watch("FDS.>", model=Flight)
    print(watch.objects[tag].model.runwya)
    return watch.objects[tag].model.runway


async def asynchronous(fra: odsbus.AsyncDomain, tag: str) -> str:
    watch = await fra.watch("FDS.>", model=Flight)
    print(watch.objects[tag].model.runwya)
    return watch.objects[tag].model.runway
"""
OPTIONS = {"mypy": ["--strict"], "pyright": ["--pythonpath", sys.executable]}


@pytest.mark.slow
@pytest.mark.parametrize("checker", OPTIONS)
def test_the_only_errors_are_the_misspelt_fields(checker, tmp_path):
    needs.module(checker)
    assert ROOT / "examples/tower/fdps.py" in EXAMPLES
    (tmp_path / "misspelt.py").write_text(MISSPELT)
    run = subprocess.run(
        [sys.executable, "-m", checker, *OPTIONS[checker], *EXAMPLES, tmp_path / "misspelt.py"],
        cwd=ROOT,
        env=os.environ | {"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"},  # Or it looks for a new release.
        capture_output=True,
        text=True,
    )
    errors = re.findall(r"(\w+\.py):(\d+)\S* (?:- )?error: (.*)", run.stdout)
    found = [(name, int(line), '"runwya"' in text) for name, line, text in errors]
    assert found == [("misspelt.py", 13, True), ("misspelt.py", 19, True)], run.stdout + run.stderr
