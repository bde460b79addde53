"""Reading a turn. All user code runs here, on the thread that reads."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from queue import Empty
from typing import Any

from ._callbacks import Callbacks, Job
from ._conversation import Conversation
from ._deadline import SLICE, Deadline
from ._errors import IFlowError, IncompleteReplyError, fresh
from ._messages import (
    AssistantMessage,
    ErrorMessage,
    Message,
    TaskFinishMessage,
    ToolCallMessage,
    ToolResultMessage,
    UsageMessage,
)
from ._reply import Reply
from ._turn import Turn


class Cursor:
    """The one position in a turn that all of its views share."""

    def __init__(self, turn: Turn, conversation: Conversation, callbacks: Callbacks) -> None:
        self.turn = turn
        self.thread = threading.current_thread()
        """The thread that last read the turn, or else started it."""
        self.is_begun = self.is_done = False
        self._conversation = conversation
        self._callbacks = callbacks
        self._backlog: deque[Message] = deque()  # delivered to callbacks, but not yet yielded
        self._tools_seen: set[str] = set()
        self._handover = (
            threading.Lock()
        )  # held while another caller reads the turn into the backlog
        self._ending = threading.Lock()

    def messages(self) -> Generator[Message, None, None]:
        self._conversation.check_not_inherited()
        self._conversation.check_not_in_callback()
        with self._handover:
            self.thread, self.is_begun = threading.current_thread(), True
        if not self.is_done or self._backlog:
            yield from self._read(self._backlog)
            while self._backlog:
                message = self._backlog.popleft()
                self.is_done = not self._backlog
                yield message
        self.is_done = True
        reply = self.turn.reply
        if reply is not None and reply.error and not isinstance(reply.error, IncompleteReplyError):
            raise failure(reply, reply.error)

    def wait(self) -> Reply:
        deque(self.messages(), maxlen=0)
        assert self.turn.reply is not None
        return self.turn.reply

    def cancel(self) -> None:
        if not self._conversation.is_inherited:
            self.turn.cancel()

    def set_aside(self, deadline: Deadline | None) -> None:
        """Read the turn to its end, to make way for the next, unless another thread is going to.

        Its messages stay readable.
        """
        with self._handover:
            if not self.is_done and self.is_mine:
                self._drain(deadline)

    @property
    def is_mine(self) -> bool:
        return self.thread is threading.current_thread() or not self.thread.is_alive()

    def _drain(self, deadline: Deadline | None) -> None:
        if self.is_begun:
            self.turn.cancel()
        messages: deque[Message] = deque()
        try:
            if deadline:
                self.turn.limit(deadline)
            messages.extend(self._read(deque()))
        finally:
            self._backlog.extendleft(reversed(messages))
        if not self.is_begun and self.turn.reply is not None and self.turn.reply.error:
            self.turn.options.log.warning(
                "A turn that nobody read failed: %s", self.turn.reply.error
            )

    def _read(self, backlog: deque[Message]) -> Iterator[Message]:
        """Yield messages until the turn ends, and leave its closing ones in the backlog."""
        turn, get = self.turn, self.turn.queue.get
        patience = min(SLICE, turn.options.idle_timeout or SLICE)
        is_plain = None if self._callbacks.on_message or turn.hooks else AssistantMessage
        item: Any
        while True:
            if backlog:
                yield backlog.popleft()
                continue
            try:
                try:
                    item, size = get(True, patience)
                except Empty:
                    item, size = self._await_item()
                turn.bytes_taken += size
                if type(item) is not is_plain:
                    if item is None:
                        turn.queue.put((None, 0))  # for whoever reads next
                        self._close_out()
                        return
                    if not isinstance(item, Message):
                        self._run(item, self._callbacks)
                        continue
                    self._deliver(item)
            except BaseException:  # Ctrl-C, or an exception in user code
                self.cancel()
                raise
            yield item

    def _await_item(self) -> tuple[Message | Job | None, int]:
        taken: list[tuple[Message | Job | None, int]] = []

        def attempt(seconds: float) -> bool:
            self._conversation.check_not_inherited()
            has_ended = self.turn.reply is not None
            try:
                taken.append(self.turn.queue.get(True, seconds))
            except Empty:
                if has_ended:  # a Ctrl-C took the end mark
                    taken.append((None, 0))
            return bool(taken)

        self.turn.wait_for(attempt)
        return taken[0]

    def _close_out(self) -> None:
        reply = self.turn.reply
        if reply is None or not self._ending.acquire(blocking=False):
            return
        closing: list[Message] = [] if reply.usage is None else [UsageMessage(reply.usage)]
        if reply.error and not isinstance(reply.error, IncompleteReplyError):
            closing.append(ErrorMessage(failure(reply, reply.error)))
        else:
            closing.append(TaskFinishMessage(reply.stop_reason))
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
            self._run(callbacks.on_usage, message.usage)
        elif isinstance(message, ErrorMessage):
            self._run(callbacks.on_error, message.error)
        if self.turn.hooks:
            self._run(self.turn.hooks.on_message, message)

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

    def wait(self) -> Reply:
        """Read the rest of the turn. A failure raises; an incomplete reply has `ok` false."""
        return self._cursor.wait()

    def cancel(self) -> None:
        """Stop this turn, from any thread. Nothing happens if it is over."""
        self._cursor.cancel()

    def __repr__(self) -> str:
        reply = self._cursor.turn.reply
        return f"<Run {'running' if reply is None else reply.status}>"
