"""JSON calls and event streams over HTTP, which another thread can abort at any moment.

Each request has a connection of its own, since one that was kept open may fail without telling
whether the server acted. No `requests.Session` is used, so there are no cookies and no ~/.netrc.
Every failure is an `IFlowError`; for an HTTP status, `code` is the status and `data` the body.
"""

from __future__ import annotations

import os
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

import requests
import urllib3

from .._base import fork as _fork
from .._base import json as _json
from .._base import threads
from .._base.deadline import Deadline
from .._base.errors import AgentConnectionError, ProtocolError
from . import sse
from .addresses import below, is_local_url, public_url
from .http_adapter import Adapter
from .http_errors import CHECK_PROTOCOL, network_error, status_error

_T = TypeVar("_T")

_EVENT_STREAM = "text/event-stream"
_READ_SIZE = 1 << 16
_MOST_REDIRECTS = 5
_JOIN_TIMEOUT = 1.0
_ABORTED = "The request was stopped, because its turn was cancelled or its client closed."


class Answer:
    """A 2xx response whose headers have come. Read it once, on the thread that opened it."""

    def __init__(self, what: str, response: requests.Response, max_size: int) -> None:
        self._what, self._raw, self._max_size = what, response.raw, max_size
        self._type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()

    @property
    def is_stream(self) -> bool:
        return self._type == _EVENT_STREAM

    def json(self) -> Any:
        """The whole body, parsed; `None` if it is empty."""
        body = bytearray()
        while data := self.read():
            body += data
            if len(body) > self._max_size:
                raise sse.too_large("an answer", self._max_size)
        try:
            return _json.loads(bytes(body)) if body else None
        except ValueError:
            raise self._unexpected("JSON") from None

    def batches(self) -> Iterator[list[sse.Event]]:
        """Yield the events of each read as soon as it comes, until the server ends the stream.

        A cut can look like a clean end, so the caller must insist on its protocol's last event.
        """
        if not self.is_stream:
            raise self._unexpected("an event stream")
        feed = sse.Parser(self._max_size).feed
        while data := self.read():
            if events := feed(data):
                yield events

    def read(self) -> bytes:
        """The bytes that have come, waiting for at least one; none at the end."""
        try:
            return self._raw.read1(_READ_SIZE, decode_content=True) or b""
        except urllib3.exceptions.DecodeError:
            raise ProtocolError(f"The answer to {self._what} is wrongly compressed.") from None
        except (urllib3.exceptions.HTTPError, OSError):
            raise cut_short(self._what) from None

    def _unexpected(self, wanted: str) -> ProtocolError:
        got = "an HTML page" if "html" in self._type else self._type[:80] or "no content type"
        return ProtocolError(f"{self._what} answered with {got}, not {wanted}. {CHECK_PROTOCOL}")


def cut_short(what: str) -> AgentConnectionError:
    """The error for an answer or a stream that stops before its end."""
    return AgentConnectionError(
        f"The answer to {what} was cut short. The server, or a proxy before it, went away."
    )


