"""An HTTP server on loopback, which serves only those who hold its token."""

from __future__ import annotations

import functools
import os
import socket
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from .._base import fork as _fork
from .._base.threads import Latch, join, spawn

if TYPE_CHECKING:
    from email.message import Message
    from http.server import BaseHTTPRequestHandler

JSON_TYPE = {"Content-Type": "application/json"}
_CLOSE_GRACE = 1.0
_NO_BODY = (204, 304)


class Exchange:
    """One request. It is answered once, before the server's `handle` returns."""

    def __init__(self, handler: BaseHTTPRequestHandler, body: bytes) -> None:
        self.method = handler.command
        self.path = handler.path
        """With its query."""
        self.headers: Message = handler.headers
        self.body = body
        self.is_started = self.is_answered = False
        self.gone = Latch()
        """Set when the client has hung up, or the server is closing."""
        self._handler = handler
        self._on_hang_up: list[Callable[[], object]] = []

    def respond(
        self, status: int, body: bytes = b"", headers: Mapping[str, str] | None = None
    ) -> None:
        """Answer. A client that has gone is no error."""
        length = {} if status in _NO_BODY else {"Content-Length": str(len(body))}
        with suppress(OSError):
            self._start(status, {**(headers or {}), **length}, body * (self.method != "HEAD"))
            self.is_answered = True

    def stream(self, status: int, headers: Mapping[str, str], chunks: Iterable[bytes]) -> None:
        """Send each chunk as it comes. If `chunks` raises, or the client goes, so does this."""
        self._start(status, {**headers, "Transfer-Encoding": "chunked"})
        write = self._handler.wfile.write
        for chunk in chunks:
            if chunk:
                write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.is_answered = True
        write(b"0\r\n\r\n")

    def on_hang_up(self, wake: Callable[[], object]) -> None:
        """Have `wake` called, perhaps twice, if the client goes before it has its answer."""
        self._on_hang_up.append(wake)
        if self.gone.is_set:
            wake()

    def hang_up(self) -> None:
        self.gone.set()
        if not self.is_answered:
            for wake in list(self._on_hang_up):
                wake()

    def _start(self, status: int, headers: Mapping[str, str], body: bytes = b"") -> None:
        self.is_started = True
        reason = self._handler.responses.get(status, ("",))[0]
        fields = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        head = f"HTTP/1.1 {status} {reason}\r\n{fields}\r\n"
        self._handler.wfile.write(head.encode("latin-1") + body)  # at once, to wake the client once


class LoopbackServer:
    """Calls `handle` for each request, on a thread that serves only that connection.

    A `handle` that waits must stop when `Exchange.gone` is set, or `close` cannot end its thread.
    """

    def __init__(self, handle: Callable[[Exchange], None]) -> None:
        self.token = os.urandom(24).hex()
        self._handle = handle
        self._is_closed = False
        self._connections: dict[socket.socket, threading.Thread] = {}
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self._listener.settimeout(None)
        self._address = self._listener.getsockname()
        self.url = f"http://127.0.0.1:{self._address[1]}"
        _fork.watch(self)
        self._acceptor = spawn("loopback", self._accept)

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        # Only a connection wakes `accept` on every system.
        with suppress(OSError), socket.socket() as waker:
            waker.settimeout(_CLOSE_GRACE)
            waker.connect(self._address)
        join(self._acceptor, _CLOSE_GRACE)
        connections = self._connections.copy()
        for connection in connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        give_up = time.monotonic() + _CLOSE_GRACE
        for thread in connections.values():
            join(thread, max(give_up - time.monotonic(), 0))

    def after_fork(self) -> None:
        self._is_closed = True
        for sock in (self._listener, *self._connections):
            if sock.fileno() >= 0:
                os.close(sock.detach())

    def _accept(self) -> None:
        with self._listener:
            while not self._is_closed:
                try:
                    connection, _ = self._listener.accept()
                except OSError:  # out of descriptors, or the client left first
                    time.sleep(0.05)
                    continue
                if self._is_closed:
                    connection.close()
                else:
                    self._forget_finished()
                    serve = functools.partial(self._serve, connection)
                    self._connections[connection] = spawn("loopback-connection", serve)

    def _forget_finished(self) -> None:
        self._connections = {s: t for s, t in self._connections.items() if t.is_alive()}

    def _serve(self, connection: socket.socket) -> None:
        from .loopback_handler import Handler  # http.server is slow to import

        with connection, suppress(OSError):
            Handler(connection, self.token, self._handle)
