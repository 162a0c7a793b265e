"""Finds the patterns that match a subject, at a cost that does not grow with their number."""

from typing import Any

import cython


@cython.final
@cython.cclass
class _Node:
    """One token of a pattern, with the items of the patterns that end there."""

    children: dict[bytes, Any]  # By token, wildcards too.
    items: dict[Any, None]  # An ordered set.

    def __init__(self) -> None:
        self.children = {}
        self.items = {}


@cython.final
@cython.cclass
class Trie:
    """Hashable items, filed under patterns that the caller has checked."""

    _root: _Node

    def __init__(self) -> None:
        self._root = _Node()

    def __bool__(self) -> bool:
        return len(self._root.children) > 0

    def add(self, pattern: bytes, item: object) -> None:
        node: _Node = self._root
        for token in pattern.split(b"."):
            if token not in node.children:
                node.children[token] = _Node()
            node = node.children[token]
        node.items[item] = None

    def remove(self, pattern: bytes, item: object) -> None:
        """Raises KeyError if the item is not filed there."""
        node: _Node = self._root
        path = []
        for token in pattern.split(b"."):
            path.append((node, token))
            node = node.children[token]
        del node.items[item]
        while path and not node.items and not node.children:
            node, token = path.pop()
            del node.children[token]

    def match(self, subject: bytes) -> list[Any]:
        """The items under each pattern that matches."""
        found: list[Any] = []
        tokens = subject.split(b".")
        if not subject.startswith(b"_"):
            _collect(self._root, tokens, 0, found)
        elif tokens[0] in self._root.children:  # No wildcard matches the bus's own first token.
            _collect(self._root.children[tokens[0]], tokens, 1, found)
        return found


@cython.cfunc
def _collect(
    node: _Node, tokens: list[bytes], index: cython.Py_ssize_t, found: list[Any]
) -> cython.int:
    if index == len(tokens):
        found.extend(node.items)
        return 0
    rest: _Node | None = node.children.get(b">")
    if rest is not None:
        found.extend(rest.items)
    one: _Node | None = node.children.get(b"*")
    literal: _Node | None = node.children.get(tokens[index])
    # A peer's subject may hold wildcards. Following one twice would double the work at each token.
    if literal is not None and literal is not one and literal is not rest:
        _collect(literal, tokens, index + 1, found)
    if one is not None:
        _collect(one, tokens, index + 1, found)
    return 0