class Http:
    """Requests to one server, and the threads that make them, all ended by one `abort`."""

    def __init__(
        self, url: str, headers: Mapping[str, str], max_size: int, connect_timeout: float | None
    ) -> None:
        self.url = url
        self._headers = headers
        self._max_size = max_size
        self._connect_timeout = connect_timeout and min(connect_timeout, 1e6)
        self._aborted = threads.Latch()
        self._lock = threading.RLock()  # reentrant, since a finalizer may abort
        self._sockets: set[socket.socket] = set()
        self._wakers: set[Callable[[], None]] = set()
        self._threads: set[threading.Thread] = set()
        _fork.watch(self)

    @contextmanager
    def open(
        self, method: str, path: str = "", body: Any = None, *, stream: bool = False
    ) -> Iterator[Answer]:
        """Send a request, and block until the headers of a 2xx answer or an `abort`.

        `path` may have a query, and is added to the URL. `body` goes as JSON, and `stream` asks
        for events. Redirects are followed within the same scheme, host and port only.
        """
        url = below(urlsplit(self.url), path).geturl() if path else self.url
        headers = {"Accept": _EVENT_STREAM if stream else "application/json"}
        headers |= {"Accept-Encoding": "identity", "User-Agent": "iflow_sync"}
        if body is not None:
            headers["Content-Type"], body = "application/json", _json.dumps(body)
        for _ in range(_MOST_REDIRECTS):
            what = f"{method} {public_url(url)}"
            request = requests.Request(method, url, {**headers, **self._headers}, data=body)
            if "authorization" in map(str.lower, self._headers):
                request.auth = lambda prepared: prepared  # or a login in the URL would replace it
            with self._exchange(what, request) as response:
                answer = Answer(what, response, self._max_size)
                if response.status_code < 300:
                    yield answer
                    return
                if not response.is_redirect:
                    raise status_error(what, response.status_code, response.headers, _head(answer))
                url = _redirect(what, method, url, response)
        raise AgentConnectionError(f"{what} redirects again and again. Check url=.")

    def json(self, method: str, path: str = "", body: Any = None) -> Any:
        """A request's JSON answer. It has no time limit: see `within`."""
        with self.open(method, path, body) as answer:
            return answer.json()

    def within(self, deadline: Deadline, phase: str, work: Callable[[Http], _T]) -> _T:
        """Run `work` on a branch and a thread of its own, up to the deadline, abort or Ctrl-C."""
        results: list[_T] = []
        errors: list[Exception] = []
        done = threads.Latch()

        def run() -> None:
            try:
                results.append(work(branch))
            except Exception as error:
                errors.append(error)
            done.set()

        with self.branch() as branch, branch.on_abort(done.set):
            branch.spawn(run)
            deadline.wait(done.wait, phase)
            if results:
                return results[0]
            self.check()
            raise errors.pop()

    @contextmanager
    def branch(self) -> Iterator[Http]:
        """Requests that can be aborted apart from these, and are with these and on leaving."""
        branch = self.twin()
        try:
            with self.on_abort(branch.abort):
                yield branch
        finally:
            branch.abort()

    def twin(self) -> Http:
        """Like `branch`, but only `abort` on the twin aborts it. `close` waits for its threads."""
        twin = Http(self.url, self._headers, self._max_size, self._connect_timeout)
        twin._threads = self._threads
        return twin

    @contextmanager
    def on_abort(self, wake: Callable[[], None]) -> Iterator[None]:
        """Call `wake`, perhaps twice, if there is or was an abort. It must not block."""
        self._wakers.add(wake)
        try:
            if self._aborted.is_set:
                wake()
            yield
        finally:
            self._wakers.discard(wake)

    def spawn(self, work: Callable[[], object]) -> threading.Thread:
        """Start a daemon thread that `close` waits for."""
        self._threads.difference_update([t for t in self._threads.copy() if not t.is_alive()])
        self._threads.add(thread := threads.spawn("http", work))
        return thread

    def pause(self, seconds: float) -> None:
        """Sleep, or raise at an abort."""
        self._aborted.wait(seconds)
        self.check()

    def check(self) -> None:
        """Raise if there was an abort."""
        if self._aborted.is_set:
            raise AgentConnectionError(_ABORTED)

    def abort(self) -> None:
        """End present and future requests, from any thread, without blocking."""
        self._aborted.set()
        with self._lock:
            for sock in self._sockets.copy():
                _shut_down(sock)
        for wake in self._wakers.copy():
            wake()

    def close(self) -> None:
        """Abort, and wait briefly for the threads."""
        self.abort()
        deadline = Deadline(_JOIN_TIMEOUT, "")
        while self._threads:
            with suppress(KeyError):
                threads.join(self._threads.pop(), deadline.remaining())

    def after_fork(self) -> None:
        for sock in self._sockets:
            sock.close()  # a shutdown would end the parent's request
        self._sockets, self._wakers, self._threads = set(), set(), set()
        self._lock = threading.RLock()

    @contextmanager
    def _exchange(self, what: str, request: requests.Request) -> Iterator[requests.Response]:
        held: list[socket.socket] = []

        def hold(sock: socket.socket) -> None:
            with self._lock:
                held.append(sock.dup())  # TLS takes the original's descriptor away
                self._sockets.add(held[-1])
            self.check()

        self.check()
        adapter = Adapter(hold)
        try:
            try:
                response = adapter.send(
                    request.prepare(),
                    stream=True,
                    timeout=(self._connect_timeout, None),  # type: ignore[arg-type,unused-ignore]
                    verify=os.environ.get("REQUESTS_CA_BUNDLE") or True,
                    proxies=_proxies(request.url),
                )
            except (OSError, urllib3.exceptions.HTTPError) as error:
                self.check()
                raise network_error(what, error) from None
            with response:
                yield response
        finally:
            with self._lock:
                for sock in held:
                    self._sockets.discard(sock)
                    _shut_down(sock)  # a forked child may have a copy
                    sock.close()
            adapter.close()


def _shut_down(sock: socket.socket) -> None:
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)


def _head(answer: Answer) -> bytes:
    """The start of an error's body, or as much as came."""
    body = b""
    with suppress(AgentConnectionError):
        while len(body) < _READ_SIZE and (data := answer.read()):
            body += data
    return body


def _proxies(url: Any) -> dict[str, str]:
    if is_local_url(url):
        return {}
    proxy = requests.utils.select_proxy(url, requests.utils.get_environ_proxies(url))
    if proxy and proxy.lower().startswith("socks"):
        raise AgentConnectionError("The proxy's URL must look like http://host:port.")
    return {"all": proxy} if proxy else {}


def _redirect(what: str, method: str, url: str, response: requests.Response) -> str:
    status = response.status_code
    try:
        target = urljoin(url, response.headers["Location"])
        here, there = urlsplit(url), urlsplit(public_url(target))
    except ValueError:
        raise ProtocolError(f"{what} redirects to something that is no URL.", code=status) from None
    is_same_origin = urlsplit(public_url(url))[:2] == there[:2]
    if is_same_origin and (method == "GET" or status in (307, 308)):
        return urlsplit(target)._replace(netloc=here.netloc).geturl()
    raise AgentConnectionError(
        f"{what} redirects to {there.geturl()[:200]}. Nothing was sent there. "
        "If that is the agent, give it as url=.",
        code=status,
    )
