"""Splits a stream of bytes into messages, with no I/O.

Messages that lie whole in one read are sliced out of it. The others grow in a `BytesIO`, whose
`getvalue()` hands its buffer over, so a message of any size is copied once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from io import BytesIO

from .._base.errors import ProtocolError

CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG = 0, 1, 2, 8, 9, 10
_FINAL = 0x80
_LONGEST_CONTROL = 125


def _too_large(limit: int) -> ProtocolError:
    return ProtocolError(
        f"The agent sent a message of more than {limit:,} bytes. "
        "Raise max_message_size to accept it."
    )


class Lines:
    """Newline-delimited messages. Empty lines are dropped."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._partial = BytesIO()

    def feed(self, data: bytes) -> Iterator[bytes]:
        limit = self._limit
        # Searching is many times faster than splitting, which counts inside a long line.
        *lines, rest = data.split(b"\n") if b"\n" in data else (data,)
        if lines and self._partial.tell():
            self._keep(lines[0])
            lines[0], self._partial = self._partial.getvalue(), BytesIO()
        for line in lines:
            if len(line) > limit:
                raise _too_large(limit)
            if line:
                yield line
        if rest:
            self._keep(rest)

    def _keep(self, piece: bytes) -> None:
        if self._partial.tell() + len(piece) > self._limit:
            raise _too_large(self._limit)
        self._partial.write(piece)


class Frames:
    """A WebSocket server's frames (RFC 6455). Control frames go to `on_control(opcode, body)`."""

    def __init__(self, limit: int, on_control: Callable[[int, bytes], None]) -> None:
        self._limit = limit
        self._on_control = on_control
        self._unparsed = b""  # the start of a header, or of a control frame
        self._partial: BytesIO | None = None
        self._missing = 0  # bytes of the current data frame that are yet to come
        self._final = False

    def feed(self, data: bytes) -> Iterator[bytes]:
        data = self._unparsed + data
        position, size, limit = 0, len(data), self._limit
        partial = self._partial
        while True:
            if partial is not None:
                piece = memoryview(data)[position : position + self._missing]
                position += partial.write(piece)
                self._missing -= len(piece)
                if self._missing:
                    break
                if self._final:
                    message = partial.getvalue()
                    partial = self._partial = None
                    yield message

            start = position + 2
            if start > size:
                break
            first, length = data[position], data[position + 1]
            if length == 126:
                start += 2
                if start > size:
                    break
                length = data[position + 2] * 256 + data[position + 3]
            elif length == 127:
                start += 8
                if start > size:
                    break
                length = int.from_bytes(data[position + 2 : start], "big")
            elif length > 127:
                raise ProtocolError("The agent sent a masked WebSocket frame.")
            end = start + length

            # 0x81 is a final text frame: nearly every frame.
            if first == 0x81 and end <= size and length <= limit and partial is None:
                position = end
                yield data[start:end]
            elif first - _FINAL in (CLOSE, PING, PONG) and length <= _LONGEST_CONTROL:
                if end > size:
                    break
                position = end
                self._on_control(first - _FINAL, data[start:end])
            else:
                position = start
                partial = self._begin_frame(first, length)
        self._unparsed = data[position:]

    def _begin_frame(self, first: int, length: int) -> BytesIO:
        expected = (TEXT, BINARY) if self._partial is None else (CONTINUATION,)
        if first & ~_FINAL not in expected:
            raise ProtocolError(f"The agent sent an invalid WebSocket frame ({first:#04x}).")
        if self._partial is None:
            self._partial = BytesIO()
        if self._partial.tell() + length > self._limit:
            raise _too_large(self._limit)
        self._missing, self._final = length, first >= _FINAL
        return self._partial
