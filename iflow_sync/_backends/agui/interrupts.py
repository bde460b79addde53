"""An interrupt, as a permission request or as questions, and the answer to it."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import Any

from ..._base import json as _json
from ..._base.json import Json
from ..._data.values import Question

_APPROVAL_REASONS = ("tool_call", "approval", "confirmation")
_WORDS = {"yes": True, "y": True, "no": False, "n": False}


class Interrupt:
    """Its `entry` is the answer for the next run's `resume`: cancelled, until one is given."""

    def __init__(self, wire: Json) -> None:
        self.wire = wire
        self.id: str = wire["id"]
        self.reason: str = wire.get("reason", "interrupt")
        self.text: str = wire.get("message") or self.reason
        self.call_id: str | None = wire.get("toolCallId")
        self.owner: str | None = wire.get("subagentRunId")
        self._expires_at: str = wire.get("expiresAt", "")
        self._schema: Json = wire.get("responseSchema", {})
        self._fields = {
            name: _object(schema)
            for name, schema in _object(self._schema.get("properties")).items()
        }
        self._payloads: list[Any] = []
        self.is_denied = False

    @property
    def is_approval(self) -> bool:
        """Whether a yes or a no is all that it needs."""
        if self._fields:
            required = self._schema.get("required") or []
            return "approved" in self._fields and required in ([], ["approved"])
        if self._schema.get("type", "object") != "object" or "enum" in self._schema:
            return self._schema.get("type") == "boolean"
        return self.call_id is not None or self.reason in _APPROVAL_REASONS

    @property
    def is_expired(self) -> bool:
        try:
            moment = datetime.fromisoformat(self._expires_at.replace("Z", "+00:00"))
        except ValueError:
            return False  # the server will know
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc) <= datetime.now(timezone.utc)

    @property
    def is_answered(self) -> bool:
        return bool(self._payloads) and not self.is_expired

    @property
    def is_refused(self) -> bool:
        """Whether it got a no, or no answer."""
        return self.is_denied or not self.is_answered

    @property
    def entry(self) -> Json:
        if not self.is_answered:
            return {"interruptId": self.id, "status": "cancelled"}
        return {"interruptId": self.id, "status": "resolved", "payload": self._payloads[0]}

    def cancel(self) -> None:
        self._payloads = []

    def decide(self, allowed: bool) -> None:
        self.is_denied = not allowed
        self._payloads = [
            allowed if self._schema.get("type") == "boolean" else {"approved": allowed}
        ]

    def questions(self) -> list[Question]:
        """One for each field of the answer."""
        if not self._fields:
            return [_question(self.text, None, self._schema)]
        return [
            _question(f"{self.text}\n{schema.get('description') or name}", name, schema)
            for name, schema in self._fields.items()
        ]

    def answer(self, answers: list[Any]) -> None:
        if not self._fields:
            self._payloads = [_typed(given, self._schema) for given in answers if given is not None]
            return
        payload = {
            name: _typed(given, schema)
            for (name, schema), given in zip(self._fields.items(), answers, strict=True)
            if given is not None
        }
        required = map(str, _list(self._schema.get("required")))
        if payload and all(name in payload for name in required):
            self._payloads = [payload]


def _question(text: str, header: str | None, schema: Json) -> Question:
    is_list = schema.get("type") == "array"
    choices = _list((_object(schema.get("items")) if is_list else schema).get("enum"))
    if schema.get("type") == "boolean":
        choices = ["yes", "no"]
    return Question(text, header, tuple(map(str, choices)), is_list)


def _typed(answer: Any, schema: Json) -> Any:
    """An answer in text as the type that the schema wants. The server judges what is left."""
    kind = schema.get("type")
    if kind == "array":
        items = answer if isinstance(answer, (list, tuple)) else [answer]
        return [_typed(item, _object(schema.get("items"))) for item in items]
    if not isinstance(answer, str):
        return answer
    for choice in _list(schema.get("enum")):
        if str(choice) == answer:
            return choice
    if kind == "boolean" and answer.lower() in _WORDS:
        return _WORDS[answer.lower()]
    if kind in ("boolean", "integer", "number", "object"):
        try:
            return _json.loads(answer)
        except ValueError:
            pass
    return answer


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
