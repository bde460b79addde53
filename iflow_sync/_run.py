"""Reading a turn. All user code runs here, on the thread that reads."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from queue import Empty
from typing import Any

from ._base.deadline import NEVER, Deadline
from ._base.errors import IFlowError, IncompleteReplyError, fresh
from ._base.ipython import cancel_if_cell_is_stopped
from ._conversation import Conversation
from ._data.callbacks import Callbacks, Job
from ._data.messages import (
    AssistantMessage,
    ErrorMessage,
    Message,
    TaskFinishMessage,
    ToolCallMessage,
    ToolResultMessage,
    UnknownMessage,
    UsageMessage,
)
from ._data.reply import Reply
from ._data.values import Usage
from ._turns.turn import Turn

_BRIEF = 0.05
_TIME_TO_READ_ON = 2.0  # for a thread to come to its run, before a waiting one reads it
_LONGEST_BATCH = 1000
_PAUSE = UnknownMessage(None)  # for `batches`: nothing more is ready, or user code is next


class Cursor:
    """The one position in a turn that all of its views share."""

    def __init__(self, turn: Turn, conversation: Conversation, callbacks: Callbacks) -> None:
        self.turn = turn
        self.thread = threading.current_thread()
        """The thread that last read the turn, or else started it."""
        self.is_begun = self.is_done = self._is_read_ahead = self._is_usage_reported = False
        self._readers: set[object] = set()  # one for each loop that is going through the turn
        self._conversation = conversation
        self._callbacks = callbacks
        self._backlog: deque[Message] = deque()  # delivered to callbacks, but not yet yielded
        self._job: Job | None = None  # taken from the queue, but not yet run
        self._tools_seen: set[str] = set()
        self._handover = threading.Lock()  # held while the turn is read into the backlog
        self._ending = threading.Lock()

    def messages(self, interval: float | None = None) -> Generator[Message, None, None]:
        self._conversation.check_not_inherited()
        self._conversation.check_not_in_callback()
        reader = object()
        try:
            self._readers.add(reader)
            with self._handover:
                self.thread, self.is_begun = threading.current_thread(), True
            if not self.is_done:
                cancel_if_cell_is_stopped(self)
                backlog = self._backlog
                while backlog:
                    yield backlog.popleft()
                yield from self._read(interval)
                while backlog:
                    yield backlog.popleft()
            self.is_done = True
        finally:
            self._readers.discard(reader)
        if (reply := self.turn.reply) is not None and (error := _fault(reply)):
            try:
                raise error
            finally:
                del error  # its traceback holds this frame, and the cycle would keep the client

    def batches(self, interval: float) -> Generator[list[Message], None, None]:
        batch: list[Message] = []
        quiet = Deadline(interval, "")
        try:
            for message in self.messages(interval):
                if message is not _PAUSE:
                    batch.append(message)
                    if len(batch) < _LONGEST_BATCH:
                        continue
                if batch or not quiet.remaining():
                    quiet = Deadline(interval, "")
                    ready, batch = batch, []
                    yield ready
        except Exception:
            if batch:
                yield batch
            raise
        if batch:
            yield batch

    def wait(self) -> Reply:
        deque(self.messages(), maxlen=0)
        assert self.turn.reply is not None
        return self.turn.reply

    def cancel(self) -> None:
        if not self._conversation.is_inherited:
            self.turn.cancel()

    @property
    def is_mine(self) -> bool:
        return self.thread is threading.current_thread() or not self.thread.is_alive()

    @property
    def is_read_elsewhere(self) -> bool:
        return bool(self._readers) and not self.is_mine

    def set_aside(self, deadline: Deadline) -> None:
        """Read the turn to its end, to make way for the next, unless another thread is going to.

        Its messages stay readable.
        """
        turn, grace = self.turn, Deadline(_TIME_TO_READ_ON, "")
        while not (self.is_done or self._is_read_ahead) and deadline.remaining():
            if self.is_mine or not (self._readers or turn.settled.is_set or grace.remaining()):
                self._read_ahead(deadline)
            elif turn.settled.wait(min(_BRIEF, deadline.remaining())):
                return
            if self._readers:
                turn.patience()  # a reader that is stuck in its loop does not look at the clock
                grace = Deadline(_TIME_TO_READ_ON, "")

    def _read_ahead(self, deadline: Deadline) -> None:
        """Read into the backlog, until the end or until the turn's own reader comes back."""
        turn = self.turn
        with self._handover:
            is_mine = self.is_mine
            if self.is_done or (self._readers and not is_mine):
                return
            if is_mine and self.is_begun:
                turn.cancel()
            for message in self._read(_BRIEF):
                if message is not _PAUSE:
                    self._backlog.append(message)
                if not deadline.remaining() or (self._readers and not is_mine):
                    return
            self._is_read_ahead = True
        if not self.is_begun and turn.reply is not None and turn.reply.error:
            turn.options.log.warning("A turn that nobody read failed: %s", turn.reply.error)

    def _read(self, interval: float | None) -> Iterator[Message]:
        """Yield messages until the turn ends, and leave its closing ones in the backlog."""
        turn, take = self.turn, self.turn.queue.get_nowait
        is_plain = None if self._callbacks.on_message or turn.hooks else AssistantMessage
        may_wait = interval is None
        item: Any = None
        while True:
            try:
                if self._job is not None:
                    job, self._job = self._job, None
                    self._run(job, self._callbacks)
                try:
                    item, size = take()
                except Empty:
                    item, size = self._wait(interval) if may_wait or item is _PAUSE else (_PAUSE, 0)
                turn.bytes_taken += size
                if type(item) is not is_plain and item is not _PAUSE:
                    if item is None:
                        turn.queue.put((None, 0))  # for whoever reads next
                        self._close_out()
                        return
                    if isinstance(item, Message):
                        self._deliver(item)
                    else:
                        self._job, item = item, _PAUSE
                        if may_wait:
                            continue
            except BaseException:  # Ctrl-C, or an exception in user code
                self.cancel()
                raise
            yield item

    def _wait(self, interval: float | None) -> tuple[Message | Job | None, int]:
        turn, limit = self.turn, NEVER if interval is None else Deadline(interval, "")
        # Most waits are short, so the idle clock is looked at only after a first brief one.
        seconds = min(_BRIEF, interval or _BRIEF)
        while True:
            self._conversation.check_not_inherited()
            has_ended = turn.reply is not None
            try:
                return turn.queue.get(True, seconds)
            except Empty:
                if has_ended:  # a Ctrl-C took the end mark
                    return None, 0
            seconds = min(turn.patience(), limit.remaining())
            if not limit.remaining():
                return _PAUSE, 0

    def _close_out(self) -> None:
        reply = self.turn.reply
        if reply is None or not self._ending.acquire(blocking=False):
            return
        closing: list[Message] = [] if reply.usage is None else [UsageMessage(reply.usage)]
        error = _fault(reply)
        closing.append(ErrorMessage(error) if error else TaskFinishMessage(reply.stop_reason))
        self._backlog.extend(closing)
        for message in closing:
            self._deliver(message)

    def _deliver(self, message: Message) -> None:
        callbacks = self._callbacks
        self._run(callbacks.on_message, message)
        if isinstance(message, ToolCallMessage):
            if message.id not in self._tools_seen:
                self._tools_seen.add(message.id)
                self._run(callbacks.on_tool_use, message)
        elif isinstance(message, ToolResultMessage):
            self._run(callbacks.on_tool_result, message)
        elif isinstance(message, UsageMessage):
            self._report(message.usage)
        elif isinstance(message, ErrorMessage):
            self._run(callbacks.on_error, message.error)
        if self.turn.hooks:
            self._run(self.turn.hooks.on_message, message)

    def report_unread_usage(self) -> None:
        """For a turn that is left unread for good: its tokens were spent all the same."""
        conversation = self._conversation
        is_left = not (self.is_done or conversation.in_callback or conversation.is_inherited)
        if is_left and self.is_mine and (usage := self.turn.total_usage()):
            self._report(usage)

    def _report(self, usage: Usage) -> None:
        if not self._is_usage_reported:
            self._is_usage_reported = True
            self._run(self._callbacks.on_usage, usage)

    def _run(self, user_code: Callable[[Any], object] | None, argument: object) -> None:
        if user_code is not None:
            thread, in_callback = threading.get_ident(), self._conversation.in_callback
            try:
                in_callback.add(thread)
                self.turn.in_user_code = True
                user_code(argument)
            finally:
                self.turn.in_user_code = False
                in_callback.discard(thread)


