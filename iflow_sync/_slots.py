"""A bound on how many may go at once, served in order of arrival."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable

from ._base import fork as _fork
from ._base.deadline import NEVER, Deadline
from ._base.errors import AgentConnectionError, AgentTimeoutError
from ._base.threads import Latch

Keeper = Callable[[], threading.Thread | None]
"""Names the thread without which a slot will not be given back, if there is one."""


class Slots:
    """Holders and waiters stand in one line, whose first `size` places are the slots.

    Leaving the line is then the same step for a holder, a time-out and a Ctrl-C, so none of them
    can strand a slot.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self._is_closed = False
        self.after_fork()
        _fork.watch(self)

    def after_fork(self) -> None:
        self._lock = threading.RLock()  # a finalizer may leave the line at any moment
        self._line: dict[Latch, Keeper] = {}
        self.batch_readers: set[threading.Thread] = set()
        """The threads that do nothing but wait for jobs which need these slots."""

    def take(
        self,
        timeout: float | None,
        wait: Callable[[Latch, float], bool],
        keeper: Keeper,
        sooner: Deadline = NEVER,
    ) -> Callable[[], None]:
        """Wait for a slot with repeated calls of `wait`, and return what gives it back."""
        place, deadline = Latch(), Deadline(timeout, "wait_timeout").or_sooner(sooner)

        def leave() -> None:
            with self._lock:
                self._line.pop(place, None)
                self._admit()

        try:
            with self._lock:
                self._line[place] = keeper
                self._admit()
            deadline.wait(lambda seconds: wait(place, seconds), "pool")
            self.check_open()
        except AgentTimeoutError:
            leave()
            if deadline is sooner:
                raise
            raise AgentTimeoutError(
                f"All {self.size} of the pool's conversations stayed in use for {timeout:g} s. "
                "Close clients sooner, or raise size= or wait_timeout=.",
                phase="pool",
            ) from None
        except BaseException:
            leave()
            raise
        return leave

    def check_open(self) -> None:
        if self._is_closed:
            raise AgentConnectionError("The pool is closed.")

    def is_deadlocked(self) -> bool:
        """Whether every slot is kept by a thread that itself waits for one."""
        with self._lock:
            keepers = list(self._line.values())
        return len(keepers) > self.size and all(
            keeper() in self.batch_readers for keeper in keepers[: self.size]
        )

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._admit()

    def _admit(self) -> None:
        for place in list(itertools.islice(self._line, None if self._is_closed else self.size)):
            if not place.is_set:
                place.set()
