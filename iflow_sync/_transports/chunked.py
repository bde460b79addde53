"""Reads a response of many small chunks cheaply."""

from __future__ import annotations

import http.client

_LONGEST_CHUNK_HEAD = 4096


class Response(http.client.HTTPResponse):
    """`read1` gives all the chunks that have come. One call per chunk costs more than its event."""

    is_unfinished = False
    """Its last bytes may still be on the connection, which then cannot be used again."""
    _unread = b"\r\n"  # from the line break that ends a chunk
    _left = 0  # of the chunk that is under way

    def read1(self, n: int = -1) -> bytes:
        if not self.chunked:
            return super().read1(n)
        pieces: list[bytes] = []
        while not pieces and not self.isclosed():
            data = self.fp.read1(n)
            if not data:
                raise http.client.IncompleteRead(b"")
            try:
                self._unchunk(self._unread + data, pieces)
            except ValueError:
                raise http.client.IncompleteRead(b"") from None
        return b"".join(pieces)

    def _unchunk(self, data: bytes, pieces: list[bytes]) -> None:
        at = self._left
        if at:
            pieces.append(data[:at])
        while (start := data.find(b"\n", at + 2) + 1) > 0:
            try:
                size = int(data[at:start], 16)
            except ValueError:
                size = int(data[at:start].partition(b";")[0], 16)
            if size <= 0:
                self.is_unfinished = data[start:] != b"\r\n"
                self.close()
                return
            at = start + size
            if start < len(data):
                pieces.append(data[start:at])
        self._left, self._unread = max(0, at - len(data)), data[at:]
        if len(self._unread) > _LONGEST_CHUNK_HEAD:
            raise ValueError
