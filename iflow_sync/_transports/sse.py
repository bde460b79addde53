"""Server-sent events: bytes in, events out, with no I/O."""

from __future__ import annotations

from codecs import BOM_UTF8

from .._base.errors import ProtocolError

Event = tuple[str, bytes]
"""An event's name (`message` if it has none) and its data."""

_LF, _CR = b"\n\r"
_MOST_HEADS = 64
_LONGEST_HEAD = 64


def too_large(what: str, limit: int) -> ProtocolError:
    return ProtocolError(
        f"The server sent {what} of more than {limit} bytes. "
        "If that is expected, raise max_message_size=."
    )


class Parser:
    """Takes a stream split anywhere, in linear time.

    Comments, events with no data and an unfinished last event give nothing.
    """

    def __init__(self, max_size: int) -> None:
        self._max_size = max_size
        self._opening: bytes | None = b""  # the first bytes, until they cannot be a BOM
        self._after_cr = False
        self._parts: list[bytes] = []  # of the unfinished event; none is empty
        self._size = 0
        self._names = {b"": "message"}  # by what stands before "data: " in a one-line event

    def feed(self, data: bytes) -> list[Event]:
        """The events that `data` completes. Raises `ProtocolError` past the size limit."""
        data = self._normalise(data)
        if not data:
            return []
        parts = self._parts
        ends_event = b"\n\n" in data or (parts and data[0] == _LF == parts[-1][-1])
        parts.append(data)
        self._size += len(data)
        if not ends_event:
            if self._size > self._max_size:
                raise too_large("an event", self._max_size)
            return []
        blocks = b"".join(parts).split(b"\n\n")
        if self._size > self._max_size and max(map(len, blocks)) > self._max_size:
            raise too_large("an event", self._max_size)
        rest = blocks.pop()
        self._parts, self._size = [rest] if rest else [], len(rest)
        events, known = [], self._names.get
        for block in blocks:
            head, found, payload = block.partition(b"data: ")
            if found and _LF not in payload and (name := known(head)):
                events.append((name, payload))
            elif event := self._read_fields(block):
                events.append(event)
                if self._is_plain_head(head):
                    self._names[head] = head[6:-1].removeprefix(b" ").decode(errors="replace")
        return events

    def _normalise(self, data: bytes) -> bytes:
        """Drop the BOM, and make every line end LF."""
        if self._opening is not None:
            data = self._opening + data
            if BOM_UTF8.startswith(data):
                self._opening = data
                return b""
            data, self._opening = data.removeprefix(BOM_UTF8), None
        if self._after_cr and data:
            data, self._after_cr = data.removeprefix(b"\n"), False
        if _CR in data:
            self._after_cr = data[-1] == _CR
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return data

    def _is_plain_head(self, head: bytes) -> bool:
        has_room = len(head) <= _LONGEST_HEAD and len(self._names) < _MOST_HEADS
        return has_room and head.startswith(b"event:") and head.find(b"\n") == len(head) - 1

    @staticmethod
    def _read_fields(block: bytes) -> Event | None:
        name, lines = b"", []
        for line in block.split(b"\n"):
            field, _, value = line.partition(b":")
            if field == b"data":
                lines.append(value.removeprefix(b" "))
            elif field == b"event":
                name = value.removeprefix(b" ")
        return (name.decode(errors="replace") or "message", b"\n".join(lines)) if lines else None
