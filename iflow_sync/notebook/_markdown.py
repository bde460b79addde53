"""An agent's Markdown as HTML that runs nothing and loads nothing."""

from __future__ import annotations

import re
from collections.abc import Sequence
from html import escape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token

from . import _html

_SAFE_LINK = re.compile(r"https?://|mailto:", re.IGNORECASE)
_MOST_TOKENS = 30_000


class _TooIntricate(Exception):
    """A table's short rows are padded, so a little text can stand for millions of cells."""


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return bool(_SAFE_LINK.match(url))


def _check_size(state: StateBlock, *position: object) -> bool:
    if len(state.tokens) > _MOST_TOKENS:
        raise _TooIntricate
    return False


def _text(renderer: Any, tokens: Sequence[Token], index: int, *rest: object) -> str:
    return _html.text(tokens[index].content)


def _code(renderer: Any, tokens: Sequence[Token], index: int, *rest: object) -> str:
    # The stock rule makes a class of the fence's language, and front ends act on some classes.
    return _html.code(tokens[index].content.removesuffix("\n"))


def _link(renderer: Any, tokens: Sequence[Token], index: int, *rest: object) -> str:
    url = escape(str(tokens[index].attrs["href"]))
    return f'<a href="{url}" title="{url}" target="_blank" rel="noopener noreferrer">'


# A reference repeats its URL at each use, which would leave the size unbounded.
_parser = _Parser("js-default", {"html": False, "maxNesting": 20}).disable(["image", "reference"])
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
