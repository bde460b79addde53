"""The life of one conversation: connecting, taking turns one at a time, and closing."""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from attrs import evolve

from ._backends import Backend, backend_for
from ._base import fork as _fork
from ._base.deadline import NEVER, SLICE, Deadline
from ._base.errors import (
    AgentConnectionError,
    AgentError,
    IFlowError,
    UnsupportedOptionError,
    fresh,
    without_frames,
)
from ._base.threads import spawn
from ._data.enums import HookEventType, Status
from ._data.prompt import Prompt
from ._data.values import Usage
from ._turns.turn import Turn

_T = TypeVar("_T")
_CLOSED = "The client is closed. Make a new Client; session_id= goes on with the conversation."
_INHERITED = "This client was connected before the process forked. Make a new Client in the child."


class Conversation:
    """Holds no user code and no `Client`, so that a finalizer can close it."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.turn: Turn | None = None
        self.in_callback: set[int] = set()
        """The threads that are inside this conversation's callbacks and tools."""
        self.must_be_private = False
        self.on_close: Callable[[], None] | None = None
        self._earlier_usage: Usage | None = None
        self._connect_error: IFlowError | None = None
        self._is_touched = self._is_open = False
        self._over: str | None = None
        self._floor = threading.RLock()  # held while connecting, and while a turn is started
        _fork.watch(self)

    @property
    def usage(self) -> Usage | None:
        earlier, turn = self._earlier_usage, self.turn
        current = turn.total_usage() if turn else None
        return current + earlier if current else earlier

    @property
    def error(self) -> IFlowError | None:
        reply = self.turn.reply if self.turn else None
        failure = reply.error if reply is not None else None
        return failure or (None if self._over else self.backend.lost) or self._connect_error

    @property
    def status(self) -> Status:
        turn = self.turn
        if turn is not None and turn.reply is None:
            return Status.WAITING_FOR_PERMISSION if turn.awaits_permission else Status.RUNNING
        return Status.IDLE if self.error is None else Status.ERROR

    @property
    def is_unused(self) -> bool:
        return not (self._is_open or self._over)

    def deadline(self, sooner: Deadline = NEVER) -> Deadline:
        return Deadline(self.backend.options.connect_timeout, "connect_timeout").or_sooner(sooner)

    def check_usable(self) -> None:
        if self._over:
            raise AgentConnectionError(self._over)

    @property
    def is_inherited(self) -> bool:
        return self._over == _INHERITED

    def check_not_inherited(self) -> None:
        if self.is_inherited:
            raise AgentConnectionError(_INHERITED)

    def check_not_in_callback(self) -> None:
        if threading.get_ident() in self.in_callback:
            raise IFlowError(
                "A callback or tool cannot wait for its own conversation, which is waiting for it. "
                "Use another Client there, or wait until the turn is over."
            )

    def with_floor(self, deadline: Deadline, action: Callable[..., _T], *arguments: Any) -> _T:
        """Run `action` while other threads are kept from connecting or starting a turn."""
        self.check_usable()
        self.check_not_in_callback()
        taken: list[bool] = []
        try:
            # `extend` notes the outcome in C, where Ctrl-C cannot come between the two.
            taken.extend(map(self._floor.acquire, [False]))
            while not taken[-1]:
                if not (left := deadline.remaining()):
                    raise deadline.error("previous turn")
                taken.extend(map(self._floor.acquire, [True], [min(left, SLICE)]))
            self.check_usable()
            return action(*arguments)
        finally:
            if taken and taken[-1]:
                self._floor.release()

    def connected(self, limit: Deadline = NEVER, *, in_session: bool = True) -> Backend:
        """The backend, connected first if need be. After a failure the next call tries afresh."""
        self.check_usable()
        if not self._is_open:
            self.with_floor(limit, self._connect, limit, in_session)
        return self.backend

    def _connect(self, limit: Deadline, in_session: bool) -> None:
        if self._is_open:
            return
        backend, self._connect_error = self.backend, None
        try:
            is_first, self._is_touched = not self._is_touched, True
            if is_first and backend.options.hooks:
                self._set_up_environment(limit)
            deadline = self.deadline(limit)
            if is_first:
                backend.attach(deadline)
            if in_session:
                backend.open(deadline)
                self._is_open = True
        except BaseException as error:
            backend.close()
            self.backend, self._is_touched = backend_for(backend.options), False
            if isinstance(error, IFlowError):
                self.check_usable()  # a close is the cause of whatever failed beside it
                self._connect_error = without_frames(error)
            raise

    def _set_up_environment(self, limit: Deadline) -> None:
        from ._turns.hooks import run_hooks

        event, backend = HookEventType.SET_UP_ENVIRONMENT, self.backend
        failure = run_hooks(
            event,
            backend.options,
            backend.session_id,
            is_wanted=lambda: not self._over and limit.remaining() > 0,
        )
        self.check_usable()
        if failure and not limit.remaining():
            raise limit.error(f"{event} hook")
        if failure:
            raise AgentError(f"The agent was not started, because {failure}")

    def begin(
        self,
        prompt: Prompt,
        deadline: Deadline,
        instructions: str = "",
        review: Callable[[Turn], None] | None = None,
    ) -> Turn:
        """Start a turn. The caller has the floor, and the turn before has settled."""
        backend, usage = self.backend, self.usage
        spent = (usage and usage.estimated_cost) or 0.0
        turn = Turn(prompt, backend.options, backend.gate, backend, spent=spent, review=review)
        self._earlier_usage, self.turn = usage, turn
        try:
            if prompt.attachments and not self._is_touched:
                backend.options.has_media |= prompt.has_media
            self.connected(deadline)
            if backend.lost:
                raise fresh(backend.lost)
            if self.must_be_private and not backend.is_private:
                raise UnsupportedOptionError(
                    "This server has one conversation for all its callers, so it cannot give a "
                    "prompt a new one. Use Client().chat() to take part in that one."
                )
            backend.prepare(prompt, self.deadline(deadline))
            if not turn.stop_at_limit():  # which is also true after an abort
                backend.records.append(turn.for_history())
            turn.limit(deadline)
            turn.send(evolve(prompt, text=prompt.text + instructions) if instructions else prompt)
        except BaseException as error:
            if isinstance(error, IFlowError):
                turn.abort(without_frames(error))
            turn.cancel()
            raise
        return turn

    def await_settling(self, deadline: Deadline) -> None:
        """Wait until the other end has finished with the last turn."""
        turn = self.turn
        while turn and not turn.settled.is_set and deadline.remaining():
            turn.settled.wait(min(turn.patience(), deadline.remaining()))
        if turn and not deadline.remaining():
            raise deadline.error("previous turn")
        self.check_usable()

    def abort(self) -> None:
        self.check_not_inherited()
        if turn := self.turn:
            turn.cancel()

    def close(self, discard: bool = False) -> None:
        if self._over:
            return
        try:
            self._over = _CLOSED
            self._release(discard)
        except KeyboardInterrupt:
            spawn("closer", self._release)  # each of its steps can be repeated
            raise

    def _release(self, discard: bool = False) -> None:
        try:
            turn = self.turn if self.turn and not self.turn.settled.is_set else None
            if turn:
                turn.abort(AgentConnectionError("The client was closed during the turn."))
            if discard and self._is_open:
                self.backend.discard()
            self.backend.close()
            if turn:
                turn.fail(AgentConnectionError(_CLOSED))
        finally:
            if self.on_close:
                self.on_close()

    def close_dropped(self) -> None:
        """The collector strikes on any thread, under any lock, so it must not do the work."""
        if not self._over and _is_collecting():
            try:
                spawn("closer", self.close)
                return
            except RuntimeError:
                pass  # no thread can be started
        self.close()

    def after_fork(self) -> None:
        self._floor = threading.RLock()
        if self._is_touched:
            self._over = self._over or _INHERITED


def _is_collecting() -> bool:
    """Collections do not nest: one that is asked for during another does not happen."""
    before = gc.get_stats()
    gc.collect(0)
    return gc.get_stats() == before
