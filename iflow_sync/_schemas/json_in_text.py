"""Finds the JSON values in a model's answer, in one pass, and says how each one stands.

Only outermost values count. One that is cut off or invalid is a candidate with a problem, and
nothing inside it is looked at.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from attrs import evolve, frozen

from .._base.json import loads

_STRING = r'"[^"\\]*(?:\\.[^"\\]*)*"'
_START = re.compile(
    r"""
    ^[ \t]*```(?P<language>[\w+-]*)
    | ^[ \t]*(?P<scalar>"[^\n]*"|-?[0-9][0-9.eE+-]*(?<!\.)|true|false|null)(?=[ \t\r]*$)
    # A bracket that starts JSON, or a try at it in JavaScript or Python, and is not prose.
    | \{(?=\s*(?:["'“}/\#]|\w+\s*:))
    | (?<![A-Za-z0-9_\])])  # as in row["name"]
      \[(?=\s*(?:[\[\]{"'“/\#0-9.-]|(?i:true|false|null|none|nan)\b))
    """,
    re.MULTILINE | re.VERBOSE,
)
_MAY_BE_JSON = re.compile(r'[\[{"0-9-]|true|false|null')
_FILLER = r'[^"\[\]{}`]*'
_TO_NEXT_BRACKET = re.compile(rf"{_FILLER}(?:(?:{_STRING}|`(?!``)){_FILLER})*", re.DOTALL)
_FENCE_END = re.compile(r"^[ \t]*```", re.MULTILINE)
_DATA_LANGUAGE = re.compile(r"(?i)|json\w*|js|javascript|te?xt|plaintext")
_GOES_ON = re.compile(r'\s*(?:[\]}]|,\s*(?:[\[{]|"[^"\n]*"\s*:))')
_IS_MEMBER = re.compile(r'(?:"\s*:|[\]}]\s*,)\s*\Z')
_OPENS_FENCE = re.compile(r"```\w*\s*\Z")
_CLOSES_FENCE = re.compile(r"\s*(?:```|\Z)")
_STARTS_LINE = re.compile(r"(?m)^[ \t]*\Z")
_ENDS_LINE = re.compile(r"(?m)[ \t\r]*$")
_PRESENTS = re.compile(r"(?i):[ `*]*\Z|\b(?:actually|correct\w*|instead|rather)\b.*\Z")
_PUNCTUATION = re.compile(r"\[ ?[0-9]{0,3}\]|\{\}")  # a check box, a footnote or an index
_LOOK_BACK = 120


@frozen
class Candidate:
    value: Any = None
    problem: str | None = None
    is_fenced: bool = False
    is_mentioned: bool = False
    """It comes up in the course of a sentence."""
    may_be_prose: bool = False
    """Text is full of the like: a bare number, or `[1]`."""


def candidates(text: str) -> Iterator[Candidate]:
    text = text.strip()
    if text.startswith("<think>"):  # some providers leave the reasoning in the text
        text = text.partition("</think>")[2].strip()
    # A parser would first copy all the text, only to fail at its first letter.
    if _MAY_BE_JSON.match(text) and not (whole := _parsed(text)).problem:
        yield whole
        return
    for start, end, known in _spans(text):
        before = text[max(0, start - _LOOK_BACK) : start]
        if _GOES_ON.match(text, end) or _IS_MEMBER.search(before):
            known = Candidate(problem="its brackets do not enclose one whole JSON value")
        found = known or _parsed(text[start:end])
        if _OPENS_FENCE.search(before) and _CLOSES_FENCE.match(text, end):
            yield evolve(found, is_fenced=True)
        elif _STARTS_LINE.search(before) and _ENDS_LINE.match(text, end):
            yield evolve(found, may_be_prose=type(found.value) in (int, float))
        else:
            yield evolve(
                found,
                is_mentioned=known is not _CUT_OFF and not _PRESENTS.search(before),
                may_be_prose=_PUNCTUATION.fullmatch(text, start, end) is not None,
            )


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


def _parsed(text: str) -> Candidate:
    with suppress(ValueError, RecursionError):
        return Candidate(msgspec.json.decode(text))  # `loads` rounds integers beyond 64 bits
    try:
        return Candidate(loads(text))
    except ValueError as error:
        return Candidate(problem=f"it is not valid JSON ({error})")
