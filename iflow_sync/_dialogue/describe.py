"""An agent's words and deeds as text for a person, at a terminal or in a notebook."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from .._data.messages import AssistantMessage, Message, ToolCallMessage, ToolResultMessage
from .._data.values import Usage

CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def visible(line: str) -> str:
    """Spell out whatever could move the cursor, or hide or reorder text."""
    line = line.expandtabs(4)
    if line.isprintable():
        return line
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


def one_line(text: str) -> str:
    return visible(" ".join(text.split()))


def without_controls(prose: str) -> str:
    """Spell out control characters only: prose needs its joiners and direction marks."""
    return CONTROLS.sub(lambda match: visible(match[0]), prose)


def answer_text(message: Message) -> str:
    """What a message adds to the answer."""
    return message.text if isinstance(message, AssistantMessage) and not message.agent_info else ""


def call_subject(call: ToolCallMessage | ToolResultMessage) -> str:
    """What a call is about, if that says more than its tool's name."""
    subject = str(call.input.get("command") or call.label)
    return "" if subject == call.tool_name else subject


def input_lines(arguments: Mapping[str, Any]) -> Iterator[str]:
    for name, value in arguments.items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        yield from f"{name}: {text}".split("\n")


def describe_usage(usage: Usage) -> str:
    figures = {
        "{:,} tokens in": usage.input_tokens,
        "{:,} out": usage.output_tokens,
        "${:.4f}": usage.estimated_cost,
    }
    return ", ".join(form.format(value) for form, value in figures.items() if value is not None)
