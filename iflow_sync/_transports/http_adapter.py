"""What `requests` lacks for streams: a hold on the socket, and cheap small chunks."""

from __future__ import annotations

import http.client
import socket
from collections.abc import Callable
from typing import Any

from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection, HTTPSConnection

_LONGEST_CHUNK_HEAD = 4096


class Adapter(HTTPAdapter):
    """Shows each socket to `on_socket` before it connects, so that it can be shut down."""

    def __init__(self, on_socket: Callable[[socket.socket], None]) -> None:
        super().__init__(pool_connections=1, pool_maxsize=1)
        self._on_socket = on_socket

    def get_connection_with_tls_context(self, *args: Any, **keywords: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **keywords)
        pool.ConnectionCls = _CONNECTIONS[pool.scheme]
        pool.conn_kw["on_socket"] = self._on_socket
        return pool


class _Response(http.client.HTTPResponse):
    """`read1` gives all the chunks that have come. One call per chunk costs more than its event."""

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
                self.close()
                return
            at = start + size
            if start < len(data):
                pieces.append(data[start:at])
        self._left, self._unread = max(0, at - len(data)), data[at:]
        if len(self._unread) > _LONGEST_CHUNK_HEAD:
            raise ValueError


class _Watched:
    response_class = _Response
    host: str
    port: int
    timeout: float | None

    def __init__(
        self, *args: Any, on_socket: Callable[[socket.socket], None], **keywords: Any
    ) -> None:
        super().__init__(*args, **keywords)
        self._on_socket = on_socket

    def _new_conn(self) -> socket.socket:
        addresses = socket.getaddrinfo(self.host.strip("[]"), self.port, type=socket.SOCK_STREAM)
        errors: list[OSError] = []
        for family, kind, protocol, _, address in addresses:
            try:
                return self._dial(socket.socket(family, kind, protocol), address, len(addresses))
            except OSError as error:
                errors.append(error)
        raise next((e for e in errors if isinstance(e, ConnectionRefusedError)), errors[0])

    def _dial(self, sock: socket.socket, address: Any, shares: int) -> socket.socket:
        try:
            self._on_socket(sock)
            sock.settimeout(self.timeout and self.timeout / shares)
            sock.connect(address)
            self._on_socket(sock)  # a shutdown before the connect had no effect
            sock.settimeout(self.timeout)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        except BaseException:
            sock.close()
            raise
        return sock


_CONNECTIONS = {
    scheme: type(base.__name__, (_Watched, base), {})
    for scheme, base in (("http", HTTPConnection), ("https", HTTPSConnection))
}
