"""Turns a failed import of an optional dependency into an error that says what to install."""

import importlib.util
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_ErrorType = Callable[[str], Exception]
_ALTERNATIVES = {"corba": " (on x86-64, up to Python 3.14), or use conda-forge's omniorbpy"}


class MissingExtra(ModuleNotFoundError):
    """An extra of odsbus is not installed. The `odsbus` command shows it as one line."""


@contextmanager
def needs_extra(extra: str, feature: str, raises: _ErrorType = MissingExtra) -> Iterator[None]:
    """Put it around the imports of an extra: `with needs_extra("web", "the web gateway"):`."""
    try:
        yield
    except ImportError as error:
        missing = raises(
            f"{feature} needs a package that cannot be imported ({error}). "
            f"Install it with: pip install 'odsbus[{extra}]'{_ALTERNATIVES.get(extra, '')}"
        )
        if isinstance(missing, ImportError):
            missing.name = error.name
        raise missing from None


def check_installed(*modules: str) -> None:
    """Raises as importing the modules would, but does not take the time to load them."""
    for name in modules:
        if not importlib.util.find_spec(name):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
