"""Reads an AG-UI `RunAgentInput`. One of the wrong shape is a `ValueError`."""

from __future__ import annotations

import uuid
from typing import Any

from .._base.json import Json

_NAMES: dict[type, str] = {str: "text", list: "a list", dict: "an object"}


class RunInput:
    def __init__(self, body: Json | None) -> None:
        body = _checked({} if body is None else body, dict, "The run's input")
        self.thread_id: str = _field(body, "threadId", str) or str(uuid.uuid4())
        self.run_id: str = _field(body, "runId", str) or str(uuid.uuid4())
        self.state: Any = body.get("state")
        self.messages = _objects(body, "messages", "id", "role")
        self.context = _objects(body, "context", "description", "value")
        self.answers = {
            entry["interruptId"]: _is_approval(entry)
            for entry in _objects(body, "resume", "interruptId", "status")
        }
        """By interrupt id, whether the user approved."""
        for message in self.messages:
            _field(message, "toolCallId", str)
            for call in _objects(message, "toolCalls", "id"):
                _checked(call.get("function"), dict, "A tool call's function")
            if isinstance(message.get("content"), list):
                for part in _objects(message, "content", "type"):
                    _field(part, "text", str)


def _is_approval(entry: Json) -> bool:
    payload = entry.get("payload")
    answer = payload.get("approved") if isinstance(payload, dict) else payload
    return entry["status"] == "resolved" and answer is True


def _objects(owner: Json, key: str, *texts: str) -> list[Json]:
    items: list[Json] = _field(owner, key, list) or []
    for item in items:
        _checked(item, dict, f"Each of {key}")
        for text in texts:
            _checked(item.get(text), str, f"In {key}, {text}")
    return items


def _field(owner: Json, key: str, kind: type) -> Any:
    return None if owner.get(key) is None else _checked(owner[key], kind, key)


def _checked(value: Any, kind: type, what: str) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"{what} must be {_NAMES[kind]}.")
    return value
