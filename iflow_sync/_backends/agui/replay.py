"""Tells the run that was asked for from the earlier ones that a server may send before it."""

from __future__ import annotations

from .history import new_id


class RunIds:
    def __init__(self, *, is_resumed: bool) -> None:
        self.current = ""
        self.known: set[str] = set()
        """The runs that are in the history already."""
        self._is_resumed = is_resumed
        self._server_echoes: bool | None = None

    def next(self) -> str:
        if self.current:
            self.known.add(self.current)
        self.current = new_id()
        return self.current

    def may_be_earlier(self, run_id: str | None) -> bool:
        """Some servers make up ids of their own, so a strange one proves nothing by itself."""
        if run_id == self.current:
            self._server_echoes = True
            return False
        return self._is_resumed if self._server_echoes is None else self._server_echoes

    def was_own(self) -> None:
        """Note that the run with a strange id turned out to be the one asked for."""
        self._server_echoes = False
