"""Turns the library's values into JSON-ready data, and replies back again."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from enum import Enum
from typing import TYPE_CHECKING, Any

from attrs import fields

from . import _errors
from ._enums import StopReason, ToolCallStatus, ToolKind
from ._errors import IFlowError
from ._json import Json
from ._messages import AssistantMessage, Message, PermissionRequest, ToolResultMessage
from ._reply import Reply
from ._secrets import redact
from ._values import AgentInfo, Diff, HistoryEntry, PlanEntry, Question, SessionInfo, Usage

if TYPE_CHECKING:
    from cattrs import Converter

_RECORDS = (Message, AgentInfo, Diff, HistoryEntry, PlanEntry, Question, SessionInfo, Usage)
_SCALARS = frozenset((str, int, float, bool, type(None)))
_REPLY_FACTS = tuple(Reply.__annotations__)
_ERROR_DETAILS = tuple(name for name in vars(IFlowError()) if name != "reply")
_ERRORS = {
    name: cls
    for name, cls in vars(_errors).items()
    if isinstance(cls, type) and issubclass(cls, IFlowError)
}


def to_dict(value: object) -> Json:
    """A message, `Reply`, `Usage`, `HistoryEntry` or error as data that `json.dumps` takes."""
    if type(value) is AssistantMessage and value.agent_info is None:  # once per streamed chunk
        text, thought = value.text, value.thought
        return {"type": "assistant", "agent_info": None, "text": text, "thought": thought}
    if isinstance(value, Reply):
        return _reply_data(value)
    if isinstance(value, BaseException):
        return _error_data(value)
    if isinstance(value, _RECORDS):
        return _record_data(value)
    raise TypeError(
        "to_dict() takes a message, Reply, Usage, HistoryEntry or error, "
        f"not {type(value).__name__}."
    )


def _record_data(record: Any) -> Json:
    data = {"type": record.type.value} if isinstance(record, Message) else {}
    for attribute in fields(type(record)):
        if not attribute.name.startswith("_"):
            data[attribute.name] = _plain(getattr(record, attribute.name))
    if isinstance(record, ToolResultMessage):
        return {**data, "content": list(map(_part_data, record.content))}
    if isinstance(record, PermissionRequest):
        return {**data, "diff": record.diff}
    return data


def _part_data(part: str | Diff | Json) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if isinstance(part, Diff):
        return {"type": "diff", **_record_data(part)}
    return {"type": "other", "block": _plain(part)}  # wrapped, since its own type could be anything


def _reply_data(reply: Reply) -> Json:
    facts = {name: _plain(getattr(reply, name)) for name in _REPLY_FACTS if name != "error"}
    error = None if reply.error is None else _error_data(reply.error, owner=reply)
    outcome = {"ok": reply.ok, "status": reply.status, "subtype": reply.subtype, "error": error}
    return {"text": reply.text, **outcome, **facts}


def _error_data(error: BaseException, owner: Reply | None = None) -> Json:
    if not isinstance(error, IFlowError):
        unknown = dict.fromkeys((*_ERROR_DETAILS, "reply"))
        return {"name": type(error).__name__, "message": redact(str(error)), **unknown}
    name = next(cls.__name__ for cls in type(error).__mro__ if cls.__name__ in _ERRORS)
    details = {detail: _plain(getattr(error, detail)) for detail in _ERROR_DETAILS}
    if owner is None or error.reply is not owner:  # with no such key, it is the enclosing reply
        details["reply"] = _plain(error.reply)
    return {"name": name, "message": str(error), **details}


def _plain(value: Any) -> Any:
    if type(value) in _SCALARS:
        return value
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, Mapping):
        return {str(_plain(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return list(map(_plain, value))
    if isinstance(value, (Reply, BaseException, *_RECORDS)):
        return to_dict(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    data = _converter().unstructure(value)
    return str(value) if data is value else _plain(data)  # such as a Decimal or a UUID


@functools.cache
def _converter() -> Converter:
    from cattrs.preconf.json import make_converter

    return make_converter()


def reply_from_dict(data: Mapping[str, Any]) -> Reply:
    """The reply that `to_dict` was given, except that its `value` stays plain data."""
    try:
        facts = {name: data[name] for name in _REPLY_FACTS}
        facts.update(
            stop_reason=StopReason.of(data["stop_reason"]),
            usage=data["usage"] and Usage(**data["usage"]),
            tool_calls=tuple(map(_tool_result, data["tool_calls"])),
            denied=tuple(map(_request, data["denied"])),
            plan=tuple(PlanEntry(**entry) for entry in data["plan"]),
        )
        reply = Reply(data["text"], **facts)
        reply.error = data["error"] and _error(data["error"], reply)
    except (KeyError, TypeError) as error:
        raise ValueError(f"This is not what to_dict() makes of a Reply: {error!r}") from error
    return reply


def _call_fields(data: Json) -> Json:
    return {
        **{name: data[name] for name in ("id", "tool_name", "input")},
        "kind": ToolKind.of(data["kind"]),
        "agent_info": data["agent_info"] and AgentInfo(**data["agent_info"]),
    }


def _tool_result(data: Json) -> ToolResultMessage:
    status, content = ToolCallStatus.of(data["status"]), tuple(map(_part, data["content"]))
    return ToolResultMessage(
        **_call_fields(data), label=data["label"], status=status, content=content
    )


def _request(data: Json) -> PermissionRequest:
    paths, diffs = tuple(data["paths"]), tuple(map(_diff, data["diffs"]))
    return PermissionRequest(**_call_fields(data), title=data["title"], paths=paths, diffs=diffs)


def _part(data: Json) -> Any:
    if data["type"] == "diff":
        return _diff(data)
    return data["text" if data["type"] == "text" else "block"]


def _diff(data: Json) -> Diff:
    return Diff(data["path"], data["old_text"], data["new_text"])


def _error(data: Json, owner: Reply) -> IFlowError:
    error = _ERRORS.get(data["name"], IFlowError)()
    # Not through the constructor, which would mask this process's secrets in the stored text.
    error.args = (data["message"],)
    vars(error).update({detail: data[detail] for detail in _ERROR_DETAILS})
    error.reply = (data["reply"] and reply_from_dict(data["reply"])) if "reply" in data else owner
    return error
