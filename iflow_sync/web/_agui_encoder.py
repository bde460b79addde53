"""A turn as AG-UI 1.0 events, with no I/O."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable
from typing import Any, ClassVar, NamedTuple

from .._backends.chat_events import new_request_id, plain, request_data, without_gap
from .._base import json as _json
from .._base.json import Json
from .._data.enums import StopReason, ToolCallStatus
from .._data.messages import (
    AssistantMessage,
    Message,
    PermissionRequest,
    PlanMessage,
    StateMessage,
    ToolCallMessage,
    ToolResultMessage,
    UnknownMessage,
)
from .._data.reply import Reply
from .._data.values import AgentInfo
from ._agui_input import RunInput
from ._agui_transcript import Transcript
from ._public_errors import public

_LARGEST_SNAPSHOT = 4 << 20  # it only repeats the stream, and clients refuse a huge event
_TEXT, _REASONING = "TEXT_MESSAGE", "REASONING_MESSAGE"
_APPROVAL = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}},
    "required": ["approved"],
}


class _Open(NamedTuple):
    """A message that is being streamed. `head` is its content event, up to the delta."""

    id: str
    head: bytes
    pieces: list[str]


class AGUIEncoder:
    """Encodes one turn. Each method returns the bytes to send, which may be none.

    A run is `start()`, any number of `encode()`, and `finish()`, `fail()` or `interrupt()`; once it
    has ended, these give nothing. After an interrupt, `resume()` prepares the turn's next run.
    """

    _announcement: ClassVar[Json] = {}

    def __init__(self, run_input: Json | None = None) -> None:
        self.requests: dict[str, PermissionRequest] = {}
        """The open permission requests, by interrupt id."""
        self._prefix = os.urandom(6).hex()  # agents reuse call ids, and a thread's must be unique
        self._numbers = itertools.count(1)
        self._functions: dict[str, Json] = {}
        self._passage: list[str] = []
        self._prepare(RunInput(run_input))

    def _prepare(self, given: RunInput) -> None:
        self._input = given
        self._transcript = Transcript(given.messages)
        self._state = given.state
        self._plan: list[Json] | None = None  # as this run last told it
        self._open: dict[tuple[str, str | None], _Open] = {}
        self._agents: dict[str, None] = {}
        self._has_started = self._has_ended = False
        self._frames: list[bytes] = []

    def start(self) -> bytes:
        """`RUN_STARTED`. The other methods send it first if this has not."""
        if self._has_started:
            return b""
        self._has_started = True
        return _frame("RUN_STARTED", **self._ids, protocolVersion="1.0", **self._announcement)

    def encode(self, messages: Iterable[Message]) -> bytes:
        """The events of some messages. Those that close a turn have none: see `finish()`."""
        if self._has_ended:
            return b""
        write, dumps, text = self._frames.append, _json.dumps, self._open.get((_TEXT, None))
        for message in messages:
            if (
                text
                and type(message) is AssistantMessage
                and not (message.thought or message.agent_info)
                and len(self._open) == 1
            ):  # once per streamed chunk, so it spells out what `_say` does
                text.pieces.append(message.text)
                write(b"%b%b}\n\n" % (text.head, dumps(message.text)))
            else:
                self._take(message)
                text = self._open.get((_TEXT, None))
        return self._flush()

    def finish(self, reply: Reply) -> bytes:
        """End the run with the turn's reply. One that is not whole is a `RUN_ERROR`."""
        if reply.error:
            return self._fail(reply.error, reply)
        outcome = "cancelled" if reply.stop_reason == StopReason.CANCELLED else "success"
        ending = _usage(reply) | _metadata(denied=self._denied(reply))
        return self._end("RUN_FINISHED", **self._ids, outcome={"type": outcome}, **ending)

    def fail(self, error: BaseException) -> bytes:
        """End the run with `RUN_ERROR`, which tells the kind of error but not its words."""
        return self._fail(error, public(error).reply)

    def interrupt(self) -> bytes:
        """End the run by asking about `requests`. The turn waits."""
        if not self.requests and not self._has_ended:
            raise ValueError("No permission request is open, so there is nothing to ask.")
        interrupts = [
            {
                "id": interrupt_id,
                "reason": "tool_call",
                "message": request.title or request.tool_name,
                "toolCallId": self._call_id(request.id),
                "responseSchema": _APPROVAL,
                "metadata": self._request_data(request),
            }
            for interrupt_id, request in self.requests.items()
        ]
        outcome = {"type": "interrupt", "interrupts": interrupts}
        return self._end("RUN_FINISHED", is_pause=True, **self._ids, outcome=outcome)

    def resume(self, run_input: Json) -> list[tuple[PermissionRequest, bool]]:
        """Prepare the next run, and return each open request with whether it was approved."""
        given = RunInput(run_input)
        if not self.requests or given.answers.keys() != self.requests.keys():
            raise ValueError("resume must answer each of the open interrupts, and no other.")
        self._prepare(given)
        return [(self.requests.pop(key), allowed) for key, allowed in given.answers.items()]

    @property
    def _ids(self) -> Json:
        return {"threadId": self._input.thread_id, "runId": self._input.run_id}

    def _new_id(self) -> str:
        return f"{self._prefix}.{next(self._numbers)}"

    def _call_id(self, agents_own: str) -> str:
        return f"{self._prefix}-{agents_own}"

    def _request_data(self, request: PermissionRequest) -> Json:
        return request_data(request) | {"call_id": self._call_id(request.id)}

    def _denied(self, reply: Reply) -> list[Json] | None:
        return list(map(self._request_data, reply.denied)) or None

    def _emit(self, kind: str, owner: str | None = None, **fields: Any) -> None:
        self._frames.append(_frame(kind, **fields, **_owned(owner)))

    def _flush(self) -> bytes:
        data = self.start() + b"".join(self._frames)
        self._frames.clear()
        return data

    def _take(self, message: Message) -> None:
        match message:
            case AssistantMessage():
                owner = self._owner(message.agent_info)
                if message.thought:
                    self._say(_REASONING, owner, message.thought)
                if message.text:
                    self._close(_REASONING, owner)
                    self._say(_TEXT, owner, message.text)
            case ToolCallMessage():
                self._call(message)
            case PermissionRequest():
                self._call(message)
                self.requests[new_request_id()] = message
            case ToolResultMessage():
                self._result(message)
            case PlanMessage(agent_info=None):
                self._show_plan(list(map(plain, message.entries)))
            case StateMessage():
                self._state, self._plan = message.state, None
                self._emit("STATE_SNAPSHOT", snapshot=message.state)
            case UnknownMessage() if message.raw is not None:
                self._emit("RAW", event=message.raw)

    def _owner(self, agent: AgentInfo | None) -> str | None:
        if agent is None:
            return None
        owner = f"{self._prefix}:{agent.agent_id}"
        if owner not in self._agents:
            self._agents[owner] = None
            self._emit("SUBAGENT_STARTED", owner, name=agent.name or agent.agent_id)
        return owner

    def _say(self, kind: str, owner: str | None, text: str) -> None:
        if (message := self._open.get((kind, owner))) is None:
            message = self._open[kind, owner] = self._begin(kind, owner)
            if kind == _TEXT and owner is None:
                text = without_gap("".join(self._passage[-2:]), text)
                self._passage = message.pieces
        message.pieces.append(text)
        self._frames.append(b"%b%b}\n\n" % (message.head, _json.dumps(text)))

    def _begin(self, kind: str, owner: str | None) -> _Open:
        message_id, role = self._new_id(), "assistant" if kind == _TEXT else "reasoning"
        if kind == _REASONING:
            self._emit("REASONING_START", owner, messageId=message_id)
        self._emit(f"{kind}_START", owner, messageId=message_id, role=role)
        empty = _frame(f"{kind}_CONTENT", messageId=message_id, **_owned(owner), delta="")
        pieces = self._transcript.begin({"id": message_id, "role": role, **_owned(owner)})
        return _Open(message_id, empty.removesuffix(b'""}\n\n'), pieces)

    def _close(self, kind: str, owner: str | None) -> None:
        if message := self._open.pop((kind, owner), None):
            self._emit(f"{kind}_END", owner, messageId=message.id)
            if kind == _REASONING:
                self._emit("REASONING_END", owner, messageId=message.id)

    def _call(self, call: ToolCallMessage | ToolResultMessage | PermissionRequest) -> str:
        """Announce a call unless that is done, and return its id in the thread."""
        call_id, arguments = self._call_id(call.id), _json.dumps(call.input).decode()
        if function := self._functions.get(call_id):
            if call.input:  # which some agents tell late, and the snapshot then has
                function["arguments"] = arguments
            return call_id
        owner, parent = self._owner(call.agent_info), self._new_id()
        self._close(_REASONING, owner)
        self._close(_TEXT, owner)
        name, ids = call.tool_name, {"toolCallId": call_id}
        start = {"toolCallName": name, "parentMessageId": parent, **_metadata(kind=call.kind)}
        self._emit("TOOL_CALL_START", owner, **ids, **start)
        self._emit("TOOL_CALL_ARGS", owner, **ids, delta=arguments)
        self._emit("TOOL_CALL_END", owner, **ids)
        function = self._functions[call_id] = {"name": name, "arguments": arguments}
        calls = [
            {"id": call_id, "type": "function", "function": function, **_metadata(kind=call.kind)}
        ]
        self._transcript.add(
            {"id": parent, "role": "assistant", "toolCalls": calls, **_owned(owner)}
        )
        return call_id

    def _result(self, result: ToolResultMessage) -> None:
        call_id, owner = self._call(result), self._owner(result.agent_info)
        self.requests = {
            key: asked for key, asked in self.requests.items() if asked.id != result.id
        }
        parts = (str(part) for part in result.content if not isinstance(part, dict))
        fields = {
            "role": "tool",
            "toolCallId": call_id,
            "content": "\n".join(parts),
            "metadata": {"status": result.status},
            **_owned(owner),
        }
        message_id = self._new_id()
        self._emit("TOOL_CALL_RESULT", None, messageId=message_id, **fields)
        if result.status != ToolCallStatus.COMPLETED:
            fields["error"] = result.text or f"The call's status is {result.status}."
        self._transcript.answer({"id": message_id, **fields})

    def _show_plan(self, plan: list[Json]) -> None:
        if self._plan is None:
            others = self._state if isinstance(self._state, dict) else {}
            self._emit("STATE_SNAPSHOT", snapshot={**others, "plan": plan})
        elif plan != self._plan:
            self._emit("STATE_DELTA", delta=_plan_patch(self._plan, plan))
        self._plan = plan

    def _fail(self, error: BaseException, reply: Reply | None) -> bytes:
        told = public(error)
        ending = _usage(reply) | _metadata(
            retry_after=told.retry_after,
            stop_reason=None if reply is None else reply.stop_reason,
            denied=None if reply is None else self._denied(reply),
        )
        return self._end("RUN_ERROR", message=str(told), code=type(told).__name__, **ending)

    def _end(self, kind: str, is_pause: bool = False, **fields: Any) -> bytes:
        if self._has_ended:
            return b""
        self._has_ended = True
        if not is_pause:
            self.requests.clear()
        for key in list(self._open):
            self._close(*key)
        for owner in self._agents:
            outcome = {"type": "suspended" if is_pause else "success"}
            self._emit("SUBAGENT_FINISHED", owner, outcome=outcome)
        if self._input.messages:  # without them, a snapshot would wipe the client's history
            snapshot = _frame("MESSAGES_SNAPSHOT", messages=self._transcript.snapshot())
            if len(snapshot) <= _LARGEST_SNAPSHOT:
                self._frames.append(snapshot)
        self._emit(kind, **fields)
        return self._flush()


def _frame(kind: str, **fields: Any) -> bytes:
    return b"data: %b\n\n" % _json.dumps({"type": kind, **fields})


def _owned(owner: str | None) -> Json:
    return {} if owner is None else {"subagentRunId": owner}


def _metadata(**values: Any) -> Json:
    known = _json.without_none(values)
    return {"metadata": known} if known else {}


def _usage(reply: Reply | None) -> Json:
    if reply is None or reply.usage is None:
        return {}
    counts = {
        "inputTokens": reply.usage.input_tokens,
        "outputTokens": reply.usage.output_tokens,
        "cachedInputTokens": reply.usage.cache_read_input_tokens,
    }
    known = _json.without_none(counts)
    return {"usage": [known]} if known else {}


def _plan_patch(old: list[Json], new: list[Json]) -> list[Json]:
    changes = [
        {"op": "replace" if at < len(old) else "add", "path": f"/plan/{at}", "value": entry}
        for at, entry in enumerate(new)
        if old[at : at + 1] != [entry]
    ]
    return changes + [{"op": "remove", "path": f"/plan/{len(new)}"}] * (len(old) - len(new))
