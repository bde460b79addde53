"""Expands `*_CHUNK` events into the start, content and end events that they stand for."""

from __future__ import annotations

from typing import NamedTuple

from ..._base.json import Json
from .events import violation


class _Family(NamedTuple):
    start: str
    content: str
    end: str
    id_key: str
    fixed_keys: tuple[str, ...]


def _messages(prefix: str, *fixed_keys: str) -> _Family:
    return _Family(f"{prefix}_START", f"{prefix}_CONTENT", f"{prefix}_END", "messageId", fixed_keys)


_FAMILIES = {
    "TEXT_MESSAGE_CHUNK": _messages("TEXT_MESSAGE", "role", "name"),
    "REASONING_MESSAGE_CHUNK": _messages("REASONING_MESSAGE"),
    "TOOL_CALL_CHUNK": _Family(
        "TOOL_CALL_START",
        "TOOL_CALL_ARGS",
        "TOOL_CALL_END",
        "toolCallId",
        ("toolCallName", "parentMessageId"),
    ),
}
_ASIDES = {"RAW", "ACTIVITY_SNAPSHOT", "ACTIVITY_DELTA", "REASONING_ENCRYPTED_VALUE"}
_END_NONE = {*_ASIDES, "SUBAGENT_STARTED"}
_END_ALL = {"RUN_STARTED", "RUN_FINISHED", "RUN_ERROR", "MESSAGES_SNAPSHOT"}


class Chunks:
    def __init__(self) -> None:
        self._first: dict[str | None, Json] = {}  # of the open stream of each agent

    def expand(self, event: Json) -> list[Json]:
        """The events that a checked event amounts to."""
        kind = event["type"]
        if kind in _FAMILIES:
            return self._chunk(event)
        if not self._first or kind in _END_NONE:
            return [event]
        owners = list(self._first) if kind in _END_ALL else [event.get("subagentRunId")]
        return [*(end for owner in owners for end in self._end(owner)), event]

    def _chunk(self, chunk: Json) -> list[Json]:
        kind, owner = chunk["type"], chunk.get("subagentRunId")
        family, first = _FAMILIES[kind], self._first.get(owner)
        key, events = family.id_key, []
        if first and first["type"] == kind and chunk.get(key, first[key]) == first[key]:
            for fixed in family.fixed_keys:
                if fixed in chunk and chunk[fixed] != first.get(fixed):
                    raise violation(f"a {kind} changes the {fixed} of its stream")
        else:
            for needed in (key, "toolCallName") if kind == "TOOL_CALL_CHUNK" else (key,):
                if needed not in chunk:
                    raise violation(f"the first {kind} of a stream has no {needed}")
            events = [*self._end(owner), {**chunk, "type": family.start}]
            first = self._first[owner] = {"role": "assistant", **chunk}
        return [*events, {"delta": "", **chunk, "type": family.content, key: first[key]}]

    def _end(self, owner: str | None) -> list[Json]:
        if (first := self._first.pop(owner, None)) is None:
            return []
        family = _FAMILIES[first["type"]]
        return [{"type": family.end, family.id_key: first[family.id_key]}]
