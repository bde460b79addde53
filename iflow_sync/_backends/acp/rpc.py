"""JSON-RPC over a transport."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable
from typing import Any, Protocol

import orjson

from ..._base import json as _json
from ..._base.deadline import Deadline
from ..._base.errors import IFlowError, fresh
from ..._base.json import LARGE, Json
from ..._base.threads import Latch
from ..._transports import Transport

INVALID_PARAMS = -32602
METHOD_NOT_FOUND = -32601
NOT_FOUND = -32002

OnResponse = Callable[[Json | IFlowError], None]
"""Gets the response frame, or why there will be none."""
Tap = Callable[[Json, int], None]


class Listener(Protocol):
    """Called on the reader thread."""

    def on_update(self, params: Json, size: int) -> None: ...
    def on_request(self, frame: Json) -> None: ...
    def on_end(self, cause: IFlowError) -> IFlowError: ...


class Response:
    """A response that callers wait for."""

    def __init__(self) -> None:
        self._outcome: Json | Exception = {}
        self.arrived = Latch()

    def __call__(self, outcome: Json | Exception) -> None:
        if not self.arrived.is_set:
            self._outcome = outcome
            self.arrived.set()

    def wait(self, deadline: Deadline, phase: str) -> Json:
        deadline.wait(self.arrived.wait, phase)
        if isinstance(self._outcome, Exception):
            raise fresh(self._outcome)
        return self._outcome


class Connection:
    def __init__(self, transport: Transport, listener: Listener, log: logging.Logger) -> None:
        self.cause: IFlowError | None = None
        """Why the connection ended, once it has."""
        self.tap: Tap | None = None
        """Sees every frame that arrives."""
        self._transport = transport
        self._listener = listener
        self._log = log
        self._is_traced = log.isEnabledFor(logging.DEBUG)
        self._ids = itertools.count(1)
        self._pending: dict[int, OnResponse] = {}
        self._pairs = _json.SplitPairs()

    def start(self) -> None:
        self._transport.start(self._receive, self._end)

    def close(self) -> None:
        self._transport.close()

    def request(
        self,
        method: str,
        params: Json | None,
        on_response: OnResponse,
        receipt: list[int] | None = None,
    ) -> None:
        request_id = next(self._ids)
        frame = _json.dumps(
            {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params or {}}
        )
        self._pending[request_id] = on_response
        # `_end` sets the cause before it empties the table, so one of the two answers.
        if self.cause is None:
            self._write(frame, receipt)
        elif self._pending.pop(request_id, None):
            on_response(self.cause)

    def notify(self, method: str, params: Json) -> None:
        self._write(_json.dumps({"jsonrpc": "2.0", "method": method, "params": params}))

    def respond(self, request_id: Any, result: Any) -> None:
        self._write(_json.dumps({"jsonrpc": "2.0", "id": request_id, "result": result}))

    def refuse(self, request_id: Any, code: int, message: str) -> None:
        error = {"code": code, "message": message}
        self._write(_json.dumps({"jsonrpc": "2.0", "id": request_id, "error": error}))

    def _write(self, frame: bytes, receipt: list[int] | None = None) -> None:
        if self._is_traced:
            self._log.debug("> %s", _without_servers(frame))
        self._transport.send(frame, receipt)

    def _receive(self, data: bytes) -> None:
        try:
            frame = orjson.loads(data) if len(data) < LARGE else self._parse(data)
        except ValueError:
            frame = self._parse(data)
        try:
            method = frame.get("method")
        except AttributeError:
            self._log.info("Skipped what is no JSON-RPC message: %s", _text(data))
            return
        if self._is_traced:
            self._log.debug("< %s", _text(data))
        if self.tap is not None:
            self.tap(frame, len(data))
        if method == "session/update":
            self._listener.on_update(frame.get("params"), len(data))
        elif isinstance(method, str) and not isinstance(frame.get("id"), (list, dict)):
            self._listener.on_request(frame)
        elif method is not None:
            self._log.info("Skipped a request with a bad method or id: %s", _text(data))
        elif type(frame.get("id")) is int and (waiter := self._pending.pop(frame["id"], None)):
            waiter(frame)
        else:
            self._log.info("Skipped a response to no request: %s", _text(data))

    def _parse(self, data: bytes) -> Any:
        try:
            return _json.loads(data, self._rejoin_split_character)
        except ValueError:
            return None

    def _rejoin_split_character(self, frame: Any) -> None:
        try:
            params = frame["params"]
            update = params["update"]
            stream = params["sessionId"], update["sessionUpdate"]
            update["content"]["text"] = self._pairs.rejoin(stream, update["content"]["text"])
        except (KeyError, TypeError):
            pass  # no text chunk

    def _end(self, cause: IFlowError) -> None:
        self.cause = cause = self._listener.on_end(cause)
        for request_id in list(self._pending):
            if waiter := self._pending.pop(request_id, None):
                waiter(cause)


def _without_servers(frame: bytes) -> str:
    """An MCP server's address, arguments, variables and headers can each hold a key."""
    parsed = _json.loads(frame)
    if servers := parsed.get("params", {}).get("mcpServers"):
        parsed["params"]["mcpServers"] = [{"name": server.get("name")} for server in servers]
    return _json.dumps(parsed).decode()


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
