"""What a test needs beyond Python. A plain machine skips it with the reason; CI fails it."""

import importlib
import os
import shutil
from pathlib import Path

import pytest


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide this: {reason}")
    pytest.skip(reason)


def data_file(name):
    folder = os.environ.get("ODSBUS_TEST_DATA")
    if not folder or not (Path(folder) / name).exists():
        unavailable(f"needs {name} in the folder that ODSBUS_TEST_DATA names")
    return Path(folder) / name


def programs(*names):
    for name in names:
        if not shutil.which(name):
            unavailable(f"needs the program {name}")


def module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return unavailable(f"needs the Python module {name}")


def root():
    if os.geteuid() != 0:
        unavailable("needs root, to make network namespaces")
