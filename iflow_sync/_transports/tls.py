"""A TLS socket that one thread reads while another writes."""

from __future__ import annotations

import selectors
import ssl
import threading
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")
# Neither takes a descriptor of its own, and poll() accepts descriptors of any number.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class SharedTLS:
    """OpenSSL allows one call at a time, so calls never block and waits are outside the lock."""

    def __init__(self, sock: ssl.SSLSocket) -> None:
        sock.setblocking(False)
        self._socket = sock
        self._lock = threading.RLock()  # reentrant, since a finalizer may call close()

    def recv(self, size: int) -> bytes:
        return self._call(self._socket.recv, size)

    def sendall(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._call(self._socket.send, rest) :]

    def close(self) -> None:
        with self._lock:
            self._socket.close()

    def _call(self, operation: Callable[[Any], _T], argument: object) -> _T:
        while True:
            try:
                with self._lock:
                    return operation(argument)
            except ssl.SSLWantReadError:
                event = selectors.EVENT_READ
            except ssl.SSLWantWriteError:
                event = selectors.EVENT_WRITE
            with _Selector() as selector:
                selector.register(self._socket, event)
                selector.select()
