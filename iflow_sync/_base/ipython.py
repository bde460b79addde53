"""The IPython shell that this program runs in, reached without importing IPython."""

from __future__ import annotations

import sys
import threading
import weakref
from typing import Any

_begun_in_cell: weakref.WeakSet[Any] = weakref.WeakSet()


def running_shell() -> Any:
    """IPython's shell, or `None`."""
    find = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return find() if find else None


def in_notebook() -> bool:
    """Whether the shell is a kernel's, and not a terminal's."""
    return hasattr(running_shell(), "kernel")


def cancel_if_cell_is_stopped(work: Any) -> None:
    """The stop button may strike in the body of a user's loop, which a generator cannot see."""
    if (shell := running_shell()) and threading.current_thread() is threading.main_thread():
        shell.events.register("post_run_cell", _after_cell)  # it keeps one of each
        _begun_in_cell.add(work)


def _after_cell(result: Any) -> None:
    begun = list(_begun_in_cell)
    _begun_in_cell.clear()
    if result and isinstance(result.error_in_exec, KeyboardInterrupt):
        for work in begun:
            work.cancel()
