"""A turn's plan and tool calls, as HTML of a bounded size."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from .._base.differ import Differ
from .._data.enums import ToolCallStatus
from .._data.messages import ToolCallMessage, ToolResultMessage
from .._data.reply import Reply
from .._data.values import PlanEntry
from .._dialogue.describe import call_subject, input_lines
from . import _html
from ._diffs import coloured, diff_excerpt

Call = ToolCallMessage | ToolResultMessage

_MOST_STEPS = 50
_MOST_CALLS = 100
_MOST_UNGROUPED_CALLS = 6
_MOST_DIFF_LINES = 200
_LONGEST_FIELD = 2_000
_ROOM_FOR_DETAILS = 150_000
_STEP_MARKS = {"completed": "☑", "in_progress": "▸", "pending": "☐"}
_CALL_MARKS = {"completed": "✓", "in_progress": "▸", "failed": "✗", "denied": "⊘", "pending": "○"}


def checklist(plan: Sequence[PlanEntry]) -> str:
    rows = [
        f"<div>{_mark(_STEP_MARKS, step.status)}{_html.label(step.content)}</div>"
        for step in plan[:_MOST_STEPS]
    ]
    if len(plan) > _MOST_STEPS:
        rows.append(_html.note(f"{len(plan) - _MOST_STEPS:,} more steps are in reply.plan."))
    return _part(rows)


def latest_calls(calls: Sequence[Call], total: int) -> str:
    """Calls with nothing to unfold, since the next redraw would fold it again."""
    rows = [f"<div>{_headline(call, call.status)}</div>" for call in calls]
    if total > len(calls):
        rows.insert(0, _html.note(f"{total:,} tool calls so far"))
    return _part(rows)


def folded_calls(reply: Reply) -> str:
    calls, denied = reply.tool_calls, {request.id for request in reply.denied}
    outcomes = ["denied" if call.id in denied else call.status for call in calls]
    details = _Details()
    rows = [
        f"<details><summary>{_headline(call, outcome)}</summary>{details.of(call)}</details>"
        for call, outcome in zip(calls[:_MOST_CALLS], outcomes, strict=False)
    ]
    if len(calls) <= _MOST_UNGROUPED_CALLS:
        return _part(rows)
    if len(calls) > _MOST_CALLS:
        rows.append(_html.note(f"{len(calls) - _MOST_CALLS:,} more are in reply.tool_calls."))
    counts = Counter(outcomes)
    summary = f"{len(calls):,} tool calls" + "".join(
        f", {counts[outcome]:,} {outcome}" for outcome in ("failed", "denied") if counts[outcome]
    )
    inside = f'<div class="iflow-calls">{"".join(rows)}</div>'
    return _part([f"<details><summary>{summary}</summary>{inside}</details>"])


class _Details:
    """What unfolds from one reply's calls, for as long as there is room."""

    def __init__(self) -> None:
        self._room = _ROOM_FOR_DETAILS
        self._differ = Differ()

    def of(self, call: ToolResultMessage) -> str:
        shown = ""
        for block in self._blocks(call):
            self._room -= len(block)
            shown += block
            if self._room <= 0:
                return shown + _html.note("The whole call is in reply.tool_calls.")
        return shown or _html.note("No input or output.")

    def _blocks(self, call: ToolResultMessage) -> Iterator[str]:
        if self._room <= 0:
            yield ""
        for field in "\n".join(input_lines(call.input)), call.text:
            if field:
                yield _html.pre(_html.shortened(field, _LONGEST_FIELD).splitlines())
        for diff in call.diffs:
            yield coloured(diff_excerpt(diff, self._differ, _MOST_DIFF_LINES))


def _headline(call: Call, outcome: str) -> str:
    words = [f"<code>{_html.label(call.tool_name)}</code>", _html.label(call_subject(call))]
    remarks = ["sub-agent"] if call.agent_info else []
    if outcome in ("denied", ToolCallStatus.FAILED, ToolCallStatus.CANCELLED):
        remarks.append(outcome)
    if remarks:
        words.append(f'<span class="iflow-note">({", ".join(remarks)})</span>')
    return _mark(_CALL_MARKS, outcome) + " ".join(words)


def _mark(marks: dict[str, str], status: str) -> str:
    known = next((name for name in marks if name == status), "pending")
    return f'<span class="iflow-mark iflow-{known}" title="{known}">{marks[known]} </span>'


def _part(rows: list[str]) -> str:
    return f'<div class="iflow-part">{"".join(rows)}</div>' if rows else ""
