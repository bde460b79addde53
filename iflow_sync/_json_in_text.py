"""Finds the JSON values in a model's answer, in one pass, and ranks them as a reader would.

Only outermost values count. One that is cut off or invalid is a candidate with a problem, and
nothing inside it is looked at.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from attrs import frozen

from ._json import loads

_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_START = re.compile(
    r"""
    ^[ \t]*```(?P<language>[\w+-]*)
    | ^[ \t]*(?P<scalar>"[^\n]*"|-?[0-9][0-9.eE+-]*(?<!\.)|true|false|null)(?=[ \t\r]*$)
    # A bracket that starts JSON, or a try at it in JavaScript or Python, and is not prose.
    | \{(?=\s*(?:["'“}/\#]|\w+\s*:))
    | \[(?=\s*(?:[\[\]{"'“/\#0-9.-]|(?i:true|false|null|none|nan)\b))
    """,
    re.MULTILINE | re.VERBOSE,
)
_FILLER = r'[^"\[\]{}`]*'
_TO_NEXT_BRACKET = re.compile(rf"{_FILLER}(?:(?:{_STRING}|`(?!``)){_FILLER})*", re.DOTALL)
_FENCE_END = re.compile(r"^[ \t]*```", re.MULTILINE)
_DATA_LANGUAGE = re.compile(r"(?i)|json\w*|js|javascript|te?xt|plaintext")
_LINE_END = re.compile(r"[ \t\r]*(?:\n|```|\Z)")
_GOES_ON = re.compile(r'\s*(?:[\]}]|,\s*(?:[\[{]|"[^"\n]*"\s*:))')
_IS_MEMBER = re.compile(r'(?:"\s*:|[\]}]\s*,)\s*\Z')
_PUNCTUATION = re.compile(r"\[ ?[0-9]{0,3}\]|\{\}")  # a check box, a footnote or an index
_CLAUSE_END = re.compile(r"(?<!e\.g)[.!?;]\s+(?=\w)|[\]}]|\n(?=\w)")
_FENCE = re.compile(r"```\w*")
_ASIDE = re.compile(r"(?i)\b(example|e\.g|for instance|such as|would|draft|template|instead of)\b")
_ANSWER = re.compile(r"(?i)\b(answer|result|final|correct(ed|ion)?|actually)\b")
_LOOK_BACK = 120


@frozen
class Candidate:
    value: Any = None
    problem: str | None = None


def candidates(text: str) -> Iterator[Candidate]:
    """The likeliest answer first: not an example; set apart or called the answer; the latest."""
    text = text.strip()
    if text.startswith("<think>"):  # some providers leave the reasoning in the text
        text = text.partition("</think>")[2].strip()
    if not (whole := _parsed(text)).problem:
        yield whole
        return
    ranked = [
        (rank, start, end, known)
        for start, end, known in _spans(text)
        if (rank := _rank(text, start, end, known)) is not None
    ]
    for _, start, end, known in sorted(ranked, reverse=True):
        if _GOES_ON.match(text, end) or _IS_MEMBER.search(_before(text, start)):
            yield Candidate(problem="its brackets do not enclose one whole JSON value")
        else:
            yield known or _parsed(text[start:end])


_CUT_OFF = Candidate(problem="the JSON is cut off, or a bracket or a quote is not closed")


def _spans(text: str) -> Iterator[tuple[int, int, Candidate | None]]:
    """Where each outermost value starts and ends, and its content if that is known already."""
    position, is_first = 0, True
    while match := _START.search(text, position):
        start, position = match.span()
        if (language := match["language"]) is not None:
            if not _DATA_LANGUAGE.fullmatch(language):  # source code, whose literals are no answer
                closing = _FENCE_END.search(text, position)
                position = closing.end() if closing else len(text)
        elif match["scalar"]:
            yield match.start("scalar"), position, None
        else:
            if is_first:  # most answers have one value, which needs no scan
                is_first, end = False, text.rfind("}" if match[0] == "{" else "]") + 1
                if not (only := _parsed(text[start:end])).problem:
                    yield start, (position := end), only
                    continue
            position, is_closed = _end_of_value(text, position)
            yield start, position, None if is_closed else _CUT_OFF


def _end_of_value(text: str, position: int) -> tuple[int, bool]:
    depth = 1
    while depth:
        position = _TO_NEXT_BRACKET.match(text, position).end()  # type: ignore[union-attr]
        mark = text[position : position + 1]
        if mark in ("", '"', "`"):
            return (position if mark == "`" else len(text)), False
        depth += 1 if mark in "[{" else -1
        position += 1
    return position, True


def _rank(text: str, start: int, end: int, known: Candidate | None) -> tuple[bool, bool] | None:
    before = _FENCE.sub("\n", _before(text, start))
    starts_line = not before or before.rstrip(" \t")[-1:] in ("", "\n")
    introduction = _CLAUSE_END.split(before)[-1]
    is_named = _ANSWER.search(introduction) is not None
    is_set_apart = starts_line and _LINE_END.match(text, end) is not None
    is_announced = is_named and introduction.rstrip(" `*").endswith((":", " is"))
    if not (is_set_apart or is_announced) and _PUNCTUATION.fullmatch(text, start, end):
        return None
    if known is _CUT_OFF and end == len(text):
        return True, True
    return not _ASIDE.search(introduction), is_named or is_set_apart


def _before(text: str, start: int) -> str:
    return text[max(0, start - _LOOK_BACK) : start]


def _parsed(text: str) -> Candidate:
    try:
        return Candidate(loads(text))
    except ValueError as error:
        return Candidate(problem=f"it is not valid JSON ({error})")
