"""The part of an answer that a cell shows."""

from __future__ import annotations

from .._dialogue.describe import without_controls
from . import _html

_LONGEST_HEAD = 40_000
_LONGEST_TAIL = 4_000


class Excerpt:
    """The start and the end of a text that may grow without limit."""

    def __init__(self, text: str = "") -> None:
        self._head = self._tail = ""
        self._left_out = 0
        self.add(text)

    def add(self, text: str) -> None:
        room = _LONGEST_HEAD - len(self._head)
        self._head += text[:room]
        tail = self._tail + text[room:]
        self._left_out += max(0, len(tail) - _LONGEST_TAIL)
        self._tail = tail[-_LONGEST_TAIL:]

    def plain(self) -> str:
        gap = f"\n[{self._gap()}]\n" if self._left_out else ""
        return without_controls(self._head + gap + self._tail)

    def html(self) -> str:
        from ._markdown import render

        if not self._left_out:
            return render(self.plain())
        # The tail may begin inside a fence, so it cannot be read as Markdown.
        head = render(without_controls(self._head))
        return head + _html.note(self._gap()) + _html.pre(self._tail.split("\n"))

    def _gap(self) -> str:
        return f"{self._left_out:,} characters are not shown here. The reply has them all."
