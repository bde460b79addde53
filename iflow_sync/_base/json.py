"""JSON at orjson's speed, with the lone surrogates that JavaScript agents emit."""

from __future__ import annotations

import json
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import orjson

Json = dict[str, Any]

LARGE = 1 << 20
"""orjson copies its input. From this size on, the memory for that costs as much as parsing."""


def loads(data: bytes | str, mend: Callable[[Any], None] | None = None) -> Any:
    """Parse JSON, or raise `ValueError`.

    A lone surrogate becomes U+FFFD, so that the text can be printed and stored. Before that,
    `mend` may change a value that has one.
    """
    if len(data) >= LARGE:
        import msgspec

        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(data)
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError as error:
        if "surrogate" not in error.msg:
            raise
    try:
        value = json.loads(data)
        if mend is not None:
            mend(value)
        text = json.dumps(value, ensure_ascii=False)
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None
    return orjson.loads(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def dumps(value: Any) -> bytes:
    """Write JSON on one line, or raise `TypeError`."""
    try:
        return orjson.dumps(value)
    except TypeError:
        return json.dumps(value, separators=(",", ":")).encode()


def without_none(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


class SplitPairs:
    """Rejoins a character whose two UTF-16 halves came in successive pieces of a stream."""

    def __init__(self) -> None:
        self._first_halves: dict[Hashable, str] = {}

    def rejoin(self, stream: Hashable, piece: str) -> str:
        first_half = self._first_halves.pop(stream, "")
        if "\udc00" <= piece[:1] <= "\udfff":
            piece = first_half + piece
        if "\ud800" <= piece[-1:] <= "\udbff":
            piece, self._first_halves[stream] = piece[:-1], piece[-1]
        return piece
