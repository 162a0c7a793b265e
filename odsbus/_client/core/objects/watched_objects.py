"""`watch.objects`: copies of what a watch shows, which any thread may read."""

from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar

from odsbus._events import ObjectState, attach_model
from odsbus._protocol.values.attribute_store import AttributeStore
from odsbus._protocol.values.copies import copied
from odsbus._protocol.values.models import ModelType

_UNCONFIRMED = "not confirmed in time"  # By the clock: no event has given a reason yet.

_Entry = TypeVar("_Entry", bound=AttributeStore)


class WatchedObjects(Mapping[str, ObjectState], Generic[_Entry]):
    """Another thread may go through it while events are handed out.

    Each entry also has `stale`, `reason` and `owner`. `between_batches` calls its argument at a
    time when no batch is half applied.
    """

    def __init__(
        self,
        entries: dict[str, _Entry],
        staleness_test: Callable[[], Callable[[_Entry], bool]],
        model: ModelType | None = None,
        between_batches: Callable[[Callable[[], Any]], Any] = lambda read: read(),
    ) -> None:
        self._entries = entries
        self._staleness_test = staleness_test
        self._model = model
        self._between_batches = between_batches

    def __getitem__(self, tag: str) -> ObjectState:
        return self._with_model(self._between_batches(partial(self._copy_one, tag)))

    def __contains__(self, tag: object) -> bool:
        return bool(self._between_batches(partial(self._entries.__contains__, tag)))

    def __iter__(self) -> Iterator[str]:
        tags: list[str] = self._between_batches(partial(list, self._entries))
        return iter(tags)

    def __len__(self) -> int:
        return int(self._between_batches(self._entries.__len__))

    def __repr__(self) -> str:
        return repr(self._copy())

    def items(self) -> ItemsView[str, ObjectState]:
        return self._copy().items()

    def values(self) -> ValuesView[ObjectState]:
        return self._copy().values()

    def _copy(self) -> dict[str, ObjectState]:
        states: dict[str, ObjectState] = self._between_batches(self._copy_all)
        return (
            {tag: self._with_model(one) for tag, one in states.items()} if self._model else states
        )

    def _copy_one(self, tag: str) -> ObjectState:
        return _state_of(self._staleness_test(), self._entries[tag])

    def _copy_all(self) -> dict[str, ObjectState]:
        is_stale = self._staleness_test()
        return {tag: _state_of(is_stale, one) for tag, one in self._entries.copy().items()}

    def _with_model(self, state: ObjectState) -> ObjectState:
        if self._model is not None:
            try:
                attach_model(state, self._model.make(copied(state.attributes)))
            except ValueError as error:
                state = replace(state, stale=True, reason=state.reason or str(error))
                attach_model(state, error)
        return state


def _state_of(is_stale: Callable[[Any], bool], entry: Any) -> ObjectState:
    stale = is_stale(entry)  # First: the values can only become newer meanwhile.
    reason = ((entry.stale and entry.reason) or _UNCONFIRMED) if stale else None
    attributes, times, revision = entry.copy_state()
    return ObjectState(attributes, stale, reason, times, revision, entry.owner)
