"""Puts the agent's permission requests and questions to the person at the terminal."""

from __future__ import annotations

import sys
from contextlib import suppress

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
from .._dialogue.describe import one_line
from .screen import Screen

_KEYBOARD = "CONIN$" if sys.platform == "win32" else "/dev/tty"


class Person:
    """Reads the terminal itself, so that it can be asked while stdin is a pipe."""

    def __init__(self, screen: Screen) -> None:
        self._screen = screen

    def approve(self, request: PermissionRequest) -> bool:
        diff = request.diff
        details = [*request_details(request, bool(diff)), *(diff.split("\n") if diff else ())]
        unsaid = [[request_heading(request), *(f"  | {line}" for line in details)]]
        allowed = consent(request, lambda prompt: self._ask(unsaid.pop() if unsaid else [], prompt))
        if allowed is not None:
            return allowed
        name = one_line(request.tool_name)
        self._screen.complain(
            f"Denied {name}, since nobody is there to ask. "
            f"To allow it, pass --auto-approve {name} or --auto-approve {request.kind}."
        )
        return False

    def answer(self, question: Question) -> str | list[str] | None:
        answer = self._ask(question_lines(question), question_prompt(question))
        if answer is None:
            self._screen.complain(f"Nobody is there to answer this: {question.text}")
        return chosen(question, answer)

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


def _discard_typed_ahead(keyboard: int) -> None:
    """A "y" that was typed before the question is no answer to it."""
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        termios.tcflush(keyboard, termios.TCIFLUSH)
