"""Watching a turn in its cell."""

from __future__ import annotations

from .._base.errors import IFlowError
from .._base.ipython import in_notebook
from .._data.messages import PermissionRequest
from .._data.reply import Reply
from .._run import Run
from ._display import INTERVAL, LiveDisplay, watching
from ._person import settle
from ._views import can_render

_STOPPED = "Stopped. The conversation is kept."


def watch(run: Run) -> Reply:
    """Show a turn in this cell as it happens, and return what `run.wait()` does.

    The stop button cancels the turn, leaves the reply so far on show, and ends the cell.

    >>> reply = watch(client.send("Fix the failing test"))
    """
    if not isinstance(run, Run):
        raise TypeError(f"watch() takes what client.send() returns, not {type(run).__name__}.")
    display = None
    outer = watching.get()
    try:
        if in_notebook() and can_render():  # a terminal cannot redraw
            display = LiveDisplay()
        watching.set(display)
        _follow(run, display)
        return run.wait()
    except KeyboardInterrupt as interrupt:
        # IPython shows this in place of a traceback through the library.
        vars(interrupt)["_render_traceback_"] = lambda: [_STOPPED]
        raise
    finally:
        watching.set(outer)
        run.cancel()
        if display:
            display.finish(_outcome(run))


def _follow(run: Run, display: LiveDisplay | None) -> None:
    for messages in run.batches(INTERVAL):
        if display:
            display.add(messages)
        for message in messages:
            if isinstance(message, PermissionRequest):  # permission_mode="manual"
                settle(message)


def _outcome(run: Run) -> Reply:
    """The reply of a turn, however that ended."""
    try:
        return run.wait()
    except IFlowError as error:
        return Reply(error=error) if error.reply is None else error.reply
