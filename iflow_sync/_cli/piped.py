"""Reads what is piped to the command."""

from __future__ import annotations

import os
import sys
import threading
from contextlib import suppress

from .._base.deadline import NEVER
from .._base.threads import spawn
from .._data.options import MEBIBYTE

_LARGEST = 32 * MEBIBYTE


def stdin_is_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def read_piped(patience: float | None) -> str | None:
    """All of stdin, or `None` if neither a byte nor its end comes within `patience` seconds."""
    if sys.stdin is None:
        return ""
    data = bytearray()
    begun, ended = threading.Event(), threading.Event()

    def read() -> None:
        # Not through sys.stdin, whose lock a blocked thread would hold while Python exits.
        with suppress(OSError):  # nohup leaves a stdin that cannot be read
            while len(data) <= _LARGEST and (piece := os.read(0, MEBIBYTE)):
                data.extend(piece)
                begun.set()
        begun.set()
        ended.set()

    # A thread, because Windows cannot poll a pipe.
    spawn("stdin", read)
    if patience is not None and not begun.wait(patience):
        return None
    NEVER.wait(ended.wait, "stdin")
    if len(data) > _LARGEST:
        raise ValueError(
            f"The piped input is over {_LARGEST // MEBIBYTE} MiB. "
            "Save it as a file, and name that in the prompt."
        )
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(
            "The piped input is not UTF-8 text. Convert it, or attach an image with --file."
        ) from None
