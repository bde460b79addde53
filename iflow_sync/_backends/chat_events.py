"""The chat API's events and bodies, to and from messages, with no I/O.

A server sends `frame(*encode(message))` for each message, and then `frame(*done(reply))` unless
the turn failed. A client gives what it receives to a `Decoder`.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from attrs import asdict, evolve, fields_dict

from .._base import errors as _errors
from .._base import json as _json
from .._base.errors import IFlowError
from .._base.failures import classify
from .._base.json import Json, without_none
from .._data.enums import StopReason, ToolCallStatus, ToolKind
from .._data.messages import (
    AssistantMessage,
    ErrorMessage,
    Message,
    PermissionRequest,
    PlanMessage,
    StateMessage,
    ToolCallMessage,
    ToolContent,
    ToolResultMessage,
    UnknownMessage,
    UserMessage,
)
from .._data.prompt import Prompt
from .._data.reply import Reply
from .._data.values import AgentInfo, Diff, HistoryEntry, PlanEntry, Usage
from .._turns.record import Record

_T = TypeVar("_T")
Event = tuple[str, Json]

TOKEN_VARIABLE = "IFLOW_SYNC_TOKEN"
HEARTBEAT = b": heartbeat\n\n"

# From messages.


def frame(name: str, data: Json) -> bytes:
    """An event as it goes on the wire."""
    return b"event: %b\ndata: %b\n\n" % (name.encode(), _json.dumps(data))


def text_frame(text: str) -> bytes:
    """The frame of a piece of the main agent's answer, the short way."""
    return b'event: text\ndata: {"content":%b}\n\n' % _json.dumps(text)


def encode(message: Message) -> Event | None:
    """A message's event. Usage and the finish have none, since `done` tells both."""
    event = _encode(message)
    if event and message.agent_info:
        event[1]["agent"] = plain(message.agent_info)
    return event


def _encode(message: Message) -> Event | None:
    match message:
        case AssistantMessage(thought=""):
            return "text", {"content": message.text}
        case AssistantMessage():
            return "thinking", {"content": message.thought}
        case ToolCallMessage():
            return "tool_use", _call(message) | {"input": message.input}
        case ToolResultMessage():
            return "tool_result", _result(message)
        case PermissionRequest():
            return "permission_request", {"id": new_request_id(), **request_data(message)}
        case PlanMessage():
            return "plan", {"entries": list(map(plain, message.entries))}
        case UserMessage():
            return "user", {"content": message.text}
        case StateMessage():
            return "state", {"state": message.state}
        case UnknownMessage():
            return "unknown", {"raw": message.raw}
        case ErrorMessage():
            return "error", error_body(message.error)
    return None


def done(reply: Reply) -> Event:
    """The last event of a turn that did not fail."""
    return "done", _known(
        usage=reply.usage and plain(reply.usage),
        stop_reason=reply.stop_reason,
        finish_reason=reply.finish_reason,
        num_turns=reply.num_turns,
        denied=list(map(request_data, reply.denied)) or None,
    )


def answer_body(reply: Reply) -> Json:
    """The one JSON answer to a request with `"stream": false`."""
    calls = list(map(_result, reply.tool_calls))
    return {"content": reply.text, "tool_calls": calls, **done(reply)[1]}


def error_body(error: IFlowError) -> Json:
    """The data of an `error` event, and the body of a refusal."""
    reply = error.reply
    usage = reply.usage if reply is not None else None
    is_finished = isinstance(error, _errors.IncompleteReplyError)
    ending = done(reply)[1] if reply is not None and is_finished else {}
    return ending | _known(
        message=str(error),
        error=type(error).__name__,
        code=error.code,
        retry_after=error.retry_after,
        usage=usage and plain(usage),
    )


def history_body(entries: Iterable[HistoryEntry]) -> Json:
    return {"messages": [{"role": entry.role, "content": list(entry.content)} for entry in entries]}


def _known(**values: Any) -> Json:
    return without_none(values)


def plain(value: Any) -> Json:
    return _known(**asdict(value))


def _call(call: ToolCallMessage | ToolResultMessage) -> Json:
    return _known(
        id=call.id, name=call.tool_name, label=call.label, kind=call.kind, status=call.status
    )


def _result(result: ToolResultMessage) -> Json:
    is_plain = result.content in ((), (result.text,))
    blocks = None if is_plain else list(map(_block, result.content))
    return _call(result) | _known(content=result.text, input=result.input, blocks=blocks)


