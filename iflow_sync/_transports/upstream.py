"""Requests to one HTTP API, on kept connections that another thread can cut."""

from __future__ import annotations

import functools
import http.client
import os
import socket
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from urllib.parse import SplitResult, urlsplit

from .._base import fork as _fork
from .addresses import below, is_loopback, request_target
from .chunked import Response
from .headers import basic_login

_CONNECT_TIMEOUT = 20.0
_MOST_IDLE = 16

FAILURES = (OSError, http.client.HTTPException, ValueError)
"""What a request, or reading its response, can raise."""


class _Line:
    """A connection, with the socket that `http.client` forgets once a response owns it."""

    def __init__(self, connection: http.client.HTTPConnection) -> None:
        self.connection = connection
        self.socket: socket.socket | None = None
        self.is_cut = False

    def connect(self) -> None:
        self.connection.connect()
        self.socket = self.connection.sock
        self.connection.sock.settimeout(None)

    def cut(self) -> None:
        self.is_cut = True
        if sock := self.socket or self.connection.sock:
            with suppress(OSError):  # SSLSocket's own method would disturb the thread that reads
                socket.socket.shutdown(sock, socket.SHUT_RDWR)


class Upstream:
    """Follows no redirect. `variables` holds the usual proxy and certificate settings."""

    def __init__(self, base_url: str, variables: Mapping[str, str]) -> None:
        self._base = urlsplit(base_url)
        self._variables = variables
        self._idle: list[_Line] = []
        self._lines: set[_Line] = set()
        self._is_closed = False
        _fork.watch(self)

    @contextmanager
    def request(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str],
        body: bytes,
        on_hang_up: Callable[[Callable[[], object]], None],
    ) -> Iterator[http.client.HTTPResponse]:
        """`on_hang_up` is given a function that drops the request."""
        target = request_target(below(self._base, path))
        if self._proxy and self._base.scheme == "http":
            target = f"http://{self._base.netloc.rpartition('@')[2]}{target}"
            headers = {**headers, **_login(self._proxy)}
        while True:
            line = self._take()
            is_reused, response = line.socket is not None, None
            try:
                on_hang_up(line.cut)
                try:
                    if not is_reused:
                        line.connect()
                    if line.is_cut:
                        raise ConnectionAbortedError("the request was dropped")
                    line.connection.request(method, target, body or None, headers)
                    response = line.connection.getresponse()
                except OSError:
                    if is_reused and not line.is_cut:
                        continue  # the server had closed it while it was idle
                    raise
                yield response
                return
            finally:
                self._give_back(line, response)

    def close(self) -> None:
        self._is_closed = True
        with suppress(IndexError):
            while True:
                self._discard(self._idle.pop())

    def after_fork(self) -> None:
        for line in self._lines:
            if line.socket and line.socket.fileno() >= 0:
                os.close(line.socket.detach())

    def _take(self) -> _Line:
        with suppress(IndexError):
            return self._idle.pop()
        base, proxy = self._base, self._proxy
        connection: http.client.HTTPConnection
        if base.scheme == "https":
            connection = http.client.HTTPSConnection(
                *_address(proxy or base), timeout=_CONNECT_TIMEOUT, context=self._tls
            )
            if proxy:
                connection.set_tunnel(*_address(base), _login(proxy))
        else:
            connection = http.client.HTTPConnection(*_address(proxy or base), _CONNECT_TIMEOUT)
        connection.response_class = Response
        self._lines.add(line := _Line(connection))
        return line

    def _give_back(self, line: _Line, response: http.client.HTTPResponse | None) -> None:
        is_read = response is not None and (response.isclosed() or response.length == 0)
        if isinstance(response, Response):
            is_read &= not response.is_unfinished
            response.close()
        if is_read and line.connection.sock and not line.is_cut and len(self._idle) < _MOST_IDLE:
            # A new line, so that the finished request can no longer cut it.
            kept = _Line(line.connection)
            kept.socket, line.socket = line.socket, None
            line.connection = http.client.HTTPConnection("")
            self._lines.remove(line)
            self._lines.add(kept)
            self._idle.append(kept)
            if self._is_closed:
                self.close()
        else:
            self._discard(line)

    def _discard(self, line: _Line) -> None:
        line.connection.close()
        self._lines.discard(line)

    def _variable(self, name: str) -> str | None:
        return self._variables.get(name) or self._variables.get(name.upper())

    @functools.cached_property
    def _proxy(self) -> SplitResult | None:
        proxy = self._variable(f"{self._base.scheme}_proxy") or self._variable("all_proxy")
        if not proxy or is_loopback(self._base.hostname or ""):
            return None
        import urllib.request

        exceptions = {"no": self._variable("no_proxy") or ""}
        host = self._base.netloc.rpartition("@")[2]
        if urllib.request.proxy_bypass_environment(host, exceptions):  # type: ignore[attr-defined]
            return None
        parts = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        if parts.scheme != "http":
            raise ValueError(f"only http:// proxies are supported, and not {parts.scheme}://")
        return parts

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        for name in ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"):
            if os.path.isfile(path := self._variables.get(name, "")):
                context.load_verify_locations(path)
        return context


def _address(url: SplitResult) -> tuple[str, int]:
    return url.hostname or "", url.port or (443 if url.scheme == "https" else 80)


def _login(proxy: SplitResult) -> dict[str, str]:
    return {} if proxy.username is None else {"Proxy-Authorization": basic_login(proxy)}
