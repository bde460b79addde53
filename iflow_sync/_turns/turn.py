"""One turn, between the threads that produce its messages and the caller who reads them.

A turn stops in two ways. It *ends* when its `reply` is fixed and the reader is told. It *settles*
when the other end has stopped working on it, so that the next prompt may go. They usually happen
together, but a time-out ends a turn at once and leaves it to settle a little later.

No method here blocks or runs user code, so each can be called from any thread.
"""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from attrs import evolve

from .._base.deadline import NEVER, SLICE, Deadline, later
from .._base.errors import IFlowError, IncompleteReplyError, ProtocolError, fresh
from .._base.threads import Latch
from .._data.callbacks import Job
from .._data.enums import StopReason, ToolCallStatus
from .._data.messages import (
    AssistantMessage,
    Message,
    PermissionRequest,
    StateMessage,
    ToolCallMessage,
    answer_piece,
)
from .._data.options import Options
from .._data.prompt import Prompt
from .._data.reply import Reply
from .._data.values import Usage
from .gate import Gate
from .record import Record

if TYPE_CHECKING:
    from .hooks import TurnHooks

_T = TypeVar("_T")

CANCEL_GRACE = 5.0
"""Seconds that the other end gets to confirm a cancel, before the conversation is given up."""

_CUT_SHORT: dict[str, str] = {
    StopReason.MAX_TOKENS: "it reached the token limit. Raise max_tokens=, or ask for less",
    StopReason.MAX_TURN_REQUESTS: "it reached the limit on model calls. Raise max_turns=",
    StopReason.MAX_BUDGET: "the conversation has spent its budget. Raise max_budget_usd=",
    StopReason.REFUSAL: "the model refused. Reword the prompt",
    StopReason.DENIED: "the agent would not go on without a tool that was denied. "
    "Allow it with auto_approve= or on_permission_request=",
    StopReason.CANCELLED: "the agent cancelled it",
    StopReason.ERROR: "the agent stopped on an error",
}


class Driver(Protocol):
    """The part of a backend that a turn calls. Only `abandon` may block."""

    session_id: str | None

    def send(self, turn: Turn, prompt: Prompt) -> None: ...
    def cancel(self, turn: Turn) -> None: ...
    def abandon(self) -> None: ...