def _fault(reply: Reply) -> IFlowError | None:
    """The error that even `wait()` raises. An incomplete reply has none."""
    error = reply.error
    return failure(reply, error) if error and not isinstance(error, IncompleteReplyError) else None


def failure(reply: Reply, error: IFlowError) -> IFlowError:
    """The error to raise for a reply that failed."""
    raised = fresh(error)
    raised.reply = reply
    return raised


def whole(reply: Reply) -> Reply:
    if reply.error:
        raise failure(reply, reply.error)
    return reply


class Run:
    """A turn under way. Iterate over it for its messages, or `wait()` for its reply."""

    def __init__(self, cursor: Cursor, client: object) -> None:
        self._cursor = cursor
        self._client = client  # which keeps the agent alive

    def __iter__(self) -> Generator[Message, None, None]:
        yield from self._cursor.messages()

    def batches(self, interval: float) -> Generator[list[Message], None, None]:
        """Yield lists of the messages that are ready, with no added delay.

        After `interval` seconds of silence the list is empty, which is the moment for a heartbeat.
        """
        if not interval > 0:
            raise ValueError(f"The interval is more than 0 seconds, not {interval!r}.")
        yield from self._cursor.batches(interval)

    def wait(self) -> Reply:
        """Read the rest of the turn. A failure raises; an incomplete reply has `ok` false."""
        return self._cursor.wait()

    def cancel(self) -> None:
        """Stop this turn, from any thread. Nothing happens if it is over."""
        self._cursor.cancel()

    def __repr__(self) -> str:
        reply = self._cursor.turn.reply
        return f"<Run {'running' if reply is None else reply.status}>"
