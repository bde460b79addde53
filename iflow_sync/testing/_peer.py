"""JSON-RPC over one wire, with the threads and the waits that end when the wire does."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, Protocol

from .._base.json import dumps

THREAD_NAME = "scripted-agent"


class Wire(Protocol):
    def messages(self) -> Iterator[bytes]:
        """Yield each message until the client leaves."""

    def send(self, message: bytes, times: int) -> None:
        """Write a message several times over, from any thread."""

    def exit(self, status: int, stderr: str) -> None:
        """Look like an agent that has died."""

    def shutdown(self) -> None:
        """Wake every thread that is reading or writing."""


class Threads:
    """A group of threads that can be joined together."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._threads: list[threading.Thread] = []

    def spawn(self, target: Callable[..., None], *args: Any) -> None:
        thread = threading.Thread(target=target, args=args, name=THREAD_NAME, daemon=True)
        with self._lock:
            thread.start()
            self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]

    def join(self) -> None:
        while alive := self._alive():
            alive[0].join()

    def _alive(self) -> list[threading.Thread]:
        with self._lock:
            return [thread for thread in self._threads if thread.is_alive()]


class Peer:
    def __init__(self, wire: Wire) -> None:
        self.threads = Threads()
        self.ended = False
        self._wire = wire
        self._changed = threading.Condition()
        self._ids = itertools.count()
        self._answers: dict[int, dict[str, Any]] = {}

    def send_raw(self, message: str | bytes, times: int = 1) -> None:
        if isinstance(message, str):
            message = message.encode(errors="surrogatepass")
        if not self.ended:
            try:
                self._wire.send(message, times)
            except OSError:
                self.end()

    def send(self, **fields: Any) -> None:
        self.send_raw(encode(**fields))

    def request(
        self, method: str, params: dict[str, Any], give_up: Callable[[], bool]
    ) -> dict[str, Any]:
        """Return the client's answer, or an empty frame if the wait was given up."""
        id = next(self._ids)
        self.send(id=id, method=method, params=params)
        self.wait(lambda: id in self._answers or give_up())
        return self._answers.pop(id, {})

    def deliver(self, answer: dict[str, Any]) -> None:
        if isinstance(answer.get("id"), int):
            self._answers[answer["id"]] = answer
            self.notify()

    def wait(self, done: Callable[[], bool], timeout: float | None = None) -> None:
        """Wait for `done`, or the connection's end. Whoever makes it true calls `notify`."""
        with self._changed:
            self._changed.wait_for(lambda: self.ended or done(), timeout)

    def notify(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def exit(self, status: int, stderr: str) -> None:
        self.end()
        with suppress(OSError):
            self._wire.exit(status, stderr)

    def end(self) -> None:
        self.ended = True
        self.notify()


def encode(**fields: Any) -> bytes:
    return dumps({"jsonrpc": "2.0", **fields})
