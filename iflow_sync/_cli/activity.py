"""Shows a turn as it happens."""

from __future__ import annotations

from .._enums import ToolCallStatus
from .._messages import AssistantMessage, Message, PlanMessage, ToolCallMessage, ToolResultMessage
from .._values import PlanEntry, Usage
from .screen import Screen, one_line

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
            subject = str(message.input.get("command") or message.label)
            name = message.tool_name
            self._line(message, f"* {name}" if subject in ("", name) else f"* {name}: {subject}")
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


def answer_text(message: Message) -> str:
    """What a message adds to the answer."""
    return message.text if isinstance(message, AssistantMessage) and not message.agent_info else ""


def describe_usage(usage: Usage) -> str:
    figures = {
        "{:,} tokens in": usage.input_tokens,
        "{:,} out": usage.output_tokens,
        "${:.4f}": usage.estimated_cost,
    }
    return ", ".join(form.format(value) for form, value in figures.items() if value is not None)
