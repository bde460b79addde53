"""The only ways in which an agent's text enters HTML, and the frame around it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from html import escape

from .._dialogue.describe import one_line, visible, without_controls

# Colours are translucent or inherited, so that they suit any theme, light or dark.
_STYLE = """
.iflow{border-left:3px solid #8886;padding:.2em 0 .2em 1em;margin:.3em 0;line-height:1.5;
 overflow-wrap:anywhere;min-width:0}
.iflow.iflow-asking{border-color:#d99a1c}
.iflow.iflow-working{border-color:#3b8eea}
div.iflow p{margin:.5em 0}
div.iflow code{background:#8882;color:inherit;padding:.1em .3em;border-radius:3px}
div.iflow pre{background:#8882;color:inherit;margin:.4em 0;padding:.5em .7em;border-radius:4px;
 font-family:var(--jp-code-font-family,monospace);font-size:.9em;line-height:1.4;
 white-space:pre-wrap;overflow:auto}
div.iflow details pre{max-height:26em}
div.iflow table{margin:.6em 0;table-layout:auto;font-size:inherit}
div.iflow.iflow tr th,div.iflow.iflow tr td{text-align:left;max-width:none}
.iflow summary{cursor:pointer;display:list-item}
.iflow ins,.iflow del{text-decoration:none;display:inline-block;width:100%}
.iflow ins{background:#2ea04340}
.iflow del{background:#f8514940}
.iflow-part{margin:0 0 .6em}
.iflow-calls{margin-left:1.1em}
.iflow-note{opacity:.7;font-size:.9em}
.iflow-mark{display:inline-block;width:1.3em}
.iflow-completed{color:#2ea043}
.iflow-in_progress{color:#3b8eea}
.iflow-failed,.iflow-denied{color:#e5534b}
.iflow-error{background:#f8514926;padding:.5em .7em;margin:.5em 0;border-radius:4px}
""".replace("\n", "")
_TEX = re.compile(r"[$\\]")
_REORDERING = re.compile(r"[\u202a-\u202e\u2066-\u2069]")
_LONGEST_LABEL = 200


def frame(parts: Iterable[str], state: str = "done") -> str:
    classes = f"iflow iflow-{state} tex2jax_ignore mathjax_ignore"
    return f'<style>{_STYLE}</style><div class="{classes}">{"".join(parts)}</div>'


def text(words: str) -> str:
    """Text that neither a browser nor a TeX typesetter acts on.

    TeX can make links and load images. Not every front end honours the frame's classes, but
    none finds a formula whose delimiter is alone in an element.
    """
    return _TEX.sub(r"<span>\g<0></span>", escape(words))


def shortened(words: str, longest: int = _LONGEST_LABEL) -> str:
    return words if len(words) <= longest else words[:longest] + "…"


def label(words: str) -> str:
    return text(one_line(shortened(words)))


def note(words: str) -> str:
    return f'<div class="iflow-note">{text(words)}</div>'


def verbatim(line: str) -> str:
    """A line for `pre`, which typesetters skip."""
    return escape(visible(line))


def code(source: str) -> str:
    """A block to be copied, so only what controls or reorders text is spelled out."""
    source = _REORDERING.sub(lambda match: visible(match[0]), without_controls(source))
    return f"<pre>{escape(source)}</pre>"


def pre(lines: Iterable[str]) -> str:
    return "<pre>" + "\n".join(map(verbatim, lines)) + "</pre>"
