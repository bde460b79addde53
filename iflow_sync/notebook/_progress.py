"""A turn so far. Drawing it costs no more as the turn grows."""

from __future__ import annotations

from itertools import islice

from .._data.messages import AssistantMessage, Message, PlanMessage
from .._data.values import PlanEntry
from .._dialogue.describe import answer_text
from . import _html
from ._activity import Call, checklist, latest_calls
from ._excerpt import Excerpt
from ._views import View

_LATEST_CALLS = 6
_LONGEST_THOUGHT = 160


class Progress:
    def __init__(self) -> None:
        self._answer = Excerpt()
        self._plan: tuple[PlanEntry, ...] = ()
        self._calls: dict[str, Call] = {}
        self._thought = ""

    def add(self, messages: list[Message]) -> None:
        self._answer.add("".join(map(answer_text, messages)))
        for message in messages:
            if isinstance(message, AssistantMessage) and message.thought:
                self._thought = (self._thought + message.thought)[-_LONGEST_THOUGHT:]
                continue
            self._thought = ""
            if isinstance(message, Call):
                self._calls[message.id] = message
            elif isinstance(message, PlanMessage) and not message.agent_info:
                self._plan = message.entries

    def view(self) -> View:
        calls = list(islice(reversed(self._calls.values()), _LATEST_CALLS))[::-1]
        status = f"Thinking… {_html.label(self._thought)}" if self._thought else "Working…"
        parts = (
            checklist(self._plan),
            latest_calls(calls, len(self._calls)),
            self._answer.html(),
            f'<div class="iflow-note">{status}</div>',
        )
        return View("Working…", _html.frame(parts, "working"))
