"""Puts the agent's permission requests and questions to the person at the notebook."""

from __future__ import annotations

from .._base.differ import Differ
from .._data.messages import PermissionRequest
from .._data.values import Question
from .._dialogue.asking import (
    chosen,
    consent,
    question_lines,
    question_prompt,
    request_details,
    request_heading,
)
from .._dialogue.describe import one_line, visible
from . import _html
from ._diffs import coloured, diff_lines
from ._display import show, watching
from ._views import View

_TOO_LATE = "Not allowed: the request had timed out, or its turn had stopped."


def approve(request: PermissionRequest) -> bool:
    """For `on_permission_request=`: show the whole request, and ask yes or no in the cell."""
    allowed = _ask(request)
    if request._is_open and not request._is_open():
        _remark(_TOO_LATE)
        return False
    if allowed is not None:  # only the answer is told, since the caller may overrule it
        _remark("You said yes." if allowed else "Denied.")
    return bool(allowed)


def settle(request: PermissionRequest) -> None:
    """Ask about a request of `manual` mode, which may time out meanwhile, and answer it."""
    allowed = _ask(request)
    if not (request.allow() if allowed else request.deny()):
        _remark(_TOO_LATE)
    elif allowed is not None:
        _remark("Allowed." if allowed else "Denied.")


def _ask(request: PermissionRequest) -> bool | None:
    differ = Differ()
    diffs = [list(diff_lines(diff, differ)) for diff in request.diffs]
    _present(request_heading(request), list(request_details(request, bool(diffs))), diffs)
    allowed = consent(request, _read)
    if allowed is None:
        _remark(
            "Denied, since this front end takes no input. "
            f"To allow it, pass auto_approve=[{one_line(request.tool_name)!r}]."
        )
    return allowed


def answer(question: Question) -> str | list[str] | None:
    """For `on_question=`: show the question, and read the answer in the cell."""
    heading, *lines = question_lines(question)
    _present(heading, lines, [])
    typed = _read(question_prompt(question))
    if typed is None:
        _remark("Not answered, since this front end takes no input.")
    return chosen(question, typed)


def _present(heading: str, lines: list[str], diffs: list[list[str]]) -> None:
    if display := watching.get():
        display.make_way()
    parts = [f"<b>{_html.text(visible(heading))}</b>", _html.pre(lines) if lines else ""]
    plain = [heading, *(f"  | {line}" for block in (lines, *diffs) for line in block)]
    html = _html.frame([*parts, *map(coloured, diffs)], "asking")
    show(View("\n".join(map(visible, plain)), html))


def _remark(words: str) -> None:
    show(View(words, _html.frame([_html.note(words)], "asking")))


def _read(prompt: str) -> str | None:
    try:
        return input(prompt).strip()
    except (EOFError, NotImplementedError):  # a kernel raises the second under nbconvert
        return None
