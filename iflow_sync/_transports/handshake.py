"""Opens a WebSocket: name, TCP, proxy, TLS and upgrade, all under one deadline."""

from __future__ import annotations

import os
import re
import socket
import ssl
import sys
import time
from collections.abc import Mapping
from io import BytesIO
from queue import Empty, SimpleQueue
from typing import Any
from urllib.parse import SplitResult, urlsplit

import websocket

from .._base.errors import (
    AgentConnectionError,
    AgentTimeoutError,
    AuthError,
    IFlowError,
    RateLimitError,
)
from .._base.threads import spawn
from .addresses import is_loopback, public_url, request_target
from .headers import basic_login, check_headers

_LONGEST_HEAD = 64 * 1024
_ADVICE = {3: "Redirects are not followed: give the final URL", 5: "Check that the agent runs"}
_PORTS = {"ws": 80, "wss": 443, "http": 80}


def connect(url: str, headers: Mapping[str, str], timeout: float) -> tuple[socket.socket, bytes]:
    """Return the upgraded socket, and the bytes that came behind the server's answer."""
    target = _parse(url, ("ws", "wss"), "The agent's URL")
    lines = _header_lines(target, headers)
    dialer = _Dialer(timeout)
    try:
        try:
            return dialer.open(target, lines)
        except BaseException:
            dialer.close()
            raise
    except _Refused as refusal:
        raise _explain(public_url(url), refusal.args[0]) from None
    except (TimeoutError, websocket.WebSocketTimeoutException):
        raise AgentTimeoutError(
            f"{public_url(url)} did not accept the connection within {timeout:g} seconds.",
            phase="connect",
        ) from None
    except (OSError, UnicodeError, websocket.WebSocketException) as error:
        raise AgentConnectionError(
            f"Could not connect to {public_url(url)}: {error}. Is the agent running there?"
        ) from error


class _Refused(Exception):
    """The upgrade was answered with another HTTP status."""


def _explain(url: str, status: int) -> IFlowError:
    message = f"{url} refused the WebSocket connection with HTTP {status}."
    if status in (401, 403):
        return AuthError(f"{message} Check the token or the headers.", code=status)
    if status == 429:
        return RateLimitError(f"{message} Try again later.", code=status)
    advice = _ADVICE.get(status // 100, "Check the URL")
    return AgentConnectionError(f"{message} {advice}.", code=status)


def _parse(url: str, schemes: tuple[str, ...], what: str) -> SplitResult:
    try:
        parts = urlsplit(url)
        if parts.scheme in schemes and parts.hostname and parts.port != 0:
            return parts
    except ValueError:
        pass  # its message may quote a password
    raise AgentConnectionError(f"{what} must look like {schemes[0]}://host:port.")


def _address(url: SplitResult) -> tuple[str, int]:
    return (url.hostname or "").encode("idna").decode(), url.port or _PORTS[url.scheme]


def _header_lines(target: SplitResult, headers: Mapping[str, str]) -> list[str]:
    check_headers(headers)
    if target.username is not None and "authorization" not in map(str.lower, headers):
        headers = {**headers, "Authorization": basic_login(target)}
    return [f"{name}: {value}" for name, value in headers.items()]


def _proxy_for(target: SplitResult) -> SplitResult | None:
    if is_loopback(target.hostname or ""):
        return None
    if sys.platform == "linux" and not any(name.lower().endswith("_proxy") for name in os.environ):
        return None  # spares a slow import
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    kinds = (target.scheme, "https" if target.scheme == "wss" else "http", "all")
    proxy = next(filter(None, map(proxies.get, kinds)), None)
    if proxy is None or proxy_bypass(target.netloc.rpartition("@")[2]):
        return None
    return _parse(proxy if "://" in proxy else f"http://{proxy}", ("http",), "The proxy's URL")


class _Dialer:
    """Stands in for the socket while websocket-client shakes hands.

    Left to itself, that library restarts its timeout at every byte, reads answers of any length,
    quotes them in errors, and shares their cookies with the whole process.
    """

    def __init__(self, timeout: float) -> None:
        self._deadline = time.monotonic() + timeout
        self._socket: socket.socket | None = None
        self._head: BytesIO | None = None
        self._surplus = b""

    def open(self, target: SplitResult, headers: list[str]) -> tuple[socket.socket, bytes]:
        host, port = _address(target)
        authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        proxy = _proxy_for(target)
        self._dial(*_address(proxy or target))
        if proxy:
            self._tunnel(proxy, authority)
        if target.scheme == "wss":
            context = ssl.create_default_context()
            self._socket = context.wrap_socket(self._timed(), server_hostname=host)
        library: Any = websocket.WebSocket()
        library.connect(
            f"{target.scheme}://{authority}{request_target(target)}",
            socket=self,
            header=headers,
            suppress_origin=True,
            redirect_limit=0,
        )
        return self._timed(), self._surplus

    def _time_left(self) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        return min(left, 1e6)  # sockets and locks refuse an infinite timeout

    def _timed(self) -> socket.socket:
        assert self._socket is not None
        self._socket.settimeout(self._time_left())
        return self._socket

    def _resolve(self, host: str, port: int) -> list[Any]:
        answers: SimpleQueue[list[Any] | Exception] = SimpleQueue()

        def look_up() -> None:
            try:
                answers.put(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
            except Exception as error:
                answers.put(error)

        if is_loopback(host):
            look_up()
        else:
            spawn("resolver", look_up)  # getaddrinfo has no timeout
        try:
            answer = answers.get(timeout=self._time_left())
        except Empty:
            raise TimeoutError from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _dial(self, host: str, port: int) -> None:
        addresses = self._resolve(host, port)
        errors: list[OSError] = []
        for family, kind, protocol, _, address in addresses:
            try:
                self._socket = socket.socket(family, kind, protocol)
                # A silent address leaves time for the next ones.
                self._socket.settimeout(self._time_left() / (len(addresses) - len(errors)))
                self._socket.connect(address)
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return
            except OSError as error:
                self.close()
                errors.append(error)
        raise next((e for e in errors if isinstance(e, ConnectionRefusedError)), errors[0])

    def _tunnel(self, proxy: SplitResult, authority: str) -> None:
        login = f"Proxy-Authorization: {basic_login(proxy)}\r\n" if proxy.username else ""
        self.send(f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n{login}\r\n".encode())
        status, _ = self._read_head()
        if status // 100 != 2:
            raise ConnectionError(f"the proxy {public_url(proxy.geturl())} answered HTTP {status}")

    def _read_head(self) -> tuple[int, bytes]:
        received = b""
        while not (end := re.search(rb"\n\r?\n", received)):
            data = self._timed().recv(_LONGEST_HEAD)
            if not data:
                raise ConnectionError("the connection ended before an HTTP answer came")
            received += data
            if len(received) > 2 * _LONGEST_HEAD:
                raise ConnectionError("the headers of the answer are too long")
        status = re.match(rb"HTTP/\d\.\d (\d{3})", received)
        if not status:
            raise ConnectionError("the answer is not HTTP")
        self._surplus = received[end.end() :]
        return int(status[1]), received[: end.end()]

    # What websocket-client calls.

    def gettimeout(self) -> float:
        return self._time_left()

    def send(self, data: bytes) -> int:
        self._timed().sendall(data)
        return len(data)

    def recv(self, size: int) -> bytes:
        if self._head is None:
            status, head = self._read_head()
            if status != 101:
                raise _Refused(status)
            self._head = BytesIO(re.sub(rb"(?im)^set-cookie\s*:.*\n", b"", head))
        return self._head.read(size)

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
