"""Older servers' `THINKING_*` events, which have no ids, as `REASONING_*` events."""

from __future__ import annotations

from ..._base.json import Json
from .history import new_id

# The event's name in 1.0, and whose id it takes.
RENAMED = {
    "THINKING_START": ("REASONING_START", "span"),
    "THINKING_END": ("REASONING_END", "span"),
    "THINKING_TEXT_MESSAGE_START": ("REASONING_MESSAGE_START", "message"),
    "THINKING_TEXT_MESSAGE_CONTENT": ("REASONING_MESSAGE_CONTENT", "message"),
    "THINKING_TEXT_MESSAGE_END": ("REASONING_MESSAGE_END", "message"),
}


class Thinking:
    def __init__(self) -> None:
        self._ids: dict[str, str] = {}

    def modernize(self, event: Json) -> None:
        kind, holder = RENAMED[event["type"]]
        if kind.endswith("_START"):
            self._ids[holder] = new_id()
        event.update(type=kind, messageId=self._ids.get(holder, ""))
