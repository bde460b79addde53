"""Coloured diffs."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from .._base.differ import Differ
from .._data.values import Diff
from . import _html

_TAGS = {"+": "ins", "-": "del"}


def diff_lines(diff: Diff, differ: Differ) -> Iterator[str]:
    yield f"File {diff.path}" + " (new)" * (diff.old_text is None)
    for _, place, lines in differ.hunks(diff.old_text, diff.new_text):
        yield f"@@ line {place.start + 1}"
        yield from lines


def diff_excerpt(diff: Diff, differ: Differ, most_lines: int) -> list[str]:
    lines = diff_lines(diff, differ)
    shown = [_html.shortened(line) for line in islice(lines, most_lines)]
    rest = sum(1 for _ in lines)
    return [*shown, f"… {rest:,} more lines"] if rest else shown


def coloured(lines: list[str]) -> str:
    return "<pre>" + "\n".join(map(_coloured_line, lines)) + "</pre>"


def _coloured_line(line: str) -> str:
    tag = _TAGS.get(line[:1])
    return f"<{tag}>{_html.verbatim(line)}</{tag}>" if tag else _html.verbatim(line)
