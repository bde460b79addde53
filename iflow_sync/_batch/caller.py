"""Carries the callbacks and tool calls of a batch's jobs to the thread that iterates it.

A job keeps its slot while it waits for that thread. So whenever the thread waits, for any batch
or for a slot, it runs the calls of all the batches that it reads. Otherwise one `map` that feeds
another, or a `pool.chat()` in the loop, would wait for ever.
"""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from attrs import asdict, field, frozen

from .._base import fork as _fork
from .._base.deadline import SLICE, Deadline
from .._base.threads import Latch
from .._data.callbacks import Callbacks
from .._tools.definition import Tool

if TYPE_CHECKING:
    from .._schemas.json_schema import Shape

_GLANCE = 0.01


class _Bell:
    """Wakes one thread. A Ctrl-C cannot leave it locked, as it can a `threading.Event`."""

    def __init__(self) -> None:
        self._silence = threading.Lock()

    def ring(self) -> None:
        with suppress(RuntimeError):  # it is ringing already
            self._silence.release()

    def hear(self, seconds: float) -> None:
        self._silence.acquire(timeout=seconds)


class _Desk(threading.local):
    """A thread's batches, and what wakes it when one of them has news."""

    def __init__(self) -> None:
        self.callers: weakref.WeakSet[Caller] = weakref.WeakSet()
        self.bell = _Bell()

    def after_fork(self) -> None:
        self.callers, self.bell = weakref.WeakSet(), _Bell()


_desk = _Desk()
_fork.watch(_desk)


@frozen
class _CarriedTool(Tool):
    original: Tool = field(kw_only=True)

    def _shape(self) -> Shape:  # a function's arguments still arrive as their types
        return self.original._shape()


class Caller:
    """The thread that iterates one batch, as its jobs see it."""

    def __init__(self) -> None:
        self._calls: deque[tuple[Callable[[Any], Any], Any, SimpleQueue[Any]]] = deque()
        self._in_call: threading.Thread | None = None
        self._waiting: set[threading.Thread] = set()
        self.is_gone = False
        self._bell = _desk.bell

    def arrive(self) -> None:
        """This thread iterates the batch from now on."""
        self._bell = _desk.bell
        _desk.callers.add(self)

    def wake(self) -> None:
        self._bell.ring()

    def holding_up(self, job: threading.Thread) -> threading.Thread | None:
        """The thread that must return from a call before this job can go on."""
        return self._in_call if job in self._waiting else None

    def leave(self) -> None:
        """Run no more calls. The turns are over by now, so no agent sees the `None` they get."""
        self.is_gone = True
        while self._calls:
            self._answer_next(lambda function, argument: None)

    def adapt(self, callbacks: Callbacks) -> Callbacks:
        handlers = asdict(callbacks, recurse=False)
        tools: dict[str, Tool] = {}
        for name, tool in handlers.pop("tools").items():
            fields = asdict(tool, recurse=False)
            fields["execute"] = self._carried(tool.execute)
            tools[name] = _CarriedTool(**fields, original=tool)
        carried = {name: self._carried(f) for name, f in handlers.items() if f is not None}
        return Callbacks(**carried, tools=tools)

    def _carried(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def call(argument: Any) -> Any:
            answer: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
            self._calls.append((function, argument, answer))
            self.wake()
            self._waiting.add(job := threading.current_thread())
            try:
                while not self.is_gone:
                    try:
                        result, error = answer.get(timeout=SLICE)
                    except Empty:
                        continue
                    if error is not None:
                        raise error
                    return result
                return None
            finally:
                self._waiting.discard(job)

        return call

    def serve(self) -> None:
        if self._bell is _desk.bell and not self._in_call and not self.is_gone:
            try:
                self._in_call = threading.current_thread()
                for _ in range(len(self._calls)):
                    self._answer_next(lambda function, argument: function(argument))
            finally:
                self._in_call = None

    def _answer_next(self, run: Callable[[Any, Any], Any]) -> None:
        try:
            function, argument, answer = self._calls.popleft()
        except IndexError:  # `leave` on another thread took it
            return
        try:
            answer.put((run(function, argument), None))
        except BaseException as error:
            answer.put((None, error))
            if not isinstance(error, Exception):
                raise


def serve() -> None:
    """Run the calls that wait for this thread."""
    _desk.bell.hear(0)
    for caller in list(_desk.callers):
        caller.serve()


def await_news(seconds: float = SLICE) -> None:
    """Wait until one of this thread's batches has had news since the last `serve`."""
    _desk.bell.hear(seconds)


def wait_serving(event: Latch, seconds: float) -> bool:
    """`event.wait`, for a thread that may be in the middle of a batch."""
    if all(caller.is_gone for caller in _desk.callers):
        return event.wait(seconds)
    deadline = Deadline(seconds, "")
    while not event.is_set and deadline.remaining():
        serve()
        await_news(_GLANCE)
    _desk.bell.ring()  # what woke this wait may have been meant for an outer one
    return event.is_set
