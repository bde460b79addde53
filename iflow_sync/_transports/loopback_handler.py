"""Reads the requests on one connection to a `LoopbackServer`."""

from __future__ import annotations

import hmac
import socket
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from queue import SimpleQueue
from threading import Thread
from typing import Any

from .._base.threads import join, spawn
from .loopback import Exchange

LARGEST_BODY = 256 << 20
_STRANGERS_PATIENCE = 10.0


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = _STRANGERS_PATIENCE

    def __init__(self, sock: socket.socket, token: str, handle: Callable[[Exchange], None]) -> None:
        self._authorization = f"Bearer {token}".encode()
        self._handle = handle
        self._worker: Thread | None = None
        self._asked: SimpleQueue[Exchange | None] = SimpleQueue()
        self._answered: SimpleQueue[None] = SimpleQueue()
        no_server: Any = None
        try:
            super().__init__(sock, ("127.0.0.1", 0), no_server)
        finally:
            self._asked.put(None)
            join(self._worker, 1e6)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _serve(self) -> None:
        given = self.headers.get("Authorization", "").encode("latin-1", "replace")
        length = self.headers.get("Content-Length", "0")
        if not hmac.compare_digest(given, self._authorization):
            self.send_error(401)
        elif "Transfer-Encoding" in self.headers or not length.isdecimal():
            self.send_error(411)
        elif len(length) > 18 or int(length) > LARGEST_BODY:
            self.send_error(413)
        else:
            self.connection.settimeout(None)
            body = self.rfile.read(int(length))
            if len(body) == int(length):
                self._exchange(Exchange(self, body))

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def _exchange(self, exchange: Exchange) -> None:
        # The answer comes from another thread, so that this one can notice a hang-up.
        self._worker = self._worker or spawn("loopback-request", self._work)
        self._asked.put(exchange)
        reader: Any = self.rfile
        has_gone = True
        with suppress(OSError):
            has_gone = not reader.peek(1)
        if has_gone:
            exchange.hang_up()
        self._answered.get()

    def _work(self) -> None:
        while self._answer_next():  # a function, so that no request is held while this waits
            pass

    def _answer_next(self) -> bool:
        if exchange := self._asked.get():
            try:
                self._answer(exchange)
            except BaseException:
                self._worker = None  # this one is ending, so the next request starts another
                raise
            finally:
                self._answered.put(None)
        return exchange is not None

    def _answer(self, exchange: Exchange) -> None:
        try:
            with suppress(OSError):
                self._handle(exchange)
        finally:
            if not exchange.is_started:
                exchange.respond(500)
            if self.close_connection or not exchange.is_answered:
                with suppress(OSError):
                    self.connection.shutdown(socket.SHUT_RDWR)
