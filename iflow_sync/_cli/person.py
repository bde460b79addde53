"""Puts the agent's permission requests and questions to the person at the terminal."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from contextlib import suppress

from .._enums import ToolKind
from .._messages import PermissionRequest
from .._values import Question
from .screen import Screen, one_line

_KEYBOARD = "CONIN$" if sys.platform == "win32" else "/dev/tty"


class Person:
    """Reads the terminal itself, so that it can be asked while stdin is a pipe."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen

    def approve(self, request: PermissionRequest) -> bool:
        name = one_line(request.tool_name)
        heading = f"The agent asks to use {name} ({request.kind}): {one_line(request.title)}"
        lines = [heading, *(f"  | {line}" for line in _details(request))]
        while (answer := self._ask(lines, f"Allow {name}? [y/N] ")) is not None:
            if answer.lower() in ("y", "yes", "n", "no", ""):
                return answer.lower().startswith("y")
            lines = []
        self._screen.complain(
            f"Denied {name}, since nobody is there to ask. "
            f"To allow it, pass --auto-approve {name} or --auto-approve {request.kind}."
        )
        return False

    def answer(self, question: Question) -> str | list[str] | None:
        options = {str(number): option for number, option in enumerate(question.options, 1)}
        lines = f"The agent asks: {question.text}".split("\n")
        lines += [f"  {number}. {option}" for number, option in options.items()]
        numbers = "Numbers with commas" if question.multi_select else "A number"
        answer = self._ask(lines, f"{numbers}, or your own answer: " if options else "Answer: ")
        if answer is None:
            self._screen.complain(f"Nobody is there to answer this: {question.text}")
        if not answer:
            return None
        if not question.multi_select:
            return options.get(answer, answer)
        picks = [pick.strip() for pick in answer.split(",")]
        return [options[pick] for pick in picks] if options.keys() >= set(picks) else [answer]

    def _ask(self, lines: list[str], prompt: str) -> str | None:
        """What is typed, or `None` without a terminal."""
        if self._screen.is_terminal:
            with (
                suppress(OSError),
                open(_KEYBOARD, encoding="utf-8", errors="replace") as keyboard,
                self._screen.waiting(None),
            ):
                _discard_typed_ahead(keyboard.fileno())
                self._screen.note(*lines, prompt, end="")
                if not (line := keyboard.readline()).endswith("\n"):
                    self._screen.note("")
                return line.strip()
        return None


def _details(request: PermissionRequest) -> Iterator[str]:
    """Everything that would be allowed. Nothing is shortened, since the harm could be there."""
    diff = request.diff
    if not diff or request.kind != ToolKind.EDIT:  # an edit's input repeats its diff
        for name, value in request.input.items():
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield from f"{name}: {text}".split("\n")
    shown = [*request.input.values()] if not diff else [change.path for change in request.diffs]
    yield from (path for path in request.paths if path not in shown)
    if diff:
        yield from diff.split("\n")


def _discard_typed_ahead(keyboard: int) -> None:
    """A "y" that was typed before the question is no answer to it."""
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        termios.tcflush(keyboard, termios.TCIFLUSH)