class Turn(Record):
    def __init__(
        self,
        prompt: Prompt,
        options: Options,
        gate: Gate,
        driver: Driver,
        *,
        spent: float = 0.0,
        review: Callable[[Turn], object] | None = None,
    ) -> None:
        super().__init__(prompt)
        self.options = options
        self.queue: queue.SimpleQueue[tuple[Message | Job | None, int]] = queue.SimpleQueue()
        """Items with their size on the wire; `None` marks the end."""
        self.bytes_put = self.bytes_taken = 0
        self.pulse = 0
        """Counts signs of life, to tell a quiet agent from a busy one."""
        self.in_user_code = False
        self.reply: Reply | None = None
        self.settled = Latch()
        self.usage: Usage | None = None
        self.model_calls: int | None = None
        self.model_outcome: IFlowError | str | None = None
        """The failure or stop reason that the relay saw in the latest model call."""
        self.model_arguments: dict[str, dict[str, Any]] = {}
        """By call id, the arguments that the relay saw the model give its latest tool calls."""
        self.denied: list[PermissionRequest] = []
        self.open_requests: dict[object, Callable[[], bool]] = {}
        """The permission requests put to the user, each with whether it is still open."""
        self.on_unanswered: Callable[[], object] | None = None
        """Stops the turn at `permission_timeout`, if it must not go on after a denial."""
        self.hooks: TurnHooks | None = None
        if options.hooks:
            from . import hooks

            self.hooks = hooks.TurnHooks(
                options, lambda: driver.session_id, self.denied, lambda: not self.stopping
            )
        self._value: Any = None
        self.stopping: str | None = None
        """The stop reason that the turn will have, once a cancel is under way."""
        self.gate = gate
        self._driver = driver
        self._spent = spent
        self._review = review
        self._reviewed: tuple[str, str | None] = StopReason.END_TURN, None
        self._signs_seen = -1
        self._idle = NEVER
        self._began = time.monotonic()
        self._lock = threading.RLock()
        self._agent_is_working = False
        self._changed_state = False
        self._unanswered: set[Callable[[], object]] = set()
        self._timers: set[threading.Timer] = set()

    # What a backend reports.

    def say(self, text: str, size: int = 0) -> None:
        # This runs once per streamed chunk, so it spells out what `Record.say` and `_put` do.
        pieces = self._pieces
        if pieces is None:
            text = self._begin_passage(text) + text
        else:
            pieces.append(text)
        if self.reply is None:
            self.queue.put((answer_piece(text), size))
            self.bytes_put = put = self.bytes_put + size
            if put - self.bytes_taken > self.options.max_buffer_size:
                self._overflow()

    def emit(self, message: Message, size: int = 0) -> None:
        if type(message) is not AssistantMessage:
            super().emit(message)
            self._changed_state |= isinstance(message, StateMessage)
        self._put(message, size)

    def count(self, usage: Usage | None, model_calls: int = 0) -> None:
        """Add to the turn's usage."""
        with self._lock:
            if usage is not None:
                self.usage = usage + self.usage
            if model_calls:
                self.model_calls = (self.model_calls or 0) + model_calls

    def total_usage(self) -> Usage | None:
        usage, prices = self.usage, self.options.prices
        cost = prices.cost(usage) if usage and prices else None
        return evolve(usage, estimated_cost=cost) if usage and cost is not None else usage

    def stop_at_limit(self) -> bool:
        """Call before the model is asked again. Stops the turn if its calls or budget are spent."""
        max_turns, budget = self.options.max_turns, self.options.max_budget_usd
        if max_turns is not None and (self.model_calls or 0) >= max_turns:
            self.cancel(StopReason.MAX_TURN_REQUESTS)
        elif budget is not None:
            cost = (self.total_usage() or Usage()).estimated_cost or 0
            if self._spent + cost >= budget:
                self.cancel(StopReason.MAX_BUDGET)
        return self.stopping is not None

    def finish(self, stop_reason: str, finish_reason: str | None = None) -> None:
        """The other end has finished with the prompt."""
        with self._lock:
            self._agent_is_working = False
            review = self._review
            if review and not self.stopping and stop_reason not in _CUT_SHORT:
                self._reviewed = stop_reason, finish_reason
                self.call(lambda _: self.reply is None and review(self))
            else:
                self.conclude(stop_reason, finish_reason)

    def accept(self, value: Any) -> None:
        """End a turn that is under review. A review may also `send` a follow-up, or `fail`."""
        self._value = value
        self.conclude(*self._reviewed)

    def fail(self, error: IFlowError) -> None:
        """The other end has failed, and is no longer working on the prompt."""
        with self._lock:
            self._agent_is_working = False
            if self.stopping is None:
                self._end(StopReason.ERROR, None, error)
            self.conclude(StopReason.CANCELLED)

    # What a backend asks.

    def call(self, job: Job, size: int = 0) -> None:
        """Have the thread that reads the turn run `job`."""
        self._put(job, size)

    def expect(
        self, respond: Callable[[_T], None], otherwise: _T
    ) -> tuple[Callable[[_T], bool], Callable[[], bool]]:
        """Make a function that responds once only, and one that says if it is still to do.

        If the turn stops first, the response is `otherwise`.
        """

        def answer(value: _T) -> bool:
            with self._lock:
                if withdraw not in self._unanswered:
                    return False
                self._unanswered.remove(withdraw)
                self.pulse += 1
                respond(value)
                return True

        def withdraw() -> None:
            answer(otherwise)

        with self._lock:
            self._unanswered.add(withdraw)
            if self.stopping or self.reply is not None:
                withdraw()
        return answer, lambda: withdraw in self._unanswered

    def after(self, seconds: float, action: Callable[[], None]) -> threading.Timer:
        """Run `action` later, unless the turn has settled by then."""
        with self._lock:
            timer = later(seconds, action)
            self._timers.add(timer)
            if self.settled.is_set:
                timer.cancel()
            return timer

    @property
    def awaits_permission(self) -> bool:
        return any(is_open() for is_open in list(self.open_requests.values()))

    @property
    def is_paused(self) -> bool:
        """Whether user code or a person is awaited, rather than the agent."""
        return self.in_user_code or (self.gate.hands_over and self.awaits_permission)

    # What the caller's side does.

    def limit(self, deadline: Deadline) -> None:
        if deadline is not NEVER:
            self.after(deadline.remaining(), lambda: self.abort(deadline.error("turn")))

    def send(self, prompt: Prompt) -> None:
        """Send the turn's prompt, or a follow-up to it, unless the turn is stopping."""
        with self._lock:
            self._agent_is_working = False
            if self.reply is None and not self.stop_at_limit():
                self._agent_is_working, self.model_outcome = True, None
                self.part()
                self._driver.send(self, prompt)
            else:
                self.conclude(StopReason.CANCELLED)

    def cancel(self, stop_reason: str = StopReason.CANCELLED) -> None:
        """Ask the other end to stop. The turn ends when it has, or has had its time."""
        with self._lock:
            if self.stopping or self.settled.is_set:
                return
            self.stopping = stop_reason
            if not self._agent_is_working:
                self.conclude(stop_reason)
                return
            self.after(CANCEL_GRACE, self._give_up)
            self._driver.cancel(self)
            self._withdraw_answers()

    def abort(self, error: IFlowError) -> None:
        """End the turn with this error now, and cancel the work."""
        with self._lock:
            self._end(StopReason.ERROR, None, error)
            self.cancel()

    def conclude(self, stop_reason: str, finish_reason: str | None = None) -> None:
        """End and settle the turn. The other end is not working on it."""
        with self._lock:
            reason = self.stopping or stop_reason
            self.settled.set()
            self._end(reason, finish_reason or stop_reason, self._shortfall(reason))
            for timer in self._timers:
                timer.cancel()
            self._timers.clear()
            self._review = None

    def patience(self) -> float:
        """How long a waiter may block before asking again. Aborts a turn that has gone silent."""
        signs = self.pulse + self.bytes_put
        if signs != self._signs_seen or self.is_paused:
            self._signs_seen = signs
            self._idle = Deadline(self.options.idle_timeout, "idle_timeout")
        elif not self._idle.remaining():
            self._signs_seen = -1
            self.abort(self._idle.error("idle"))
        return min(SLICE, self._idle.remaining())

    # The rest is private.

    def _put(self, item: Message | Job, size: int) -> None:
        if self.reply is None:
            self.queue.put((item, size))
            self.pulse += 1
            if size:
                self.bytes_put += size
                if self.bytes_put - self.bytes_taken > self.options.max_buffer_size:
                    self._overflow()

    def _overflow(self) -> None:
        self.abort(
            ProtocolError(
                f"More than {self.options.max_buffer_size} bytes of this turn are waiting to be "
                "read. Read its messages sooner, or raise max_buffer_size=."
            )
        )

    def _withdraw_answers(self) -> None:
        for withdraw in list(self._unanswered):
            withdraw()

    def _give_up(self) -> None:
        if not self.settled.is_set:
            self._driver.abandon()
            self.conclude(StopReason.CANCELLED)

    def _shortfall(self, stop_reason: str) -> IFlowError | None:
        if self.reply is not None or self.stopping == StopReason.CANCELLED:
            return None
        if stop_reason in _CUT_SHORT:
            return IncompleteReplyError(f"The turn is incomplete: {_CUT_SHORT[stop_reason]}.")
        if self.has_words:
            return None
        denied = {request.id for request in self.denied}
        finished = (ToolCallStatus.COMPLETED, ToolCallStatus.FAILED)
        if (
            any(c.status in finished and c.id not in denied for c in self.calls.values())
            or self._changed_state
            or (self.prompt and self.prompt.is_command)
        ):
            return None
        return IncompleteReplyError(
            "The turn produced nothing. Some agents hide a model's error this way: "
            "check api_key=, base_url= and model=."
        )

    def _close_open_calls(self) -> None:
        """Agents leave a refused call open for ever."""
        denied = {request.id for request in self.denied}
        for call in list(self.calls.values()):
            if isinstance(call, ToolCallMessage):
                status = ToolCallStatus.FAILED if call.id in denied else ToolCallStatus.CANCELLED
                self.emit(call.finished(status))

    def _end(self, stop_reason: str, finish_reason: str | None, error: IFlowError | None) -> None:
        if self.reply is not None:
            return
        if self.calls:
            self._close_open_calls()
        self.compact()
        text = self.text
        if error is not None:
            error = fresh(error)
            error.partial = error.partial or text
        self.reply = Reply(
            text,
            final=self.final,
            value=self._value,
            error=error,
            stop_reason=stop_reason,
            finish_reason=finish_reason,
            usage=self.total_usage(),
            tool_calls=tuple(self.calls.values()),
            denied=tuple(self.denied),
            plan=self.plan,
            num_turns=self.model_calls,
            duration_ms=round((time.monotonic() - self._began) * 1000),
            session_id=self._driver.session_id,
        )
        if self._unanswered and not self._agent_is_working:
            self._withdraw_answers()
        self.queue.put((None, 0))
