"""The output of a cell that a turn keeps redrawing."""

from __future__ import annotations

import time
from contextvars import ContextVar
from importlib import import_module
from typing import Any

from .._base.ipython import running_shell
from .._data.messages import Message, ToolCallMessage
from .._data.reply import Reply
from ._progress import Progress
from ._views import View

INTERVAL = 0.1
_REST_PER_SECOND_DRAWN = 9
_MOST_EARLY_DRAWS = 10
_BLANK = View("", "")

watching: ContextVar[LiveDisplay | None] = ContextVar("watching", default=None)


def show(view: object, **how: Any) -> Any:
    if running_shell() is None:
        return print(view)
    return import_module("IPython.display").display(view, **how)


class LiveDisplay:
    def __init__(self) -> None:
        self._progress = Progress()
        self._handle = show(self._progress.view(), display_id=True)
        self._is_stale = self._is_overtaken = False
        self._due = 0.0
        self._early_draws = 0

    def add(self, messages: list[Message]) -> None:
        self._progress.add(messages)
        self._is_stale |= bool(messages)
        if time.monotonic() >= self._due:
            self._early_draws = max(0, self._early_draws - 1)
            self._catch_up()
        elif self._early_draws < _MOST_EARLY_DRAWS and ToolCallMessage in map(type, messages):
            # A Python tool is about to take this thread, for who knows how long.
            self._early_draws += 1
            self._catch_up()

    def make_way(self) -> None:
        """Be up to date for a question that is about to be put, and then go on below it."""
        self._catch_up()
        self._is_overtaken = True

    def _draw(self, view: View | Reply) -> None:
        if self._is_overtaken:
            self._handle.update(_BLANK)
            self._handle, self._is_overtaken = show(view, display_id=True), False
        else:
            self._handle.update(view)

    def _catch_up(self) -> None:
        if self._is_stale:
            began = time.monotonic()
            self._draw(self._progress.view())
            now = time.monotonic()
            self._due = now + max(INTERVAL, (now - began) * _REST_PER_SECOND_DRAWN)
            self._is_stale = False

    def finish(self, reply: Reply) -> None:
        self._draw(reply)
        events = running_shell().events

        def show_once(outcome: Any) -> None:
            events.unregister("post_run_cell", show_once)
            if outcome is not None and outcome.result is reply:  # shown again, as the cell's value
                self._handle.update(_BLANK)

        events.register("post_run_cell", show_once)
