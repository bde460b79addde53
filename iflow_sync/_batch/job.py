"""One prompt of a batch, with what is its own."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import urlsplit

from .._data.config import words
from .._data.options import Options
from .._data.prompt import Files
from .._keywords import Keywords, check_names, lists_options

if TYPE_CHECKING:
    from typing_extensions import Unpack

_SECURE = ("https", "wss")


class Job:
    """A prompt for `Pool.map` with attachments, or with options that replace the batch's."""

    @lists_options
    def __init__(
        self, prompt: str, *, files: Files | None = None, **options: Unpack[Keywords]
    ) -> None:
        check_names(options)
        self.prompt = prompt
        self.files = (files,) if isinstance(files, (str, os.PathLike)) else tuple(files or ())
        self.options = lasting(options)

    def __repr__(self) -> str:  # the options' values may be keys
        return f"<Job {self.prompt!r:.60} files={len(self.files)} options={list(self.options)}>"


def lasting(options: Keywords) -> Keywords:
    """Options that can be read again and again, which an iterator cannot."""
    values = {n: list(v) if isinstance(v, Iterator) else v for n, v in options.items()}
    return cast(Keywords, values)


class _Here(str):
    """A `cwd` that nobody asked for: the current folder, as it was."""


def pinned(options: Keywords, settings: Options) -> Keywords:
    """Options whose folder stays what it is now. An HTTP agent has none, and would refuse one."""
    if settings.protocol != "acp":
        return options
    given = options.get("cwd")
    is_chosen = given is not None and not isinstance(given, _Here)
    return {**options, "cwd": settings.cwd if is_chosen else _Here(settings.cwd)}


def merged(inherited: Keywords, own: Keywords) -> Keywords:
    """`own` over `inherited`, less what was meant for another end than the one that `own` names."""
    both: Keywords = {**inherited, **own}
    if not own:
        return both
    dropped = {"api_key", "headers"} if _other_end(both) != _other_end(inherited) else set()
    is_http = own.get("protocol") not in (None, "acp")
    if is_http or (own.get("remote") is not None and isinstance(inherited.get("cwd"), _Here)):
        dropped.add("cwd")
    return cast(Keywords, {n: v for n, v in both.items() if n in own or n not in dropped})


def _other_end(options: Keywords) -> Any:
    try:
        url = urlsplit(options.get("url") or "")
        origin = url.scheme, url.hostname, url.port or (443 if url.scheme in _SECURE else 80)
        return origin, words(options.get("agent") or ()), options.get("base_url")
    except (AttributeError, TypeError, ValueError):  # checking the options will say what is wrong
        return object()
