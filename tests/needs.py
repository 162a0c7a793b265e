"""What a test needs beyond Python. A plain machine skips it with the reason; CI fails it.

`make check` also skips a test that asks for any of it, so that it runs the same tests everywhere.
"""

import importlib
import os
import shutil
from pathlib import Path

import pytest

# conftest.py sets these before each test.
may_use_the_system = True
may_start_processes = True


def _leave_to_make_test_unless(is_allowed):
    if not is_allowed:
        pytest.skip("left to `make test`")


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide this: {reason}")
    pytest.skip(reason)


def data_file(name):
    _leave_to_make_test_unless(may_use_the_system)
    folder = os.environ.get("ODSBUS_TEST_DATA")
    if not folder or not (Path(folder) / name).exists():
        unavailable(f"needs {name} in the folder that ODSBUS_TEST_DATA names")
    return Path(folder) / name


def programs(*names):
    _leave_to_make_test_unless(may_use_the_system)
    for name in names:
        if not shutil.which(name):
            unavailable(f"needs the program {name}")


def processes():
    _leave_to_make_test_unless(may_start_processes)


def module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return unavailable(f"needs the Python module {name}")


def root():
    _leave_to_make_test_unless(may_use_the_system)
    if os.geteuid() != 0:
        unavailable("needs root, to make network namespaces")
