"""One prompt of a batch, with what is its own."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

from .._keywords import Keywords, check_names, lists_options
from .._options import Options
from .._prompt import Files

if TYPE_CHECKING:
    from typing_extensions import Unpack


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


def pinned(options: Keywords, settings: Options) -> Keywords:
    """Options whose folder stays what it is now. An HTTP agent has none, and would refuse one."""
    return {**options, "cwd": settings.cwd} if settings.protocol == "acp" else options
