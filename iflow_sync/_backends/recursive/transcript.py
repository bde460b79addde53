"""Recursive's transcript as messages and history, with no I/O."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from ..._base.json import Json
from ..._data.enums import StopReason, ToolCallStatus, ToolKind
from ..._data.messages import AssistantMessage, ToolCallMessage
from ..._data.prompt import Prompt
from ..._data.values import PlanEntry, Usage
from ..._turns.record import Record

PLAN_TOOL = "exit_plan_mode"
_KINDS = {
    "Read": ToolKind.READ,
    "Glob": ToolKind.SEARCH,
    "Grep": ToolKind.SEARCH,
    "Edit": ToolKind.EDIT,
    "Write": ToolKind.EDIT,
    "Bash": ToolKind.EXECUTE,
    "run_background": ToolKind.EXECUTE,
    "WebFetch": ToolKind.FETCH,
    "WebSearch": ToolKind.FETCH,
    "TodoWrite": ToolKind.THINK,
    "enter_plan_mode": ToolKind.SWITCH_MODE,
    PLAN_TOOL: ToolKind.SWITCH_MODE,
}
_STOP_REASONS = {
    "no_more_tool_calls": StopReason.END_TURN,
    "cancelled": StopReason.CANCELLED,
    "budget_exceeded": StopReason.MAX_TURN_REQUESTS,
    "transcript_limit": StopReason.MAX_TURN_REQUESTS,
    "provider_stop:length": StopReason.MAX_TOKENS,
    "provider_stop:max_tokens": StopReason.MAX_TOKENS,
}
_FAILURE_MARKS = ("ERROR: ", "ERROR_DENIAL_LIMIT:")


class Snapshot:
    """A session's detail. While a turn runs, the server leaves out its messages and to-dos."""

    def __init__(self, detail: Json) -> None:
        self.messages: list[Json] = [m for m in detail["messages"] if m["role"] != "system"]
        self.plan = tuple(PlanEntry(t["content"], t["status"]) for t in detail.get("todos") or ())
        self.tokens = detail.get("prompt_tokens"), detail.get("completion_tokens")

    @property
    def is_unanswered(self) -> bool:
        """Whether it ends with a prompt, as it does after a failed turn."""
        return bool(self.messages) and self.messages[-1]["role"] == "user"

    def start_of(self, text: str) -> int | None:
        """Where the latest prompt with this text stands, unless compaction took it."""
        for index in reversed(range(len(self.messages))):
            message = self.messages[index]
            if message["role"] == "user" and message["content"].strip() == text.strip():
                return index
        return None

    def after(self, start: int) -> list[Json]:
        """The answer to that prompt. Another caller's turn may follow it."""
        return list(itertools.takewhile(lambda m: m["role"] != "user", self.messages[start + 1 :]))

    def records(self, end: int | None = None) -> list[Record]:
        exchanges: list[tuple[Prompt | None, list[Json]]] = [(None, [])]
        for message in self.messages[:end]:
            if message["role"] == "user":
                exchanges.append((Prompt(message["content"]), []))
            else:
                exchanges[-1][1].append(message)
        records = [Record(prompt) for prompt, _ in exchanges]
        for record, (_, messages) in zip(records, exchanges, strict=True):
            play(messages, record, {})
        return records


def usage_between(before: tuple[Any, Any], after: tuple[Any, Any]) -> Usage | None:
    if None in (*before, *after) or before == after:
        return None
    return Usage(after[0] - before[0], after[1] - before[1])


def from_event(event: Json) -> Json:
    """A `message` event in the transcript's form."""
    blocks = event["content"]
    if isinstance(blocks, str):
        blocks = [{"type": "text", "text": blocks}]
    calls = [{**b, "arguments": b.get("input")} for b in blocks if b["type"] == "tool_use"]
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    return {"role": event["role"], "content": text, "tool_calls": calls}


def tool_call(call_id: str, name: str, arguments: Any = None) -> ToolCallMessage:
    kind, given = _KINDS.get(name, ToolKind.OTHER), arguments if isinstance(arguments, dict) else {}
    return ToolCallMessage(call_id, name, name, kind, ToolCallStatus.IN_PROGRESS, given)


def play(messages: Iterable[Json], record: Record, statuses: Mapping[str, str]) -> None:
    """Put a turn's messages into `record`. `statuses` ends the calls that have no output."""
    running: dict[str, ToolCallMessage] = {}

    def end_the_rest() -> None:
        for call_id in [call_id for call_id in running if call_id in statuses]:
            record.emit(running.pop(call_id).finished(statuses[call_id]))

    for message in messages:
        text = message.get("content") or ""
        if not isinstance(text, str):
            raise TypeError("a message's content is not text")
        if message["role"] == "tool" and (call := running.pop(message["tool_call_id"], None)):
            failed = text.startswith(_FAILURE_MARKS)
            status = ToolCallStatus.FAILED if failed else ToolCallStatus.COMPLETED
            record.emit(call.finished(status, (text,) if text else ()))
        elif message["role"] == "assistant":
            end_the_rest()
            if thought := message.get("reasoning_content"):
                record.emit(AssistantMessage(thought=thought))
            if text:
                record.part()
                record.say(text, len(text))
            for made in message.get("tool_calls") or ():
                call_id = made["id"]
                if call_id in record.calls:  # some providers number the calls of each step anew
                    call_id = f"{call_id}-{len(record.calls) + 1}"
                running[made["id"]] = tool_call(call_id, made["name"], made.get("arguments"))
                record.emit(running[made["id"]])
    end_the_rest()


def stop_reason(finish_reason: str) -> str:
    kind = finish_reason.partition(":")[0]
    return _STOP_REASONS.get(finish_reason) or _STOP_REASONS.get(kind, StopReason.ERROR)
