"""Typed events, by which a subsystem informs those that depend on it without importing them."""

from collections.abc import Callable
from typing import Generic, ParamSpec

_Arguments = ParamSpec("_Arguments")

Action = Callable[[], None]  # What is to be done once something has finished.


class Callbacks(Generic[_Arguments]):
    """The handlers of one event. `emit` calls them at once, in the order of connection."""

    def __init__(self) -> None:
        self.handlers: list[Callable[_Arguments, object]] = []

    def connect(self, *handlers: Callable[_Arguments, object]) -> None:
        self.handlers += handlers

    def emit(self, *arguments: _Arguments.args, **named: _Arguments.kwargs) -> None:
        for handler in self.handlers:
            handler(*arguments, **named)
