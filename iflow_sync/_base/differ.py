"""Compares files at a bounded cost. On its own, difflib can take minutes."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator
from difflib import Match, SequenceMatcher
from typing import Any

_COMPARISONS = 1_000_000


class Differ(SequenceMatcher[str]):
    """Pairs the lines that occur once in each file, and lets difflib compare what lies between.

    Once its effort is spent, it shows such a stretch as replaced. That is still a true diff.
    """

    a: list[str]
    b: list[str]
    matching_blocks: list[Match] | None
    opcodes: object

    def __init__(self) -> None:
        super().__init__()
        self._effort_left = _COMPARISONS
        self._anchors: tuple[list[int], list[int]] = [], []

    def hunks(
        self, old_text: str | None, new_text: str
    ) -> Iterator[tuple[range, range, list[str]]]:
        """Each hunk's place in the old file and in the new, and its lines with their signs."""
        old, new = (old_text or "").splitlines(), new_text.splitlines()
        self._anchors = _anchors(old, new)
        # Not `set_seqs`, which would index the whole file where a few stretches are enough.
        self.a, self.b, self.matching_blocks, self.opcodes = old, new, None, None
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
        a, b, (in_a, in_b) = self.a, self.b, self._anchors
        index = bisect_left(in_a, alo)
        if index < len(in_a) and in_a[index] < ahi:
            i, j = in_a[index], in_b[index]
        elif self._effort_left > 0 and (found := self._compare(a[alo:ahi], b[blo:bhi])):
            return Match(alo + found.a, blo + found.b, found.size)
        else:  # a common start or end costs nothing to find
            i, j = (alo, blo) if a[alo : alo + 1] == b[blo : blo + 1] else (ahi, bhi)
        before = after = 0
        while i - before > alo and j - before > blo and a[i - before - 1] == b[j - before - 1]:
            before += 1
        while i + after < ahi and j + after < bhi and a[i + after] == b[j + after]:
            after += 1
        return Match(i - before, j - before, before + after)

    def _compare(self, old: list[str], new: list[str]) -> Match | None:
        """The longest match in a stretch, if the effort that is left pays for it."""
        self._effort_left -= len(old) + len(new)
        if set(old).isdisjoint(new):
            return Match(0, 0, 0)
        matcher: Any = SequenceMatcher(None, old, new)
        self._effort_left -= sum(len(matcher.b2j.get(line, ())) for line in old)
        return matcher.find_longest_match() if self._effort_left > 0 else None


def _anchors(old: list[str], new: list[str]) -> tuple[list[int], list[int]]:
    """The places of the most lines that occur once in each file, and in the same order."""
    # Lists of integers: a tuple for each line would keep the garbage collector busy.
    in_old, in_new = _places(old), _places(new)
    shared = [i for line, i in in_old.items() if i >= 0 and in_new.get(line, -1) >= 0]
    partners = [in_new[old[i]] for i in shared]
    ends: list[int] = []  # for each length, the least place at which a rising run of it ends
    ranks = []
    for j in partners:
        if not ends or j > ends[-1]:
            ranks.append(len(ends))
            ends.append(j)
        else:
            ranks.append(bisect_left(ends, j))
            ends[ranks[-1]] = j
    longest, wanted = [], len(ends) - 1
    for index in reversed(range(len(ranks))):
        if ranks[index] == wanted:
            longest.append(index)
            wanted -= 1
    longest.reverse()
    return [shared[index] for index in longest], [partners[index] for index in longest]


def _places(lines: list[str]) -> dict[str, int]:
    """Where each line is, or -1 if it is repeated."""
    places: dict[str, int] = {}
    for place, line in enumerate(lines):
        if places.setdefault(line, place) != place:
            places[line] = -1
    return places


def unified(path: str, old_text: str | None, new_text: str) -> str:
    lines: list[str] = []
    for old, new, changes in Differ().hunks(old_text, new_text):
        lines += f"@@ -{_span(old)} +{_span(new)} @@", *changes
    return "\n".join([f"--- {path}", f"+++ {path}", *lines]) if lines else ""


def _span(lines: range) -> str:
    return str(lines.stop) if len(lines) == 1 else f"{lines.start + bool(lines)},{len(lines)}"
