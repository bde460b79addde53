"""The shapes of AG-UI 1.0, and what older servers send in their place."""

from __future__ import annotations

from typing import Any

from ..._base.errors import ProtocolError
from ..._base.json import Json

_TYPES: dict[str, tuple[type, ...]] = {
    "": (str,),
    "int": (int,),
    "bool": (bool,),
    "list": (list,),
    "object": (dict,),
    "content": (str, list),
    "any": (str, int, float, bool, list, dict, type(None)),
}


def violation(what: str) -> ProtocolError:
    return ProtocolError(
        f"The server broke the AG-UI protocol: {what[:300]}. "
        "Check that url= is an AG-UI endpoint, and report this to the server's makers."
    )


class Shape:
    """An object's known keys. `a` is required text, and `b?:list` an optional list."""

    def __init__(self, name: str, keys: str) -> None:
        self._name = name
        self._keys = [
            (key.rstrip("?"), key.endswith("?"), _TYPES[kind])
            for key, _, kind in (word.partition(":") for word in keys.split())
        ]

    def check(self, value: Any) -> Json:
        """Raise for a value of another shape. Older servers' nulls count as absent, and go."""
        if type(value) is not dict:
            raise violation(f"{self._name} is not an object")
        for key, is_optional, types in self._keys:
            found = value.get(key)
            if found is None and is_optional:
                value.pop(key, None)
            elif type(found) not in types:
                raise violation(f"{self._name} has no valid {key}")
        return value


EVENTS = {
    kind: Shape(kind, f"{keys} subagentRunId? metadata?:object")
    for kind, keys in {
        "RUN_STARTED": "runId? protocolVersion? input?:object",
        "RUN_FINISHED": "outcome?:object usage?:list",
        "RUN_ERROR": "message code? usage?:list",
        "STEP_STARTED": "stepName",
        "STEP_FINISHED": "stepName",
        "TEXT_MESSAGE_START": "messageId role? name?",
        "TEXT_MESSAGE_CONTENT": "messageId delta",
        "TEXT_MESSAGE_END": "messageId",
        "TEXT_MESSAGE_CHUNK": "messageId? role? name? delta?",
        "TOOL_CALL_START": "toolCallId toolCallName parentMessageId?",
        "TOOL_CALL_ARGS": "toolCallId delta",
        "TOOL_CALL_END": "toolCallId",
        "TOOL_CALL_CHUNK": "toolCallId? toolCallName? parentMessageId? delta?",
        "TOOL_CALL_RESULT": "messageId toolCallId content:content",
        "REASONING_START": "messageId",
        "REASONING_END": "messageId",
        "REASONING_MESSAGE_START": "messageId",
        "REASONING_MESSAGE_CONTENT": "messageId delta",
        "REASONING_MESSAGE_END": "messageId",
        "REASONING_MESSAGE_CHUNK": "messageId? delta?",
        "REASONING_ENCRYPTED_VALUE": "subtype entityId encryptedValue",
        "STATE_SNAPSHOT": "snapshot:any",
        "STATE_DELTA": "delta:list",
        "MESSAGES_SNAPSHOT": "messages:list",
        "ACTIVITY_SNAPSHOT": "messageId activityType content:object replace?:bool",
        "ACTIVITY_DELTA": "messageId activityType patch:list",
        "SUBAGENT_STARTED": "subagentRunId name parentSubagentRunId? parentToolCallId?",
        "SUBAGENT_FINISHED": "subagentRunId",
        "SUBAGENT_ERROR": "subagentRunId message",
        "RAW": "",
        "CUSTOM": "name",
    }.items()
}
OUTCOME = Shape("an outcome", "type pendingToolCallIds?:list interrupts?:list")
INTERRUPT = Shape(
    "an interrupt",
    "id reason? message? toolCallId? responseSchema?:object expiresAt? subagentRunId?",
)
USAGE = Shape("usage", "inputTokens?:int outputTokens?:int cachedInputTokens?:int")
RUN_INPUT = Shape("a run's input", "messages?:list")
OPERATION = Shape("a patch operation", "op")
_MESSAGE = Shape(
    "a message",
    "id role content?:any name? toolCalls?:list toolCallId? error? "
    "metadata?:object subagentRunId? encryptedValue?",
)
_CALL = Shape("a tool call", "id function:object metadata?:object encryptedValue?")
_FUNCTION = Shape("a tool call's function", "name arguments")
_PART = Shape("a content part", "type text? mimeType?")


def checked_message(value: Any) -> Json:
    message = _MESSAGE.check(value)
    for call in message.get("toolCalls", ()):
        _FUNCTION.check(_CALL.check(call)["function"])
    if message["role"] != "activity" and "content" in message:
        message["content"] = checked_content(message["content"])
    return message


def checked_content(content: Any) -> str | list[Json]:
    if isinstance(content, list):
        return [_modern_part(_PART.check(part)) for part in content]
    if not isinstance(content, str):
        raise violation("a message has no valid content")
    return content


def media_part(mime_type: str, source_type: str, value: Any) -> Json:
    kind = mime_type.partition("/")[0]
    return {
        "type": kind if kind in ("image", "audio", "video") else "document",
        "source": {"type": source_type, "value": value, "mimeType": mime_type},
    }


def _modern_part(part: Json) -> Json:
    source_type = "data" if part.get("data") else "url"
    if part["type"] == "binary" and part.get(source_type) and "mimeType" in part:
        return media_part(part["mimeType"], source_type, part[source_type])
    return part


def blocks(content: str | list[Json]) -> tuple[str | Json, ...]:
    """Content as text, with the other parts as they came."""
    if isinstance(content, str):
        return (content,)
    return tuple(part.get("text", "") if part["type"] == "text" else part for part in content)


def text_of(message: Json) -> str:
    return "\n".join(part for part in blocks(message.get("content", "")) if isinstance(part, str))
