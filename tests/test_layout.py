"""What the protocol cores may import, and the public names. `make lint` checks the layers."""

import ast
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
        "odsbus._sqlite",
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
        names = {name for name in names if not name.startswith(system_calls)}
        modules = {name if name in by_name else name.rpartition(".")[0] for name in names}
        waiting += modules & by_name.keys() - reached
        reached |= modules
    assert {"odsbus.transports.pgm.receive_window", "odsbus._protocol.records"} <= reached


def test_every_folder_of_modules_is_a_package_and_so_is_installed():
    assert [path for path in SOURCES if not path.with_name("__init__.py").exists()] == []


def test_the_stubs_for_cimports_match_the_modules():
    """A type checker reads `cython.cimports.X` from a stub, which normally only re-exports X."""
    folder = ROOT / "stubs/cython/cimports"
    stubs = {
        ".".join(path.relative_to(folder).with_suffix("").parts): path.read_text()
        for path in (folder / "odsbus").rglob("*.pyi")
        if path.stem != "__init__"
    }
    cimport = re.compile(r"from cython\.cimports\.(odsbus\S*) import")
    assert set(stubs) == {name for path in SOURCES for name in cimport.findall(path.read_text())}
    for name, stub in stubs.items():
        path = ROOT / name.replace(".", "/")
        if path.with_suffix(".py").exists():
            assert f"from {name} import *" in stub
        # What a stub adds is defined in the .pxd file, with the same parameters.
        declarations = path.with_suffix(".pxd").read_text()
        for node in ast.parse(stub).body:
            if isinstance(node, ast.FunctionDef) and node.name != "__getattr__":
                parameters = ", ".join(rf"[^,]+ {one.arg}" for one in node.args.args)
                assert re.search(rf" {node.name}\({parameters}\)", declarations), (name, node.name)


def test_the_examples_use_only_the_public_api():
    public = {"odsbus", "odsbus.testing", *(f"odsbus.{name}" for name in odsbus.__all__)}
    public |= {f"odsbus.derive.{name}" for name in odsbus.derive.__all__}
    examples = sorted((ROOT / "examples").rglob("*.py"))
    assert len(examples) > 5
    for path in examples:
        assert {name for name in imported(path) if name.startswith("odsbus")} <= public, path
        assert not re.search(r"(?<!self)\._(?!narrow)[a-z]", path.read_text()), path


def test_every_public_name_is_in_the_reference():
    pages = (
        "python",
        "objects",
        "watches",
        "discovery",
        "testing",
        "calls",
        "certified",
        "standby",
        "corba",
        "routing",
        "derive",
        "store",
        "link",
    )
    reference = "".join((ROOT / f"docs/{page}.md").read_text() for page in pages)
    for name in odsbus.__all__:
        assert name in reference
        value = getattr(odsbus, name)
        if isinstance(value, type) and not issubclass(value, Exception):
            assert [one for one in dir(value) if one[0] != "_" and one not in reference] == []
