"""Threads and bytes. Nothing here knows a protocol."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from .._base.errors import IFlowError


class Transport(Protocol):
    """A two-way channel of whole messages."""

    def start(
        self, on_message: Callable[[bytes], None], on_end: Callable[[IFlowError], None]
    ) -> None:
        """Start the reader thread.

        It calls `on_message` with each message, then `on_end` once with the first cause of the
        end, also after `close()`.
        """

    def send(self, message: bytes, receipt: list[int] | None = None) -> None:
        """Queue one message, from any thread. It never blocks or raises, and is never torn.

        `receipt` stays empty unless the message is on its way, even after a Ctrl-C.
        """

    def close(self) -> None:
        """Flush what is queued and release everything, in bounded time, from any thread."""
