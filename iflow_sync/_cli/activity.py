"""Shows a turn as it happens."""

from __future__ import annotations

from .._data.enums import ToolCallStatus
from .._data.messages import Message, PlanMessage, ToolCallMessage, ToolResultMessage
from .._data.values import PlanEntry
from .._dialogue.describe import call_subject, one_line
from .screen import Screen

_LONGEST_LINE = 160
_MARKS = {"completed": "x", "in_progress": ">"}


class Activity:
    """One turn's tool calls and plan, as lines on stderr."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen
        self._calls: set[str] = set()
        self._steps: set[PlanEntry] = set()

    def show(self, message: Message) -> None:
        if isinstance(message, ToolCallMessage) and message.id not in self._calls:
            self._calls.add(message.id)
            name, subject = message.tool_name, call_subject(message)
            self._line(message, f"* {name}: {subject}" if subject else f"* {name}")
        elif isinstance(message, ToolResultMessage) and message.status == ToolCallStatus.FAILED:
            self._line(message, f"! {message.tool_name} failed. {message.text[:_LONGEST_LINE]}")
        elif isinstance(message, PlanMessage):
            for step in message.entries:
                if step not in self._steps:
                    self._line(message, f"[{_MARKS.get(step.status, ' ')}] {step.content}")
            self._steps = set(message.entries)

    def _line(self, message: Message, text: str) -> None:
        line = one_line(text[: _LONGEST_LINE + 1])
        if len(text) > _LONGEST_LINE:
            line += "..."
        self._screen.note("  " * bool(message.agent_info) + line)
