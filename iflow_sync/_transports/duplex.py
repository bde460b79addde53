"""The reader thread, the writer thread and the one teardown that both transports share.

A caller writes only what goes in one system call that cannot block, which spares a thread's waking.
The writer does the rest, so Ctrl-C cannot tear a message and a full buffer blocks no caller.
`close()` takes no lock and each of its steps can be repeated, because a finalizer may call it on
any thread, at any point.
"""

from __future__ import annotations

import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from queue import Empty, SimpleQueue

from .._base import fork as _fork
from .._base.errors import AgentConnectionError, IFlowError, ProtocolError
from .._base.threads import Latch, join, spawn

READ_SIZE = 64 * 1024  # larger buffers come from mmap, which makes each small read dear
_SMALL = 4096
PATIENCE = 1.0  # seconds that one step of a teardown may take


class Duplex(ABC):
    """A `Transport` over a stream of bytes."""

    def __init__(self, split: Callable[[bytes], Iterator[bytes]], keepalive: float | None) -> None:
        self._split = split
        self._keepalive = keepalive
        # Each job returns the bytes to write. None ends the writer.
        self._outbox: SimpleQueue[Callable[[], bytes] | None] = SimpleQueue()
        self._unwritten = 0  # jobs in the outbox or in the writer's hands
        self._order = threading.RLock()
        self._cause: IFlowError | None = None
        self._forked = False
        self._reading_ended = Latch()
        self._reader: threading.Thread | None = None
        _fork.watch(self)
        self._writer: threading.Thread | None = None
        self._writer = spawn("writer", self._write_all)

    def start(
        self, on_message: Callable[[bytes], None], on_end: Callable[[IFlowError], None]
    ) -> None:
        self._reader = spawn("reader", partial(self._run_reader, on_message, on_end))

    def send(self, message: bytes, receipt: list[int] | None = None) -> None:
        counts = [] if receipt is None else receipt
        if self._cause is not None:
            return
        with self._order:
            if self._unwritten or len(message) > _SMALL:
                self._enqueue(partial(self._encode, message), counts)
                return
            data = self._encode(message)
            try:
                self._write_now(data, counts)
            except (OSError, ValueError):
                pass  # the writer will wait, or meet the same failure
            finally:
                if rest := data[sum(counts) :]:
                    self._enqueue(lambda: rest, counts)

    def _enqueue(self, job: Callable[[], bytes], receipt: list[int] | None = None) -> None:
        with self._order:
            if receipt is not None:
                receipt += [0]  # no call, so Ctrl-C cannot come between this and the `put`
            self._unwritten += 1
            self._outbox.put(job)

    def close(self) -> None:
        # In a fork and in a dying interpreter the threads are gone, and waiting would be in vain.
        if self._forked or sys.is_finalizing():
            return
        self._end(AgentConnectionError("The connection to the agent was closed."))
        self._outbox.put(None)
        try:
            join(self._writer, PATIENCE)
            self._let_peer_finish()
        finally:
            self._interrupt()
            join(self._writer, PATIENCE)
            self._release()
        join(self._reader, PATIENCE)

    def after_fork(self) -> None:
        self._forked = True
        self._end(AgentConnectionError("The connection belongs to the parent process."))

    def _end(self, cause: IFlowError) -> IFlowError:
        """Record why the connection ends, and return the first such cause."""
        if self._cause is None:
            self._cause = cause
        return self._cause

    def _run_reader(
        self, on_message: Callable[[bytes], None], on_end: Callable[[IFlowError], None]
    ) -> None:
        self._reader = threading.current_thread()  # a callback may close before start() returns
        try:
            self._read_all(on_message)
            cause = self._cause or self._loss()
        except IFlowError as error:
            cause = error
        except BaseException as error:
            cause = _failure("read", error)
        cause = self._end(cause)
        self._reading_ended.set()
        try:
            on_end(cause)
        finally:
            self.close()

    def _read_all(self, on_message: Callable[[bytes], None]) -> None:
        while data := self._read():
            for message in self._split(data):
                if self._cause is not None:
                    break
                try:
                    on_message(message)
                except BaseException as error:
                    raise _failure("handled", error) from error

    def _write_all(self) -> None:
        try:
            while job := self._next_job():
                self._write(job())
                del job  # an idle writer should not keep a large message alive
                with self._order:
                    self._unwritten -= 1
            self._write(self._farewell())
        except Exception:
            # The reader is about to learn the better cause: an exit status, or a close code.
            if self._cause is None and not self._reading_ended.wait(PATIENCE):
                self._interrupt()

    def _next_job(self) -> Callable[[], bytes] | None:
        try:
            return self._outbox.get(timeout=self._keepalive)
        except Empty:
            self._enqueue(self._heartbeat)
            return self._outbox.get()

    def _heartbeat(self) -> bytes:
        """What to write after `keepalive` seconds with nothing to do."""
        return b""

    def _farewell(self) -> bytes:
        """What to write last."""
        return b""

    @abstractmethod
    def _encode(self, message: bytes) -> bytes:
        """Frame one message."""

    @abstractmethod
    def _read(self) -> bytes:
        """Wait for bytes. Empty means the end."""

    @abstractmethod
    def _write(self, data: bytes) -> None:
        """Write all of `data`."""

    @abstractmethod
    def _write_now(self, data: bytes, counts: list[int]) -> None:
        """Write what fits without blocking, if that can be done, and note how much.

        `counts.extend(map(...))` does both in C, where Ctrl-C cannot come between them.
        """

    @abstractmethod
    def _loss(self) -> IFlowError:
        """Explain an end of the stream that we did not ask for."""

    @abstractmethod
    def _let_peer_finish(self) -> None:
        """Give the other end a bounded time to end in good order."""

    @abstractmethod
    def _interrupt(self) -> None:
        """Wake a blocked `_read` and a blocked `_write`, for good."""

    @abstractmethod
    def _release(self) -> None:
        """Close the descriptors."""


def _failure(verb: str, error: BaseException) -> ProtocolError:
    failure = ProtocolError(f"A message from the agent could not be {verb}: {type(error).__name__}")
    failure.__cause__ = error
    return failure
