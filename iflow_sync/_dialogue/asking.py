"""How permission requests and questions are put to a person, and what the answers mean."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from .._data.enums import ToolKind
from .._data.messages import PermissionRequest
from .._data.values import Question
from .describe import input_lines, one_line


def request_heading(request: PermissionRequest) -> str:
    name, title = one_line(request.tool_name), one_line(request.title)
    return f"The agent asks to use {name} ({request.kind}): {title}"


def request_details(request: PermissionRequest, beside_diff: bool) -> Iterator[str]:
    """All that would be allowed, but the diff. Nothing is shortened: the harm could be there."""
    if not beside_diff or request.kind != ToolKind.EDIT:  # an edit's input repeats its diff
        yield from input_lines(request.input)
    shown = [change.path for change in request.diffs] if beside_diff else [*request.input.values()]
    yield from (path for path in request.paths if path not in shown)


def consent(request: PermissionRequest, read: Callable[[str], str | None]) -> bool | None:
    """Prompt until the answer is yes or no. `None`, from `read` too, means that nobody is there."""
    while (typed := read(f"Allow {one_line(request.tool_name)}? [y/N] ")) is not None:
        if typed.lower() in ("y", "yes", "n", "no", ""):
            return typed.lower().startswith("y")
    return None


def question_lines(question: Question) -> list[str]:
    options = [f"  {number}. {option}" for number, option in enumerate(question.options, 1)]
    return [*f"The agent asks: {question.text}".split("\n"), *options]


def question_prompt(question: Question) -> str:
    numbers = "Numbers with commas" if question.multi_select else "A number"
    return f"{numbers}, or your own answer: " if question.options else "Answer: "


def chosen(question: Question, typed: str | None) -> str | list[str] | None:
    """The answer for the agent, with numbers turned into their options."""
    if not typed:
        return None
    options = {str(number): option for number, option in enumerate(question.options, 1)}
    if not question.multi_select:
        return options.get(typed, typed)
    picks = [pick.strip() for pick in typed.split(",")]
    return [options[pick] for pick in picks] if options.keys() >= set(picks) else [typed]
