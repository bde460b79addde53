"""Coloured diffs, at a bounded cost."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import Match, SequenceMatcher
from itertools import islice

from .._values import Diff
from . import _html

_COMPARISONS = 1_000_000
_TAGS = {"+": "ins", "-": "del"}


class Differ(SequenceMatcher[str]):
    """Compares files until its effort is spent, and then shows what is left as replaced.

    That is still a true diff, if not the shortest, which can take minutes to find.
    """

    b2j: dict[str, list[int]]
    a: list[str]

    def __init__(self) -> None:
        super().__init__()
        self._effort_left = _COMPARISONS

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        if self._effort_left > 0:
            self._effort_left -= sum(1 + len(self.b2j.get(line, ())) for line in self.a[alo:ahi])
        if self._effort_left > 0:
            return super().find_longest_match(alo, ahi, blo, bhi)
        return Match(alo, blo, 0)

    def lines(self, diff: Diff) -> Iterator[str]:
        old, new = (diff.old_text or "").splitlines(), diff.new_text.splitlines()
        yield f"File {diff.path}" + " (new)" * (diff.old_text is None)
        self.set_seqs(old, new)
        for hunk in self.get_grouped_opcodes():
            yield f"@@ line {hunk[0][3] + 1}"
            for change, old_start, old_end, new_start, new_end in hunk:
                sign = " " if change == "equal" else "-"
                yield from (sign + line for line in old[old_start:old_end])
                if change != "equal":
                    yield from ("+" + line for line in new[new_start:new_end])

    def excerpt(self, diff: Diff, most_lines: int) -> list[str]:
        lines = self.lines(diff)
        shown = [_html.shortened(line) for line in islice(lines, most_lines)]
        rest = sum(1 for _ in lines)
        return [*shown, f"… {rest:,} more lines"] if rest else shown


def coloured(lines: list[str]) -> str:
    return "<pre>" + "\n".join(map(_coloured_line, lines)) + "</pre>"


def _coloured_line(line: str) -> str:
    tag = _TAGS.get(line[:1])
    return f"<{tag}>{_html.verbatim(line)}</{tag}>" if tag else _html.verbatim(line)
