"""Runs a `Gateway` on waitress."""

from __future__ import annotations

import socket
from typing import Any, cast

from waitress.channel import HTTPChannel
from waitress.server import create_server
from waitress.task import ErrorTask

from .._base.deadline import SLICE
from .._base.threads import Latch, spawn
from ._gateway import Gateway
from ._refusals import Refused

_SPARE_THREADS = 8
_FLUSH_GRACE = 3


class _JsonErrorTask(ErrorTask):
    """Answers what waitress refuses before the gateway sees it."""

    def execute(self) -> None:
        error = cast(Any, self.request).error
        body = Refused(error.code, f"{error.reason}: {error.body}.").response().get_data()
        self.status = f"{error.code} {error.reason}"
        self.response_headers = [("Content-Type", "application/json")]
        self.set_close_on_finish()
        self.content_length = len(body)
        self.write(body)


class _Channel(HTTPChannel):
    error_task_class = _JsonErrorTask


class Server:
    """Serves from construction until `close()`, which closes the gateway too."""

    def __init__(self, gateway: Gateway, host: str, port: int) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
        address, port = listener.getsockname()[:2]
        self.url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        # Each conversation can hold a stream and one waiting prompt. The rest serve short requests.
        threads = 2 * gateway.max_conversations + _SPARE_THREADS
        self._gateway = gateway
        self._server: Any = create_server(
            gateway,
            sockets=[listener],
            threads=threads,
            connection_limit=threads + 200,
            channel_request_lookahead=1,  # keeps reading, and so notices a caller who hangs up
            # A body that is a little too large is read, so that its sender gets to see the answer.
            max_request_body_size=4 * gateway.max_body_size + (1 << 20),
            asyncore_use_poll=True,
            ident="iflow-sync",
        )
        cast(Any, self._server).channel_class = _Channel
        self._loop = spawn("serve", self._server.run)

    def wait(self) -> None:
        while self._loop.is_alive():
            self._loop.join(SLICE)

    def close(self) -> None:
        server, pulled = self._server, Latch()

        def close_all() -> None:
            pulled.wait(_FLUSH_GRACE)  # this closes the pipe that pull_trigger has yet to write to
            server.asyncore.close_all(server._map)

        self._gateway.close()
        server.task_dispatcher.shutdown(timeout=_FLUSH_GRACE)  # the streams send their last event
        server.trigger.pull_trigger(close_all)
        pulled.set()
        self._loop.join(_FLUSH_GRACE)
