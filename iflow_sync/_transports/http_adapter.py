"""What `requests` lacks for streams: a hold on the socket."""

from __future__ import annotations

import socket
from collections.abc import Callable
from typing import Any

from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection, HTTPSConnection

from .chunked import Response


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


class _Watched:
    response_class = Response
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
