"""What a cell shows. Never `text/markdown`, which front ends render with its HTML and images."""

from __future__ import annotations

from importlib.util import find_spec

from .._data.reply import Reply
from .._dialogue.describe import describe_usage, one_line
from . import _html
from ._activity import checklist, folded_calls
from ._excerpt import Excerpt

_LONGEST_ERROR = 2_000


class View:
    """Something to `display`, which prints as its plain text outside a notebook."""

    def __init__(self, plain: str, html: str) -> None:
        self._plain, self._html = plain, html

    def _repr_html_(self) -> str:
        return self._html

    def __repr__(self) -> str:
        return self._plain


def can_render() -> bool:
    return find_spec("markdown_it") is not None


def mimebundle(reply: Reply) -> dict[str, str]:
    """A reply as plain text and, with the `notebook` extra, as HTML."""
    answer, facts = Excerpt(reply), _facts(reply)
    error = one_line(_html.shortened(str(reply.error), _LONGEST_ERROR)) if reply.error else ""
    bundle = {
        "text/plain": "\n".join(filter(None, (answer.plain(), error, facts and f"({facts})")))
    }
    if can_render():
        parts = [checklist(reply.plan), folded_calls(reply), _answer(reply, answer)]
        if error:
            parts.append(f'<div class="iflow-error">{_html.text(error)}</div>')
        bundle["text/html"] = _html.frame([*parts, _html.note(facts)])
    return bundle


def _answer(reply: Reply, whole: Excerpt) -> str:
    if reply.value is None or not reply.final.lstrip().startswith(("{", "[")):
        return whole.html()
    # Typed output is JSON, which Markdown would garble.
    data = Excerpt(reply.final.strip()).plain()
    return Excerpt(reply.removesuffix(reply.final)).html() + _html.pre(data.split("\n"))


def _facts(reply: Reply) -> str:
    facts = (
        "Stopped" if reply.status == "cancelled" else "",
        f"{len(reply.denied):,} denied" if reply.denied else "",
        describe_usage(reply.usage) if reply.usage else "",
        "" if reply.duration_ms is None else f"{reply.duration_ms / 1000:,.1f} s",
    )
    return " · ".join(filter(None, facts))
