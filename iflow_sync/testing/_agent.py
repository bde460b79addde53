"""`ScriptedAgent`: the listening socket, and the record of what came in."""

from __future__ import annotations

import os
import socket
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from .._base import fork as _fork
from . import _relay
from ._connection import Connection
from ._peer import Threads
from ._script import Script, prompt_text
from ._steps import Steps

_MAX_FIRST_LINE = 1 << 16


class ScriptedAgent:
    """An ACP agent that follows a script, at `url` and through `command`.

        with ScriptedAgent("Hello") as agent, Client(url=agent.url) as client:
            assert client.chat("Hi") == "Hello"

    Each conversation walks through `turns`, and the last one repeats; with none, it echoes.
    `when` maps a substring of the prompt to a turn that is played instead. `results` maps a
    method to keys that replace those of its result, or to steps to play before it is answered.
    `greeting` lines go out on connecting. `token` is the bearer token that the WebSocket wants.
    """

    def __init__(
        self,
        *turns: Steps,
        when: Mapping[str, Steps] | None = None,
        results: Mapping[str, Mapping[str, Any] | Steps] | None = None,
        greeting: Sequence[str] = (),
        token: str | None = None,
    ) -> None:
        self._script = Script(turns, when, results, greeting)
        self._token = token
        # Keeps the command of a closed agent away from a later one on the same port.
        self._name = f"stdio-{os.urandom(8).hex()}"
        self._received: list[dict[str, Any]] = []
        self._sockets: set[socket.socket] = set()
        self._closed = False
        self._changed = threading.Condition()
        self._threads = Threads()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN)
        self._port: int = self._listener.getsockname()[1]
        _fork.watch(self)
        self._threads.spawn(self._accept)

    @property
    def url(self) -> str:
        """For `Client(url=...)`."""
        return f"ws://127.0.0.1:{self._port}/acp"

    @property
    def command(self) -> list[str]:
        """For `Client(agent=...)`: a child process that speaks on its stdio."""
        return [sys.executable, "-I", "-S", _relay.__file__, str(self._port), self._name]

    @property
    def received(self) -> list[dict[str, Any]]:
        """Every frame so far, from every connection, in order of arrival."""
        return list(self._received)

    @property
    def prompts(self) -> list[str]:
        """The text of every prompt so far."""
        return [prompt_text(frame.get("params")) for frame in self._calls("session/prompt")]

    def wait_for(self, method: str, timeout: float = 10, *, count: int = 1) -> dict[str, Any]:
        """Return the `count`th frame with this method once it has come, or raise `TimeoutError`."""
        if count < 1:
            raise ValueError("count starts at 1")
        with self._changed:
            if not self._changed.wait_for(lambda: len(self._calls(method)) >= count, timeout):
                raise TimeoutError(
                    f"The agent got {len(self._calls(method))} of {count} {method} frames "
                    f"in {timeout} s"
                )
        return self._calls(method)[count - 1]

    def close(self) -> None:
        """End every connection, which ends the children too. The records stay readable."""
        with self._changed:
            if self._closed:
                return
            self._closed = True
            for sock in self._sockets:
                with suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)
        # Only a connection wakes `accept` on every system.
        with suppress(OSError), socket.socket() as waker:
            waker.connect(("127.0.0.1", self._port))
        self._threads.join()

    def __enter__(self) -> ScriptedAgent:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def after_fork(self) -> None:
        """Leave the serving to the parent, which a forked child can still connect to."""
        self._closed = True
        self._changed = threading.Condition()
        for sock in (self._listener, *self._sockets):
            if sock.fileno() >= 0:
                os.close(sock.detach())

    def _calls(self, method: str) -> list[dict[str, Any]]:
        return [frame for frame in self.received if frame.get("method") == method]

    def _record(self, frame: dict[str, Any]) -> None:
        with self._changed:
            self._received.append(frame)
            self._changed.notify_all()

    def _accept(self) -> None:
        with self._listener:
            while not self._closed:
                with suppress(ConnectionError):
                    sock, _ = self._listener.accept()
                    with self._changed:
                        if self._closed:
                            sock.close()
                        else:
                            self._sockets.add(sock)
                            self._threads.spawn(self._serve, sock)

    def _serve(self, sock: socket.socket) -> None:
        from ._wires import RelayWire, WebSocketWire

        try:
            with suppress(OSError), sock.makefile("rb") as reader:
                sock.settimeout(None)
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                first_line = reader.readline(_MAX_FIRST_LINE)
                if first_line.strip() == self._name.encode():
                    Connection(RelayWire(sock, reader), self._script, self._record).serve()
                elif first_line.startswith(b"GET "):
                    wire = WebSocketWire(sock, reader)
                    if wire.accept(self._token):
                        Connection(wire, self._script, self._record).serve()
        finally:
            with self._changed:
                self._sockets.discard(sock)
                sock.close()
