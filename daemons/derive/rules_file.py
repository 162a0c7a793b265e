"""Loads the user's Python file of rules."""

import sys
import types
from pathlib import Path

import odsbus
from odsbus._text_files import decode_text, text_encoding
from odsbus.daemons.derive.engine import describe_error

_MODULE = "odsbus_rules"


def load_rules(path: Path) -> odsbus.derive.Rules:
    """Executes the file like a script, so that it can import the modules beside it."""
    module = sys.modules[_MODULE] = types.ModuleType(_MODULE)
    module.__file__ = str(path.absolute())
    sys.path.insert(0, str(path.absolute().parent))
    source = path.read_bytes()
    try:
        # Only UTF-16 and UTF-32 are converted, so that `compile` still honours a coding line.
        if not text_encoding(source).startswith("utf-8"):
            source = decode_text(source).encode()
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except SyntaxError as error:
        place = f"{error.filename or path}:{error.lineno or 1}"
        raise odsbus.Error(f"{place}: {error.msg}") from None
    except Exception as error:
        raise odsbus.Error(describe_error(error)) from None
    found = {one for one in vars(module).values() if isinstance(one, odsbus.derive.Rules)}
    if len(found) != 1:
        raise odsbus.Error(
            f"{path} must have one `rules = Rules(name, domain)`, and has {len(found)}"
        )
    [rules] = found
    if not rules._sources:
        raise odsbus.Error(f"{path} has no source: add one with `rules.source(...)`")
    for name in [name for name, one in rules._sources.items() if not one._rules]:
        raise odsbus.Error(f"{path}: the source {name} has no rule, so its inputs would be lost")
    return rules
