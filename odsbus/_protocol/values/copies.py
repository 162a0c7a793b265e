"""Copies of attributes that share nothing changeable with the original."""

from typing import Any

import cython


def copied(attributes: dict[str, Any]) -> dict[str, Any]:
    copy = attributes.copy()  # In one step, so that another thread may change the original.
    for name, value in copy.items():
        if type(value) is list or type(value) is dict:
            copy[name] = copied_value(value)
    return copy


def copied_value(value: Any) -> Any:
    if type(value) is list:
        return [copied_value(item) for item in cython.cast(list, value)]
    return copied(value) if type(value) is dict else value
