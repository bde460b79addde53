"""Reports each of a turn's tool calls once, and its result once."""

from __future__ import annotations

from ..._data.enums import ToolCallStatus
from ..._data.messages import ToolCallMessage, ToolContent
from ..._data.values import AgentInfo
from ..._turns.record import Record
from . import extras
from .history import Call


class ToolReports:
    def __init__(self, record: Record) -> None:
        self._record = record
        self.open: dict[str, tuple[Call, ToolCallMessage]] = {}
        """The calls that have no result yet, by the server's id."""
        self._denied: set[str] = set()

    def begin(self, call: Call, agent_info: AgentInfo | None) -> ToolCallMessage:
        calls = self._record.calls
        if call.id in self.open and self.open[call.id][1].tool_name == call.name:
            _, message = self.open[call.id]
            if message.input == (call.parsed_arguments() or {}):  # streamed again, on resuming
                self.open[call.id] = call, message
                return message
        # Some models use an id again, and each call must keep its own place in the reply.
        call_id = f"{call.id}#{len(calls)}" if call.id in calls else call.id
        message = ToolCallMessage(
            call_id,
            call.name,
            call.name,
            kind=extras.kind(call.wire),
            status=ToolCallStatus.IN_PROGRESS,
            input=call.parsed_arguments() or {},
            agent_info=agent_info,
        )
        self.open[call.id] = call, message
        self._record.emit(message, len(call.arguments))
        return message

    def decide(self, call_id: str, allowed: bool) -> None:
        """Note whether the result to come is a refusal, which the event has no way to say."""
        if call_id in self.open:
            note = self._denied.discard if allowed else self._denied.add
            note(self.open[call_id][1].id)

    def end(self, call_id: str, status: str, content: ToolContent, size: int = 0) -> None:
        if call_id in self.open:
            _, message = self.open.pop(call_id)
            if message.id in self._denied:
                status = ToolCallStatus.FAILED
            if self._record.calls[message.id] is message:  # or the turn has ended it
                self._record.emit(message.finished(status, content), size)
