"""What the protocol cores may import, and the public names. `make lint` checks the layers."""

import ast
import configparser
import re
from pathlib import Path

import odsbus

ROOT = Path(__file__).parent.parent
FOLDERS = ("odsbus", "transports", "daemons", "idl")
SOURCES = [path for folder in FOLDERS for path in sorted((ROOT / folder).rglob("*.py"))]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            module = node.module.removeprefix("cython.cimports.")
            yield from (f"{module}.{alias.name}" for alias in node.names)


def module_name(path):
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts)
    return name if name.startswith("odsbus") else f"odsbus.{name}"


def test_the_protocol_cores_do_no_io():
    io = {"socket", "select", "time", "threading", "os", "trio", "anyio", "sqlite3"}
    system_calls = (
        "odsbus._sockets",
        "odsbus._libc",
        "odsbus.transports.udp.batched_socket",
        "posix.",
    )
    by_name = {module_name(path): path for path in SOURCES}
    waiting = ["odsbus.daemons.host.core", "odsbus._client.core.client"]
    reached = set(waiting)
    while waiting:
        path = by_name[waiting.pop()]
        names = set(imported(path))
        if path.parent.name != "certified":  # The ledger's tasks run on a thread of their own.
            assert not io & {name.partition(".")[0] for name in names}, path
            assert not [name for name in names if name.startswith(system_calls)], path
        modules = {name if name in by_name else name.rpartition(".")[0] for name in names}
        waiting += modules & by_name.keys() - reached
        reached |= modules
    assert {"odsbus.transports.pgm.receive_window", "odsbus._protocol.records"} <= reached


def test_every_package_is_installed():
    metadata = configparser.ConfigParser()
    metadata.read(ROOT / "setup.cfg")
    packages = {".".join(path.parent.relative_to(ROOT).parts) for path in SOURCES}
    names = {name if name.startswith("odsbus") else f"odsbus.{name}" for name in packages}
    assert set(metadata["options"]["packages"].split()) == names | {"odsbus._tower"}


def test_the_examples_use_only_the_public_api():
    public = {"odsbus", "odsbus.testing", *(f"odsbus.{name}" for name in odsbus.__all__)}
    public |= {f"odsbus.derive.{name}" for name in odsbus.derive.__all__}
    examples = sorted((ROOT / "examples").rglob("*.py"))
    assert len(examples) > 5
    for path in examples:
        assert {name for name in imported(path) if name.startswith("odsbus")} <= public, path
        assert not re.search(r"(?<!self)\._(?!narrow)[a-z]", path.read_text()), path


def test_every_public_name_is_in_the_reference():
    pages = ("python", "calls", "certified", "standby", "corba", "routing", "derive", "link")
    reference = "".join((ROOT / f"docs/{page}.md").read_text() for page in pages)
    for name in odsbus.__all__:
        assert name in reference
        value = getattr(odsbus, name)
        if isinstance(value, type) and not issubclass(value, Exception):
            assert [one for one in dir(value) if one[0] != "_" and one not in reference] == []