def _block(part: str | Diff | Json) -> Json:
    if isinstance(part, Diff):
        return {"type": "diff", **plain(part)}
    return {"type": "text", "text": part} if isinstance(part, str) else part


def new_request_id() -> str:
    """Models reuse call ids, so an answer that named one could allow a later call."""
    return os.urandom(16).hex()


def request_data(request: PermissionRequest) -> Json:
    return {
        "call_id": request.id,
        "name": request.tool_name,
        "kind": request.kind,
        "title": request.title,
        "input": request.input,
        "paths": list(request.paths),
        "diffs": list(map(plain, request.diffs)),
    }


# To messages. JSON of the wrong shape raises a builtin error, such as TypeError.


class Decoder:
    """Puts a turn's events into its record. `done` and `error` are the caller's to act on."""

    def __init__(self, record: Record, ask: Callable[[str, PermissionRequest], object]) -> None:
        self._record, self._ask = record, ask
        self._unnamed: list[str] = []  # the ids made here for open calls that came with none
        self.is_parted = False
        """Whether a tool call came since the last text, which `Record.say` must not bypass."""

    def take(self, name: str, data: Json, size: int = 0) -> None:
        agent = _value(AgentInfo, data["agent"]) if data.get("agent") else None
        if name == "text" and agent is None:
            self._say(_typed(str, data["content"]), size)
        elif name == "permission_request":
            self._ask(str(data["id"]), permission_request(data, agent))
        elif name in ("tool_use", "tool_result"):
            self._take_tool(name, data, agent, size)
        else:
            self._record.emit(evolve(_message(name, data), agent_info=agent), size)

    def finish(self) -> None:
        """A plain server need not send results, so a whole turn completes its calls."""
        for call_id in self._unnamed:
            if isinstance(call := self._record.calls[call_id], ToolCallMessage):
                self._record.emit(call.finished(ToolCallStatus.COMPLETED))

    def _say(self, text: str, size: int) -> None:
        if self.is_parted:  # the record adds the blank line itself, and keeps it out of `final`
            text = without_gap(self._record.last_passage, text)
        if text:
            self.is_parted = False
            self._record.say(text, size)

    def _take_tool(self, name: str, data: Json, agent: AgentInfo | None, size: int) -> None:
        calls = self._record.calls
        call_id = data.get("id") or data.get("tool_use_id")
        if call_id is None and name == "tool_result":
            fitting = (i for i in self._unnamed if data.get("name") in (None, calls[i].tool_name))
            if call_id := next(fitting, None):
                self._unnamed.remove(call_id)
        if call_id is None:
            call_id = f"call-{len(calls) + 1}"
            if name == "tool_use":
                self._unnamed.append(call_id)
        call = calls.get(call_id := str(call_id))
        if call is None:
            call = _tool_call(call_id, data, agent)
            self._record.emit(call, size)
            self.is_parted |= agent is None
        if name == "tool_result" and isinstance(call, ToolCallMessage):
            usual = ToolCallStatus.FAILED if data.get("is_error") else ToolCallStatus.COMPLETED
            call = evolve(call, input=_input(data) or call.input)
            status = ToolCallStatus.of(data.get("status") or usual)
            self._record.emit(call.finished(status, _content(data)), size)


def without_gap(before: str, text: str) -> str:
    """The first piece after a tool call, less the blank line that parts it from the text before."""
    if not (end := before[-2:]):
        return text
    rest = text.removeprefix("\n" * (2 - len(end) + len(end.rstrip("\n"))))
    return rest if rest[:1] not in ("", "\n") else text


def permission_request(data: Json, agent: AgentInfo | None = None) -> PermissionRequest:
    name, paths = _typed(str, data["name"]), tuple(map(str, data.get("paths") or ()))
    call_id = str(data.get("call_id") or data["id"])
    asked = call_id, name, _kind(data), str(data.get("title") or name), _input(data)
    diffs = tuple(map(_diff, data.get("diffs") or ()))
    return PermissionRequest(*asked, paths, diffs, agent_info=agent)


def other_denials(data: Json, own: list[PermissionRequest]) -> list[PermissionRequest]:
    """The requests that a turn's end lists as denied, less those that the client denied itself."""
    known = {request.id for request in own}
    denied = map(permission_request, data.get("denied") or ())
    return [request for request in denied if request.id not in known]


def usage(data: Json) -> Usage | None:
    """The usage in `done`, `error` or a whole answer."""
    told = data.get("usage") or {}
    counts = {name: told[name] for name in fields_dict(Usage) if told.get(name) is not None}
    if not all(isinstance(count, (int, float)) for count in counts.values()):
        raise TypeError("usage holds something that is no number")
    return Usage(**counts) if counts else None


