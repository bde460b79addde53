"""The threads that take a batch's jobs through their slots, attempts and retries."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor, wait
from contextlib import suppress
from queue import SimpleQueue

from .._base.deadline import NEVER, SLICE, Deadline
from .._base.errors import IFlowError
from .._base.log import log
from .._base.threads import Latch, spawn
from .._client import Client, dispose
from .._run import failure
from .._slots import Slots
from .._turns.turn import CANCEL_GRACE
from .caller import Caller, await_news
from .failures import Backoff, is_shared, may_be_about_the_prompt, may_pass
from .task import Outcome, Task, has_answered, run_in_worker
from .ticket import ticket_for

_HANDOVER = 2.0  # for another thread to take over, or close, a client that the caller opened
_MOST_FORBIDDEN = 8  # with no answer at all by then, it is the key and not the prompts


class _Stopped(Exception):
    pass


class Crew:
    def __init__(
        self, slots: Slots, backoff: Backoff, retries: int, executor: Executor | None
    ) -> None:
        self.caller = Caller()
        self.fatal: BaseException | None = None
        """What stopped the batch, for its caller to raise."""
        self.has_answers = False
        self.size = slots.size
        self._forbidden = 0
        self._slots, self._backoff = slots, backoff
        self._retries, self._executor = retries, executor
        self._queue: SimpleQueue[tuple[Task, Callable[[Outcome], None]] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._clients: set[Client] = set()
        self._stopped = Latch()
        self._has_connected = False
        self._unfinished: list[None] = []  # lists, because counting with them is atomic
        self._unreached: list[None] = []
        self._patience = NEVER
        self._process = os.getpid()

    @property
    def is_inherited(self) -> bool:
        return os.getpid() != self._process

    def submit(self, task: Task, deliver: Callable[[Outcome], None]) -> None:
        """`deliver` is called on one of the crew's threads, unless the job is cancelled."""
        self._unfinished.append(None)
        self._queue.put((task, deliver))
        if len(self._threads) < self.size:
            # Not a ThreadPoolExecutor, whose threads would keep Python from exiting.
            self._threads.append(spawn("batch", self._work))

    def await_news(self) -> None:
        """Wait a moment for the jobs, and stop them if they can never get a slot."""
        slots, reader = self._slots, threading.current_thread()
        try:
            slots.batch_readers.add(reader)
            await_news()
            if not slots.is_deadlocked():
                self._patience = NEVER
            elif self._patience is NEVER:
                self._patience = Deadline(_HANDOVER, "")
            elif not self._patience.remaining():
                self.stop(
                    IFlowError(
                        f"map() would wait for ever: all {self.size} of the pool's conversations "
                        "are held by clients, tools or callbacks that wait for it. "
                        "Close those clients first, or give this map() a Pool of its own.",
                        phase="pool",
                    )
                )
        finally:
            slots.batch_readers.discard(reader)

    def stop(self, cause: BaseException | None = None) -> None:
        """Cancel the running jobs and start no more, from any thread."""
        if self.is_inherited:
            return
        # The batch stops with no cause as soon as it sees one, which that must not erase.
        if cause is not None and self.fatal is None and not self._stopped.is_set:
            self.fatal = cause
        self._stopped.set()
        self._queue.put(None)
        for client in list(self._clients):
            dispose(client)
        self.caller.leave()
        self.caller.wake()

    def close(self) -> None:
        """Stop, and wait until the jobs that had finished are delivered."""
        if not sys.is_finalizing():  # by then the threads are frozen
            self.stop()
            deadline = Deadline(CANCEL_GRACE, "")
            for thread in self._threads:
                if thread is not threading.current_thread():  # the garbage collector's choice
                    thread.join(deadline.remaining())

    def _work(self) -> None:
        try:
            with suppress(_Stopped):
                while item := self._queue.get():
                    task, deliver = item
                    deliver(self._run(task))
                    self._unfinished.pop()
                    self.caller.wake()
        except BaseException as error:
            self.stop(error)
        finally:
            self._queue.put(None)  # for the next thread

    def _run(self, task: Task) -> Outcome:
        failures = 0
        while True:
            outcome = self._attempt(task)
            reply, error = outcome.reply, outcome.reply.error
            if outcome.has_connected:
                self._note_connection()
            if reply.ok:
                self.has_answers = True
            if error is None and (reply.ok or not self._stopped.is_set):
                return outcome
            self._check_not_stopped()
            assert error is not None
            failures += 1
            would_repeat = outcome.was_sent and task.options.get("session_id") is not None
            if failures > self._retries or would_repeat or not may_pass(error):
                if self._would_fail_all(task, outcome):
                    raise failure(reply, error)
                return outcome
            seconds = self._backoff.extend(failures, error.retry_after)
            log.warning("A job failed, and is tried again in %.1f s: %s", seconds, error)

    def _would_fail_all(self, task: Task, outcome: Outcome) -> bool:
        if may_be_about_the_prompt(outcome):
            self._forbidden += 1
            if self.has_answers or self._forbidden < _MOST_FORBIDDEN:
                return False
        return is_shared(task, outcome, self._any_connects)

    def _any_connects(self) -> bool:
        """Wait until a job has reached the agent, or all that are under way have failed to."""
        self._unreached.append(None)
        while True:
            have_all_failed = len(self._unreached) >= min(len(self._unfinished), self.size)
            if any(map(has_answered, list(self._clients))):
                self._note_connection()
            if self._has_connected or have_all_failed:
                return self._has_connected
            self._stopped.wait(SLICE)
            self._check_not_stopped()

    def _attempt(self, task: Task) -> Outcome:
        keeper = functools.partial(self.caller.holding_up, threading.current_thread())
        while True:
            self._backoff.wait(self._stopped)
            give_back = self._slots.take(None, self._await_slot, keeper)
            try:
                if not self._backoff.remaining():  # a pause may have begun meanwhile
                    executor = self._executor
                    return self._here(task) if executor is None else self._there(task, executor)
            finally:
                give_back()

    def _await_slot(self, place: Latch, seconds: float) -> bool:
        is_admitted = place.wait(seconds)
        self._check_not_stopped()
        return is_admitted

    def _here(self, task: Task) -> Outcome:
        client = task.client(self.caller.adapt)
        self._clients.add(client)
        try:
            self._check_not_stopped()  # only now, so that `stop` cannot miss the client
            return task.attempt(client, self._note_connection)
        finally:
            self._clients.discard(client)

    def _there(self, task: Task, executor: Executor) -> Outcome:
        ticket = ticket_for(executor)
        try:
            future = executor.submit(run_in_worker, task, ticket)
            while not future.done():  # `wait` alone misses a future that the executor dropped
                if self._stopped.is_set:
                    future.cancel()
                    raise _Stopped
                wait([future], SLICE)
            return future.result()
        finally:
            ticket.withdraw()

    def _note_connection(self) -> None:
        self._has_connected = True

    def _check_not_stopped(self) -> None:
        if self._stopped.is_set:
            raise _Stopped
