"""Background threads, which never keep the interpreter alive."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress

_joining: dict[threading.Thread, threading.Thread] = {}  # who waits for whom


class Latch:
    """An event that is set once. Unlike `threading.Event`, a finalizer may re-enter it."""

    def __init__(self) -> None:
        self.is_set = False
        self._gate = threading.Lock()
        self._gate.acquire()

    def set(self) -> None:
        self.is_set = True
        with suppress(RuntimeError):  # already open
            self._gate.release()

    def wait(self, timeout: float | None) -> bool:
        try:
            if not self.is_set:
                limit = threading.TIMEOUT_MAX
                self._gate.acquire(
                    timeout=limit if timeout is None else min(max(timeout, 0), limit)
                )
        finally:
            if self.is_set:
                self.set()  # lets the next waiter through
        return self.is_set


def spawn(name: str, work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, name=f"iflow_sync-{name}", daemon=True)
    thread.start()
    return thread


def join(thread: threading.Thread | None, timeout: float) -> None:
    """Wait for a thread, unless it is the caller's own or is waiting for the caller."""
    caller = threading.current_thread()
    if thread is None or thread is caller:
        return
    _joining[caller] = thread
    try:
        if _joining.get(thread) is not caller:
            thread.join(timeout)
    finally:
        _joining.pop(caller, None)
