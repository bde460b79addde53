"""Waits that end on time and can be interrupted."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable

from .errors import AgentTimeoutError

# Ctrl-C does not wake a blocked lock on Windows, so a wait looks up this often.
SLICE = 0.25


class Deadline:
    """A moment by which several steps must be done, named after the option that set it."""

    def __init__(self, seconds: float | None, option: str) -> None:
        self._seconds = math.inf if seconds is None else seconds
        self._option = option
        self.moment = time.monotonic() + self._seconds

    def remaining(self) -> float:
        left = self.moment - time.monotonic()
        return left if left > 0 else 0.0

    def or_sooner(self, other: Deadline) -> Deadline:
        return other if other.moment < self.moment else self

    def error(self, phase: str) -> AgentTimeoutError:
        return AgentTimeoutError(
            f"Gave up after {self._seconds:g} s, in phase {phase!r}. "
            f"If it needs longer, raise {self._option}=.",
            phase=phase,
        )

    def wait(self, attempt: Callable[[float], bool], phase: str) -> None:
        """Repeat `attempt(seconds)`, a bounded wait, until it succeeds."""
        while not attempt(min(SLICE, self.remaining())):
            if not self.remaining():
                raise self.error(phase)


NEVER = Deadline(None, "")


def turn_deadline(timeout: float | None) -> Deadline:
    return NEVER if timeout is None else Deadline(timeout, "timeout")


def later(seconds: float, action: Callable[[], object]) -> threading.Timer:
    """Run `action` on a thread of its own after `seconds`, unless the timer is cancelled."""
    timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX / 2), action)
    timer.name, timer.daemon = "iflow_sync-timer", True
    timer.start()
    return timer
