"""Turns the library's values into JSON-ready data, and replies back again."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from attrs import fields

from .._base import errors as _errors
from .._base.errors import IFlowError
from .._base.json import Json
from .._base.secrets import redact
from .._schemas.plain import plain, simpler
from .enums import StopReason, ToolCallStatus, ToolKind
from .messages import AssistantMessage, Message, PermissionRequest, ToolResultMessage
from .reply import Reply
from .values import AgentInfo, Diff, HistoryEntry, PlanEntry, Question, SessionInfo, Usage

if TYPE_CHECKING:
    from cattrs import Converter

_RECORDS = (Message, AgentInfo, Diff, HistoryEntry, PlanEntry, Question, SessionInfo, Usage)
_REPLY_FACTS = tuple(Reply.__annotations__)
_STRUCTURED_FACTS: dict[str, Any] = {
    "usage": Usage | None,
    "tool_calls": tuple[ToolResultMessage, ...],
    "denied": tuple[PermissionRequest, ...],
    "plan": tuple[PlanEntry, ...],
}
_ERROR_DETAILS = tuple(name for name in vars(IFlowError()) if name != "reply")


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
            data[attribute.name] = _data(getattr(record, attribute.name))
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
    return {"type": "other", "block": _data(part)}  # wrapped, since its own type could be anything


def _reply_data(reply: Reply) -> Json:
    facts = {name: _data(getattr(reply, name)) for name in _REPLY_FACTS if name != "error"}
    error = None if reply.error is None else _error_data(reply.error, owner=reply)
    outcome = {"ok": reply.ok, "status": reply.status, "subtype": reply.subtype, "error": error}
    return {"text": reply.text, **outcome, **facts}


def _error_data(error: BaseException, owner: Reply | None = None) -> Json:
    if not isinstance(error, IFlowError):
        unknown = dict.fromkeys((*_ERROR_DETAILS, "reply"))
        return {"name": type(error).__name__, "message": redact(str(error)), **unknown}
    name = next(cls.__name__ for cls in type(error).__mro__ if cls.__name__ in _errors.BY_NAME)
    details = {detail: _data(getattr(error, detail)) for detail in _ERROR_DETAILS}
    if owner is None or error.reply is not owner:  # with no such key, it is the enclosing reply
        details["reply"] = _data(error.reply)
    return {"name": name, "message": str(error), **details}


def _data(value: Any) -> Any:
    return plain(value, _part_simplified)


def _part_simplified(value: Any) -> Any:
    if isinstance(value, (Reply, BaseException, *_RECORDS)):
        return to_dict(value)
    try:
        return simpler(value)
    except TypeError:  # one odd detail must not cost the whole record
        return str(value)


def reply_from_dict(data: Mapping[str, Any]) -> Reply:
    """The reply that `to_dict` was given, except that its `value` stays plain data."""
    from cattrs import BaseValidationError

    try:
        facts = {name: data[name] for name in _REPLY_FACTS}
        for name, hint in _STRUCTURED_FACTS.items():
            facts[name] = _converter().structure(facts[name], hint)
        facts["stop_reason"] = StopReason.of(data["stop_reason"])
        reply = Reply(data["text"], **facts)
        reply.error = data["error"] and _error(data["error"], reply)
    except (KeyError, TypeError, BaseValidationError) as error:
        raise ValueError(f"This is not what to_dict() makes of a Reply: {error!r}") from error
    return reply


@functools.cache
def _converter() -> Converter:
    from cattrs import Converter
    from cattrs.gen import make_dict_structure_fn, override

    def part(data: Json) -> Any:
        if data["type"] == "diff":
            return converter.structure(data, Diff)
        return data["text" if data["type"] == "text" else "block"]

    converter = Converter()
    converter.register_structure_hook(str, lambda text, _: text)  # it would turn None into "None"
    rules: dict[str, Any] = {
        "kind": override(struct_hook=lambda kind, _: ToolKind.of(kind)),
        "status": override(struct_hook=lambda status, _: ToolCallStatus.of(status)),
        "content": override(struct_hook=lambda parts, _: tuple(map(part, parts))),
        "_decide": override(omit=True),
        "_is_open": override(omit=True),
    }
    for cls in (ToolResultMessage, PermissionRequest):
        converter.register_structure_hook(cls, make_dict_structure_fn(cls, converter, **rules))
    return converter


def _error(data: Json, owner: Reply) -> IFlowError:
    error = _errors.BY_NAME.get(data["name"], IFlowError)()
    # Not through the constructor, which would mask this process's secrets in the stored text.
    error.args = (data["message"],)
    vars(error).update({detail: data[detail] for detail in _ERROR_DETAILS})
    error.reply = (data["reply"] and reply_from_dict(data["reply"])) if "reply" in data else owner
    return error
