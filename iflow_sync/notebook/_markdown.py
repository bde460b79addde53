"""An agent's Markdown as HTML that runs nothing and loads nothing."""

from __future__ import annotations

import re
from collections.abc import Sequence
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_block.table import escapedSplit, getLine, table
from markdown_it.token import Token

from . import _html

_SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_MOST_TOKENS = 30_000
_DEEPEST = 20


class _TooIntricate(Exception):
    """As HTML, the Markdown would lose some of its text, or be huge."""


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_SAFE_LINK.match(url))


def _check_size(state: StateBlock, *position: object) -> bool:
    # A table's short rows are padded, so a little text can stand for millions of cells.
    if len(state.tokens) > _MOST_TOKENS or state.level >= _DEEPEST:
        raise _TooIntricate
    return False


def _whole_table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """The stock rule drops the cells that a row has beyond its header's."""
    is_table = table(state, start, end, silent)
    if is_table and not silent:
        widths = [_width(getLine(state, line)) for line in range(start, state.line)]
        if max(widths) > widths[0]:
            raise _TooIntricate
    return is_table


def _width(row: str) -> int:
    cells = escapedSplit(row.strip())
    return len(cells) - (not cells[0]) - (not cells[-1])


def _text(renderer: Any, tokens: Sequence[Token], index: int, *rest: object) -> str:
    return _html.text(tokens[index].content)


def _code(renderer: Any, tokens: Sequence[Token], index: int, *rest: object) -> str:
    # The stock rule makes a class of the fence's language, and front ends act on some classes.
    info = tokens[index].info
    caption = _html.note(info) if len(info.split()) > 1 else ""
    return caption + _html.code(tokens[index].content.removesuffix("\n"))


def _link(renderer: Any, tokens: Sequence[Token], index: int, *rest: object) -> str:
    if "title" in tokens[index].attrs:  # its place is taken by the URL
        raise _TooIntricate
    url = escape(str(tokens[index].attrs["href"]))
    return f'<a href="{url}" title="{url}" target="_blank" rel="noopener noreferrer">'


# The parser drops what lies past maxNesting, and a list takes two levels at once.
_parser = _Parser("js-default", {"html": False, "maxNesting": _DEEPEST + 2})
# A reference repeats its URL at each use, which would leave the size unbounded.
_parser.disable(["image", "reference"])
_parser.block.ruler.at("table", _whole_table, {"alt": ["paragraph"]})
# A table tries the rules that can end a quotation before each of its rows.
_parser.block.ruler.before("table", "size", _check_size, {"alt": ["blockquote"]})
_parser.add_render_rule("text", _text)
_parser.add_render_rule("fence", _code)
_parser.add_render_rule("code_block", _code)
_parser.add_render_rule("link_open", _link)


def render(markdown: str) -> str:
    try:
        return str(_parser.render(markdown))
    except _TooIntricate:
        return _html.code(markdown)