def stop_reason(data: Json) -> str:
    return StopReason.of(_typed(str, data.get("stop_reason") or StopReason.END_TURN))


def named_error(data: Any) -> IFlowError | None:
    """The error in an event or a refusal's body, if that names its class."""
    kind = _errors.BY_NAME.get(str(data.get("error"))) if isinstance(data, dict) else None
    if kind is None:
        return None
    return kind(str(data.get("message") or kind.__doc__), **_error_details(data))


@contextmanager
def named_errors() -> Iterator[None]:
    """Raise a refusal as the class that its body names."""
    try:
        yield
    except IFlowError as refusal:
        if (named := named_error(refusal.data)) is None:
            raise
        named.code = refusal.code if named.code is None else named.code
        named.retry_after = refusal.retry_after if named.retry_after is None else named.retry_after
        raise named from None


def error(data: Any) -> IFlowError:
    """The error that an `error` event reports, however little it says."""
    if named := named_error(data):
        return named
    if not isinstance(data, dict):
        return classify(str(data))
    said = data.get("message") or data.get("content") or data.get("error") or "an error"
    return classify(said if isinstance(said, str) else "an error", **_error_details(data, said))


def _error_details(data: Json, said: Any = None) -> Json:
    code, wait = data.get("code"), data.get("retry_after")
    return {
        "code": code if isinstance(code, (int, str)) else None,
        "data": said if isinstance(said, dict) else data,
        "retry_after": wait if isinstance(wait, (int, float)) else None,
    }


def records(body: Any) -> list[Record]:
    """The exchanges in the answer to `GET /history`."""
    found: list[Record] = []
    decoder = None
    for message in body if isinstance(body, list) else body["messages"]:
        blocks = message["content"]
        if isinstance(blocks, str):
            blocks = [{"type": "text", "text": blocks}]
        texts = [block["text"] for block in blocks if block["type"] == "text"]
        is_prompt = message["role"] == "user" and bool(texts)
        if is_prompt or decoder is None:
            found.append(Record(Prompt("\n\n".join(texts)) if is_prompt else None))
            decoder = Decoder(found[-1], lambda *_: None)
        for block in blocks:
            if block["type"] == "text" and not is_prompt:
                decoder.take("text", {"content": block["text"]})
            elif block["type"] in ("tool_use", "tool_result"):
                decoder.take(block["type"], block)
    return found


def _message(name: str, data: Json) -> Message:
    match name:
        case "text":
            return AssistantMessage(_typed(str, data["content"]))
        case "thinking":
            return AssistantMessage(thought=_typed(str, data.get("content", "")))
        case "plan":
            return PlanMessage(tuple(_value(PlanEntry, entry) for entry in data["entries"]))
        case "user":
            return UserMessage(_typed(str, data["content"]))
        case "state":
            return StateMessage(data["state"])
        case "unknown":
            return UnknownMessage(data.get("raw"))
    return UnknownMessage({"event": name, "data": data})


def _tool_call(call_id: str, data: Json, agent: AgentInfo | None) -> ToolCallMessage:
    name = _typed(str, data.get("name") or "tool")
    status = ToolCallStatus.of(data.get("status") or ToolCallStatus.IN_PROGRESS)
    label = str(data.get("label") or name)
    return ToolCallMessage(
        call_id, name, label, _kind(data), status, _input(data), agent_info=agent
    )


def _kind(data: Json) -> str:
    return ToolKind.of(_typed(str, data.get("kind") or ToolKind.OTHER))


def _input(data: Json) -> Json:
    given = data.get("input")
    return given if isinstance(given, dict) else {} if given is None else {"input": given}


def _content(data: Json) -> ToolContent:
    content = data.get("blocks") or data.get("content") or []
    return tuple(map(_part, content if isinstance(content, list) else [content]))


def _part(part: Any) -> str | Diff | Json:
    if not isinstance(part, dict):
        return str(part)
    if part.get("type") == "diff":
        return _diff(part)
    return _typed(str, part["text"]) if part.get("type") == "text" else part


def _diff(diff: Json) -> Diff:
    return Diff(diff["path"], diff.get("old_text"), diff["new_text"])


def _value(kind: Callable[..., _T], data: Json) -> _T:
    return kind(**{name: data[name] for name in fields_dict(kind) if name in data})  # type: ignore[arg-type]


def _typed(kind: type[_T], value: Any) -> _T:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, not {type(value).__name__}")
    return value
