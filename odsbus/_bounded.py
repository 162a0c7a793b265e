"""A dict of limited size. To cache a function's results, use `functools.lru_cache` instead."""

from collections import OrderedDict
from typing import TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class BoundedDict(OrderedDict[_Key, _Value]):
    """Holds at most `limit` entries, and forgets the one that was assigned longest ago.

    Reading an entry does not renew it. With None as every value, it serves as a bounded set.
    """

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit = limit

    def __setitem__(self, key: _Key, value: _Value) -> None:
        super().__setitem__(key, value)
        self.move_to_end(key)
        if len(self) > self.limit:
            self.popitem(last=False)
