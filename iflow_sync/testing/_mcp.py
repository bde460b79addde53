"""Just enough of an MCP client to list and call tools over HTTP."""

from __future__ import annotations

import http.client
import itertools
import socket
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import closing, suppress
from typing import Any
from urllib.parse import urlsplit

from .._base.json import loads
from ._peer import Peer, encode

_CONNECT_TIMEOUT = 5
_VERSION = "2025-06-18"
GiveUp = Callable[[], bool]


class McpError(Exception):
    pass


class McpServer:
    def __init__(self, peer: Peer, config: Mapping[str, Any], give_up: GiveUp) -> None:
        self.tools: list[str] = []
        self.problem = ""
        self._peer = peer
        self._url = urlsplit(config["url"])
        self._ids = itertools.count(1)
        self._headers = {
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            **{header["name"]: header["value"] for header in config.get("headers", ())},
        }
        try:
            self._list_tools(give_up)
        except McpError as error:
            # As with real agents, the session opens without this server's tools.
            self.problem = f"{config['name']}: {error}"

    def call(self, name: str, arguments: Mapping[str, Any], give_up: GiveUp) -> tuple[str, bool]:
        """Return the result's text, and whether the tool succeeded."""
        try:
            result = self._request("tools/call", give_up, name=name, arguments=dict(arguments))
        except McpError as error:
            return str(error), False
        texts = [block["text"] for block in result.get("content", ()) if "text" in block]
        return "\n".join(texts), not result.get("isError")

    def _list_tools(self, give_up: GiveUp) -> None:
        hello = self._request(
            "initialize",
            give_up,
            protocolVersion=_VERSION,
            capabilities={},
            clientInfo={"name": "scripted", "version": "1"},
        )
        self._headers["MCP-Protocol-Version"] = hello.get("protocolVersion", _VERSION)
        self._post(encode(method="notifications/initialized"), give_up)
        cursor: dict[str, Any] = {}
        while True:
            page = self._request("tools/list", give_up, **cursor)
            self.tools += [tool["name"] for tool in page.get("tools", ())]
            if not page.get("nextCursor"):
                return
            cursor = {"cursor": page["nextCursor"]}

    def _request(self, method: str, give_up: GiveUp, **params: Any) -> Any:
        answer = self._post(encode(id=next(self._ids), method=method, params=params), give_up)
        if "result" not in answer:
            raise McpError(answer.get("error", {}).get("message", f"No result for {method}"))
        return answer["result"]

    def _post(self, body: bytes, give_up: GiveUp) -> Any:
        secure = self._url.scheme == "https"
        connect = http.client.HTTPSConnection if secure else http.client.HTTPConnection
        outcome: Future[Any] = Future()
        outcome.add_done_callback(lambda _: self._peer.notify())
        try:
            with closing(connect(self._url.netloc, timeout=_CONNECT_TIMEOUT)) as connection:
                connection.connect()
                sock = connection.sock
                sock.settimeout(None)
                # A tool may take for ever, so another thread blocks while this one heeds cancel.
                self._peer.threads.spawn(self._exchange, connection, body, outcome)
                self._peer.wait(lambda: outcome.done() or give_up())
                with suppress(OSError):
                    sock.shutdown(socket.SHUT_RDWR)
                return outcome.result()
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise McpError(f"The MCP request failed: {error}") from error

    def _exchange(
        self, connection: http.client.HTTPConnection, body: bytes, outcome: Future[Any]
    ) -> None:
        try:
            target = self._url._replace(scheme="", netloc="").geturl() or "/"
            connection.request("POST", target, body, self._headers)
            with connection.getresponse() as response:
                if session := response.getheader("Mcp-Session-Id"):
                    self._headers["Mcp-Session-Id"] = session
                answer = _read_answer(response)
        except Exception as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(answer)


def _read_answer(response: http.client.HTTPResponse) -> Any:
    if response.status >= 300:
        raise McpError(f"The MCP server answered HTTP {response.status}")
    if response.headers.get_content_type() != "text/event-stream":
        return loads(response.read() or b"{}")
    data = b""
    for line in response:
        if line.startswith(b"data:"):
            data += line[5:]
        elif not line.strip() and data.strip():
            if "method" not in (message := loads(data)):
                return message
            data = b""
    return {}
