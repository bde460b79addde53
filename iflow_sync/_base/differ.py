"""Compares files at a bounded cost. On its own, difflib can take minutes."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from difflib import Match, SequenceMatcher

_COMPARISONS = 1_000_000


class Differ(SequenceMatcher[str]):
    """Pairs the lines that occur once in each file, and lets difflib compare what lies between.

    Once its effort is spent, it shows such a stretch as replaced. That is still a true diff.
    """

    a: list[str]
    b: list[str]
    b2j: dict[str, list[int]]

    def __init__(self) -> None:
        super().__init__()
        self._effort_left = _COMPARISONS
        self._anchors: list[tuple[int, int]] = []

    def hunks(
        self, old_text: str | None, new_text: str
    ) -> Iterator[tuple[range, range, list[str]]]:
        """Each hunk's place in the old file and in the new, and its lines with their signs."""
        old, new = (old_text or "").splitlines(), new_text.splitlines()
        self._anchors = _anchors(old, new)
        self.set_seqs(old, new)
        for hunk in self.get_grouped_opcodes():
            lines = []
            for change, old_start, old_end, new_start, new_end in hunk:
                sign = " " if change == "equal" else "-"
                lines += [sign + line for line in old[old_start:old_end]]
                if change != "equal":
                    lines += ["+" + line for line in new[new_start:new_end]]
            yield range(hunk[0][1], hunk[-1][2]), range(hunk[0][3], hunk[-1][4]), lines

    def find_longest_match(
        self, alo: int = 0, ahi: int | None = None, blo: int = 0, bhi: int | None = None
    ) -> Match:
        assert ahi is not None and bhi is not None
        a, b, anchors = self.a, self.b, self._anchors
        index = bisect_left(anchors, (alo, 0))
        if index < len(anchors) and anchors[index][0] < ahi:
            i, j = anchors[index]
        elif self._affords(alo, ahi):
            return super().find_longest_match(alo, ahi, blo, bhi)
        else:  # a common start or end costs nothing to find
            i, j = (alo, blo) if a[alo : alo + 1] == b[blo : blo + 1] else (ahi, bhi)
        before = after = 0
        while i - before > alo and j - before > blo and a[i - before - 1] == b[j - before - 1]:
            before += 1
        while i + after < ahi and j + after < bhi and a[i + after] == b[j + after]:
            after += 1
        return Match(i - before, j - before, before + after)

    def _affords(self, start: int, end: int) -> bool:
        if self._effort_left > 0:
            self._effort_left -= sum(1 + len(self.b2j.get(line, ())) for line in self.a[start:end])
        return self._effort_left > 0


def _anchors(old: list[str], new: list[str]) -> list[tuple[int, int]]:
    """The places of the most lines that occur once in each file, and in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: j for j, line in enumerate(new) if in_new[line] == 1 == in_old.get(line)}
    ends: list[int] = []  # for each length, the least place at which a rising run of it ends
    ranked = []
    for i, line in enumerate(old):
        if (j := places.get(line)) is not None:
            rank = bisect_left(ends, j)
            ends[rank : rank + 1] = (j,)
            ranked.append((rank, i, j))
    longest: list[tuple[int, int]] = []
    for rank, i, j in reversed(ranked):
        if rank == len(ends) - len(longest) - 1:
            longest.append((i, j))
    return longest[::-1]


def unified(path: str, old_text: str | None, new_text: str) -> str:
    lines: list[str] = []
    for old, new, changes in Differ().hunks(old_text, new_text):
        lines += f"@@ -{_span(old)} +{_span(new)} @@", *changes
    return "\n".join([f"--- {path}", f"+++ {path}", *lines]) if lines else ""


def _span(lines: range) -> str:
    return str(lines.stop) if len(lines) == 1 else f"{lines.start + bool(lines)},{len(lines)}"
