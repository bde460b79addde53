"""The two ways in to a `ScriptedAgent`'s socket: a WebSocket, and the stdio relay."""

from __future__ import annotations

import base64
import hashlib
import hmac
import http.client
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedReader

from websocket import ABNF, WebSocketException, frame_buffer

from ._relay import HEADER

_WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


class _SocketWire:
    def __init__(self, sock: socket.socket, reader: BufferedReader) -> None:
        self._sock = sock
        self._reader = reader
        self._writing = threading.Lock()

    def _write(self, data: bytes, *, last: bool = False) -> None:
        with self._writing:
            self._sock.sendall(data)
            if last:
                # Reading goes on: a reset could discard what the client has yet to read.
                self._sock.shutdown(socket.SHUT_WR)

    def shutdown(self) -> None:
        with suppress(OSError):
            self._sock.shutdown(socket.SHUT_RDWR)


class RelayWire(_SocketWire):
    def messages(self) -> Iterator[bytes]:
        return (line for line in self._reader if not line.isspace())

    def send(self, message: bytes, times: int) -> None:
        lines = (message + b"\n") * times
        self._write(HEADER.pack(False, 0, len(lines)) + lines)

    def exit(self, status: int, stderr: str) -> None:
        text = stderr.encode()
        self._write(HEADER.pack(True, status, len(text)) + text, last=True)


class WebSocketWire(_SocketWire):
    def accept(self, token: str | None) -> bool:
        """Answer the upgrade request, whose first line has been read."""
        try:
            headers = http.client.parse_headers(self._reader)
        except http.client.HTTPException:
            return self._refuse("400 Bad Request")
        given = str(headers.get("Authorization", "")).encode()
        if token is not None and not hmac.compare_digest(given, f"Bearer {token}".encode()):
            return self._refuse("401 Unauthorized")
        if "Sec-WebSocket-Key" not in headers:
            return self._refuse("426 Upgrade Required")
        key = f"{headers['Sec-WebSocket-Key']}{_WEBSOCKET_GUID}".encode()
        proof = base64.b64encode(hashlib.sha1(key, usedforsecurity=False).digest())
        self._write(
            b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Accept: %s\r\n\r\n" % proof
        )
        return True

    def _refuse(self, status: str) -> bool:
        self._write(f"HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode())
        return False

    def messages(self) -> Iterator[bytes]:
        frames = frame_buffer(self._read, skip_utf8_validation=True)
        parts = []
        with suppress(WebSocketException):
            while (frame := frames.recv_frame()).opcode != ABNF.OPCODE_CLOSE:
                if frame.opcode == ABNF.OPCODE_PING:
                    self._write(_frame(ABNF.OPCODE_PONG, frame.data))
                elif frame.opcode != ABNF.OPCODE_PONG:
                    parts.append(frame.data)
                    if frame.fin:
                        yield b"".join(parts)  # type: ignore[arg-type]
                        parts.clear()
            self._write(_frame(ABNF.OPCODE_CLOSE, frame.data[:2]), last=True)

    def _read(self, size: int) -> bytes:
        if data := self._reader.read(size):
            return data
        raise ConnectionResetError

    def send(self, message: bytes, times: int) -> None:
        self._write(_frame(ABNF.OPCODE_TEXT, message) * times)

    def exit(self, status: int, stderr: str) -> None:
        self._write(b"", last=True)


def _frame(opcode: int, data: bytes | str) -> bytes:
    return ABNF(fin=1, opcode=opcode, mask_value=0, data=data).format()
