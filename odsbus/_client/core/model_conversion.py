"""Apply the `model` of a subscription or a watch to its events, just before they are handed out."""

from dataclasses import replace
from typing import Any

from odsbus._client.core.objects.view import ViewEntry
from odsbus._events import Changed, Created, Deleted, Gap, Live, Message, Stale, attach
from odsbus._protocol.values.models import ModelType


def apply_to_message(model: ModelType, event: Message) -> Message | Gap:
    """A message that does not fit becomes a `Gap`, which can be acknowledged in its place."""
    result: Message | Gap
    try:
        result = replace(event, value=model.make(event.value))
    except ValueError as error:
        which = "a message" if event.id is None else f"the message {event.id}"
        result = Gap(f"{which} of {event.publisher} on {event.subject} is skipped, as {error}")
    attach(result, event._extras())
    return result


class WatchModelFilter:
    """Shows an object as stale for as long as it does not fit the model.

    Meanwhile its changes are not handed out. `Live` brings all its attributes once it fits again.
    """

    def __init__(self, model: ModelType, entries: dict[str, ViewEntry]) -> None:
        self._model = model
        self._entries = entries
        self._told_stale: set[str] = set()  # According to the events that were handed out.

    def __call__(self, event: Any) -> Any:
        """The event to hand out in place of this one, or None."""
        if type(event) is Deleted:
            self._told_stale.discard(event.tag)
        if type(event) not in (Created, Changed, Live, Stale):
            return event
        tag, entry = event.tag, self._entries[event.tag]
        was_stale, problem = tag in self._told_stale, self._why_it_does_not_fit(entry)
        is_stale = bool(entry.stale or problem)
        if is_stale:
            self._told_stale.add(tag)
        else:
            self._told_stale.discard(tag)
        if type(event) is Created:
            return replace(event, stale=is_stale)
        if is_stale and not was_stale:
            return event if type(event) is Stale else Stale(tag, problem)
        if is_stale:
            return event if type(event) in (Changed, Stale) and not problem else None
        if was_stale and type(event) is Changed:
            live = Live(tag, entry.copy_attributes())
            attach(live, event._extras())  # The change may await a confirmation.
            return live
        return event

    def _why_it_does_not_fit(self, entry: ViewEntry) -> str:
        """Empty if it fits."""
        try:
            self._model.make(entry.copy_attributes())
        except ValueError as error:
            return str(error)
        return ""
