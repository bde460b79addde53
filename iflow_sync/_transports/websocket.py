"""Messages over a WebSocket. websocket-client shakes hands and builds the frames that we send."""

from __future__ import annotations

import socket
import ssl
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress

from websocket import ABNF

from .._base.errors import AgentConnectionError, IFlowError
from .addresses import public_url
from .duplex import READ_SIZE, Duplex
from .framing import CLOSE, PING, PONG, TEXT, Frames
from .handshake import connect
from .tls import SharedTLS

KEEPALIVE = 20.0  # keeps proxies from dropping a quiet connection, and lets TCP see a dead one
_TIME_TO_ANSWER_CLOSE = 0.25
_NORMAL_CLOSURE = (1000).to_bytes(2, "big")


def _frame(opcode: int, body: bytes) -> bytes:
    return ABNF.create_frame(body, opcode).format()


class WebSocketTransport(Duplex):
    """Connects in the constructor, within `timeout` seconds in all."""

    def __init__(
        self, url: str, *, headers: Mapping[str, str], timeout: float, max_message_size: int
    ) -> None:
        self._socket, self._early = connect(url, headers, timeout)
        self._socket.settimeout(None)
        self._stream = (
            SharedTLS(self._socket) if isinstance(self._socket, ssl.SSLSocket) else self._socket
        )
        self._url = public_url(url)
        self._last_ping = b""
        self._pong_queued = False
        super().__init__(Frames(max_message_size, self._on_control).feed, KEEPALIVE)

    def after_fork(self) -> None:
        super().after_fork()
        self._socket.close()  # only this process's copy: nothing is sent

    def _on_control(self, opcode: int, body: bytes) -> None:
        if opcode == PING:
            # Only the latest ping needs an answer, so a blocked writer builds up no backlog.
            self._last_ping = body
            if not self._pong_queued:
                self._pong_queued = True
                self._enqueue(self._pong)
        elif opcode == CLOSE:
            code = int.from_bytes(body[:2], "big") if body else 1005
            reason = f": {body[2:].decode(errors='replace')}" if body[2:] else ""
            raise AgentConnectionError(
                f"The agent at {self._url} closed the connection (code {code}{reason}).", code=code
            )

    def _pong(self) -> bytes:
        self._pong_queued = False
        return _frame(PONG, self._last_ping)

    def _encode(self, message: bytes) -> bytes:
        return _frame(TEXT, message)

    def _heartbeat(self) -> bytes:
        return _frame(PING, b"")

    def _farewell(self) -> bytes:
        return _frame(CLOSE, _NORMAL_CLOSURE)

    def _read(self) -> bytes:
        if self._early:
            data, self._early = self._early, b""
            return data
        try:
            return self._stream.recv(READ_SIZE)
        except OSError as error:
            raise self._loss() from error

    def _write(self, data: bytes) -> None:
        self._stream.sendall(data)

    def _write_now(self, data: bytes, counts: list[int]) -> None:
        if sys.platform != "win32" and self._stream is self._socket:
            counts.extend(map(self._socket.send, [data], [socket.MSG_DONTWAIT]))

    def _loss(self) -> IFlowError:
        return AgentConnectionError(f"The connection to the agent at {self._url} was lost.")

    def _let_peer_finish(self) -> None:
        if self._reader not in (None, threading.current_thread()):
            self._reading_ended.wait(_TIME_TO_ANSWER_CLOSE)

    def _interrupt(self) -> None:
        with suppress(OSError):
            # SSLSocket's own shutdown() would switch a concurrent write to plain text.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def _release(self) -> None:
        self._stream.close()
