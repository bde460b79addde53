"""Background threads, which never keep the interpreter alive."""

from __future__ import annotations

import threading
from collections.abc import Callable


def spawn(name: str, work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, name=f"iflow_sync-{name}", daemon=True)
    thread.start()
    return thread


def join(thread: threading.Thread | None, timeout: float) -> None:
    """Wait for a thread, unless it is the caller's own or was never started."""
    if thread is not None and thread is not threading.current_thread():
        thread.join(timeout)
