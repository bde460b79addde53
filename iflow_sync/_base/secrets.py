"""Keeps keys out of errors and logs."""

from __future__ import annotations

import json
import os
import re
import weakref
from collections.abc import Iterable, Mapping
from typing import Any

_SECRET_NAME = re.compile(
    r"(?i)(key|token|secret|passw(or)?d|credentials?|authorization|cookie|[_-](pat|auth|pass))"
    r"([_-]?\d+)?$"
)
_URL_PASSWORD = re.compile(r"(?<=://)[^/@\s:]*:[^/@\s]+(?=@)")
_SHORTEST = 6  # hiding anything shorter would mangle ordinary words
_MASK = "***"
_live: set[weakref.ref[Secrets]] = set()


class Secrets:
    """Values that `redact` hides for as long as this object lives."""

    def __init__(self, *values: str | None) -> None:
        self.values = [value for value in values if value]
        _live.add(weakref.ref(self, _live.discard))

    def __reduce__(self) -> tuple[Any, ...]:
        return Secrets, tuple(self.values)


def secret_values(variables: Mapping[str, str]) -> list[str]:
    """Pick the credentials out of variables or headers, with and without a scheme like Bearer."""
    # `get`, because another thread may be removing a name from `os.environ`.
    found = [variables.get(name, "") for name in variables if _SECRET_NAME.search(name)]
    return found + [value.rpartition(" ")[2] for value in found]


def redact(value: Any) -> Any:
    """Mask every known secret in a string or a JSON-like value."""
    if not value:
        return value
    known = set(secret_values(os.environ))
    for reference in _live.copy():
        if secrets := reference():
            known.update(secrets.values)
    known.update([json.dumps(s, ensure_ascii=False)[1:-1] for s in known])  # as in a logged frame
    longest_first = sorted((s for s in known if len(s) >= _SHORTEST), key=len, reverse=True)
    return _mask(value, longest_first, depth=32)


def _mask(value: Any, secrets: Iterable[str], depth: int) -> Any:
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, _MASK)
        return _URL_PASSWORD.sub(_MASK, value)
    if not isinstance(value, (dict, list)):
        return value
    if depth == 0:
        return _MASK
    if isinstance(value, list):
        return [_mask(item, secrets, depth - 1) for item in value]
    return {key: _mask(item, secrets, depth - 1) for key, item in value.items()}
