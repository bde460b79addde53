"""The MCP server through which an agent calls one conversation's Python tools."""

from __future__ import annotations

import itertools
import os
import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from ... import __version__
from ..._base.deadline import SLICE, Deadline
from ..._base.errors import AgentConnectionError
from ..._base.json import Json, dumps, loads
from ..._base.secrets import Secrets
from ..._data.config import MCPServerConfig
from ..._data.options import Options
from ..._tools.calls import call_tool
from ..._tools.results import ToolResult, failure
from ..._transports.addresses import is_local_url
from ..._transports.loopback import JSON_TYPE, Exchange, LoopbackServer
from ..._turns.turn import Turn
from .rpc import INVALID_PARAMS, METHOD_NOT_FOUND

_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_PARSE_ERROR, _INVALID_REQUEST = -32700, -32600
_LOCAL_PATIENCE, _REMOTE_PATIENCE = 15.0, 2.0
"""Seconds for an agent to make its first request, once its session is open."""
_HEARTBEAT = 1.0


class ToolServer:
    def __init__(
        self,
        options: Options,
        current_turn: Callable[[], Turn | None],
        claim_call: Callable[[str, Any], str | None],
        structured: bool,
    ) -> None:
        self._options = options
        self._current_turn = current_turn
        self._claim_call = claim_call
        self._is_contacted = self._is_closed = False
        self._needs_structure = structured
        self._listed = threading.Event()
        self._running: dict[bytes, Callable[[], object]] = {}
        """For each call under way, by its request's id, what withdraws it."""
        self._server = LoopbackServer(self._handle)
        self._secrets = Secrets(self._server.token)
        self.config = MCPServerConfig(
            f"py{os.urandom(4).hex()}",  # so that no other server has the same name
            url=f"{self._server.url}/mcp",
            headers={"Authorization": f"Bearer {self._server.token}"},
        )

    def await_listing(self, deadline: Deadline) -> None:
        """Wait until the agent has the tools. Agents go on in silence when they cannot get them."""
        url = self._options.url
        is_remote = self._options.remote or (url and not is_local_url(url))
        patience = Deadline(_REMOTE_PATIENCE if is_remote else _LOCAL_PATIENCE, "")
        while not self._listed.wait(min(SLICE, deadline.remaining())):
            if self._is_closed:
                raise AgentConnectionError("The client was closed while it waited for the agent.")
            if not deadline.remaining() or not (self._is_contacted or patience.remaining()):
                raise AgentConnectionError(
                    f"The agent did not fetch the tools= that are served at {self._server.url}. "
                    "It must run on this machine, outside a container, and use no proxy for that "
                    "address. Give an agent elsewhere its tools through mcp_servers=.",
                    phase="tools",
                )

    def close(self) -> None:
        self._is_closed = True
        self._server.close()

    def _handle(self, exchange: Exchange) -> None:
        self._is_contacted = True
        if exchange.method != "POST":
            return exchange.respond(405, headers={"Allow": "POST"})
        try:
            frame = loads(exchange.body)
        except ValueError:
            return exchange.respond(400, _error(None, _PARSE_ERROR, "Parse error"), JSON_TYPE)
        if not isinstance(frame, dict) or not isinstance(params := frame.get("params") or {}, dict):
            return exchange.respond(
                400, _error(None, _INVALID_REQUEST, "Invalid request"), JSON_TYPE
            )
        method, request_id = frame.get("method"), frame.get("id")
        if method is None or request_id is None:
            if method == "notifications/cancelled":
                self._running.get(dumps(params.get("requestId")), lambda: None)()
            exchange.respond(202)
        elif method == "tools/call":
            self._call(exchange, request_id, params)
        else:
            exchange.respond(200, self._answer(method, request_id, params), JSON_TYPE)
            if method == "tools/list":
                self._listed.set()

    def _answer(self, method: Any, request_id: Any, params: Json) -> bytes:
        result: Json = {}
        if method == "initialize":
            wanted = params.get("protocolVersion")
            result = {
                "protocolVersion": wanted if wanted in _VERSIONS else _VERSIONS[0],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "iflow_sync", "version": __version__},
            }
        elif method == "tools/list":
            result["tools"] = [
                {"name": t.name, "description": t.description, "inputSchema": t.input_schema}
                for t in self._options.tools
            ]
        elif method != "ping":
            return _error(request_id, METHOD_NOT_FOUND, "Method not found")
        return _frame(id=request_id, result=result)

    def _call(self, exchange: Exchange, request_id: Any, params: Json) -> None:
        name, arguments, key = params.get("name"), params.get("arguments"), dumps(request_id)
        if not isinstance(name, str):
            error = _error(request_id, INVALID_PARAMS, "A call needs the tool's name")
            return exchange.respond(200, error, JSON_TYPE)
        if (turn := self._current_turn()) is None:
            result = failure("This tool can be called only while its user waits for an answer.")
            return exchange.respond(200, self._result(request_id, result), JSON_TYPE)
        results: queue.SimpleQueue[ToolResult] = queue.SimpleQueue()

        def give_up() -> None:
            withdraw()
            results.put(failure("The call was cancelled."))

        call_id = self._claim_call(name, arguments) or f"{name}-{os.urandom(4).hex()}"
        withdraw = call_tool(turn, call_id, name, arguments, results.put)
        self._running[key] = give_up
        exchange.on_hang_up(give_up)
        try:
            exchange.respond(
                200, self._result(request_id, results.get(True, _HEARTBEAT)), JSON_TYPE
            )
        except queue.Empty:
            events = self._events(request_id, params.get("_meta"), results)
            with suppress(OSError):
                exchange.stream(200, {"Content-Type": "text/event-stream"}, events)
        finally:
            self._running.pop(key, None)
            withdraw()

    def _events(
        self, request_id: Any, meta: Any, results: queue.SimpleQueue[ToolResult]
    ) -> Iterator[bytes]:
        """Signs of life and then the result: agents give up on a call that stays silent."""
        token = meta.get("progressToken") if isinstance(meta, dict) else None
        for beat in itertools.count(1):
            progress = {"progressToken": token, "progress": beat}
            notice = _frame(method="notifications/progress", params=progress)
            yield b":\n\n" if token is None else b"data: %b\n\n" % notice
            with suppress(queue.Empty):
                yield b"data: %b\n\n" % self._result(request_id, results.get(True, _HEARTBEAT))
                return

    def _result(self, request_id: Any, result: ToolResult) -> bytes:
        body: Json = {"content": result.content, "isError": result.is_error}
        if self._needs_structure:
            body["structuredContent"] = {"result": result.text}
        return _frame(id=request_id, result=body)


def _frame(**fields: Any) -> bytes:
    return dumps({"jsonrpc": "2.0", **fields})


def _error(request_id: Any, code: int, message: str) -> bytes:
    return _frame(id=request_id, error={"code": code, "message": message})
