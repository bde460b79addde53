"""The other end of the features' benchmark, in processes of its own.

On stdio it is the frame agent, which also replays a session named `N` with that many turns, calls
an MCP tool for `calls N SIZE`, and asks its model for `model N SIZE [URL]`. With `--http` it is
that model and a Recursive server. With `--mcp` it is the `mcp` package's server for the same tool.
"""

import functools
import http.client
import json
import os
import queue
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from . import frame_agent
from .frame_agent import SESSION, as_line, encode, notification, ready_frames
from .workloads import source_code, updates

COMMAND = [part.replace(frame_agent.__name__, __name__) for part in frame_agent.COMMAND]


@contextmanager
def serving(flag):
    """Start a server, and yield its URL."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, flag], text=True, **pipes) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}"


def count_lines(text: str) -> int:
    """Count the lines of a text."""
    return text.count("\n")


class Poster:
    """Posts JSON on one kept connection, as real agents do."""

    def __init__(self, url, headers):
        self._url = urlsplit(url)
        self._connection = http.client.HTTPConnection(self._url.netloc)
        accepted = "application/json, text/event-stream"
        self._headers = {"Content-Type": "application/json", "Accept": accepted, **headers}

    def post(self, body):
        self._connection.request("POST", self._url.path, body, self._headers)
        with self._connection.getresponse() as response:
            assert response.status < 300, response.read()
            if session := response.getheader("Mcp-Session-Id"):
                self._headers["Mcp-Session-Id"] = session
            return response.read()

    def rpc(self, method, **fields):
        return self.post(encode({"jsonrpc": "2.0", "method": method, **fields}))


class Agent:
    def __init__(self):
        self._server = None

    def answer(self, request):
        method, params = request["method"], request.get("params") or {}
        if method == "initialize" and "--scripted" in sys.argv:
            more = {"loadSession": True, "mcpCapabilities": {"http": True}}
            frame_agent.HELLO["agentCapabilities"].update(more)
        elif method == "session/new" and params["mcpServers"]:
            self._connect(*params["mcpServers"])
        elif method == "session/load":
            self._replay(params["sessionId"])
        elif method == "session/prompt":
            block = params["prompt"][0]
            name, count, *more = block["text"].split()
            block["text"] = f"{name} {count}"
            if act := {"calls": self._call_tool, "model": self._ask_model}.get(name):
                act(params["sessionId"], int(count), *more)
                block["text"] = "english 1"
        frame_agent.answer(request, as_line, self._write)

    def _write(self, data, session=None):
        sys.stdout.buffer.write(
            data.replace(SESSION.encode(), session.encode()) if session else data
        )
        sys.stdout.buffer.flush()

    def _update(self, session, kind, **fields):
        self._write(as_line(notification({"sessionUpdate": kind, **fields})), session)

    def _replay(self, session):
        for number in range(int(session)):
            self._update(session, "user_message_chunk", content={"type": "text", "text": "继续"})
            [call], [text] = ready_frames("tools 1", as_line), ready_frames("chinese 20", as_line)
            self._write(call.replace(b"call-0", b"call-%d" % number) + text, session)

    def _connect(self, config):
        headers = {header["name"]: header["value"] for header in config["headers"]}
        self._server = Poster(config["url"], headers)
        hello = {"protocolVersion": "2025-06-18", "clientInfo": {"name": "a", "version": "1"}}
        self._server.rpc("initialize", id=0, params={**hello, "capabilities": {}})
        self._server.rpc("notifications/initialized")
        self._server.rpc("tools/list", id=0)

    def _call_tool(self, session, count, size):
        arguments = {"text": source_code(int(size))}
        call = {"name": "count_lines", "title": "Count", "rawInput": arguments}
        params = {"name": "count_lines", "arguments": arguments}
        for number in range(1, count + 1):
            self._update(session, "tool_call", toolCallId=str(number), status="in_progress", **call)
            assert b'"isError":false' in self._server.rpc("tools/call", id=number, params=params)
            self._update(session, "tool_call_update", toolCallId=str(number), status="completed")

    def _ask_model(self, session, count, size, url=None):
        headers = {"Authorization": f"Bearer {os.environ['IFLOW_API_KEY']}", "session-id": session}
        model = Poster(f"{url or os.environ['IFLOW_BASE_URL']}/chat/completions", headers)
        history = [{"role": "user", "content": source_code(2000)}] * (1 + int(size) // 20)
        body = encode({"stream": True, "size": int(size), "messages": history})
        for _ in range(count):
            assert model.post(body).endswith(b"[DONE]\n\n")


@functools.cache
def completion(size):
    deltas = ({"content": update["content"]["text"]} for update in updates(f"chinese {size}"))
    head = {"id": SESSION, "object": "chat.completion.chunk", "created": 1, "model": "model"}
    choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": "stop"}]
    events = [encode({**head, "choices": [{"index": 0, **choice}]}) for choice in choices]
    return [b"data: %b\n\n" % event for event in [*events, b"[DONE]"]]


@functools.cache
def transcript(prompt):
    """Recursive streams no text, so a turn's size is its number of tool calls."""
    messages = [{"role": "user", "content": prompt}]
    for number in range(int(prompt.split()[1])):
        call = {"id": str(number), "name": "Read", "arguments": {"path": f"module_{number}.py"}}
        messages.append({"role": "assistant", "content": "我来看看。", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": str(number), "content": source_code(300)})
    return [*messages, {"role": "assistant", "content": "完成。"}]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        if self.path.endswith("/events"):
            self.server.events = events = queue.SimpleQueue()
            self._send("text/event-stream", iter(events.get, None))
        else:
            self._json({"messages": self.server.messages})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "size" in body:
            self._send("text/event-stream", [completion(body["size"])])
        elif "content" in body:
            self.server.messages = messages = transcript(body["content"])
            events = [{"type": "message", **message} for message in messages]
            events.append({"type": "done", "finish_reason": "no_more_tool_calls"})
            self.server.events.put([b"data: %b\n\n" % encode(event) for event in events])
            self.server.events.put(None)
            self._json(messages[-1])
        else:
            self._json({"id": SESSION})

    def _json(self, value):
        self._send("application/json", [[encode(value)]])

    def _send(self, kind, bursts):
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for burst in bursts:
            self.wfile.write(b"".join(b"%x\r\n%b\r\n" % (len(piece), piece) for piece in burst))
        self.wfile.write(b"0\r\n\r\n")


def http_server():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *arguments: None  # a client has hung up
    return server.socket, server.serve_forever


def mcp_server():
    import uvicorn
    from mcp.server import MCPServer

    server = MCPServer("peer", log_level="ERROR")
    server.tool()(count_lines)
    config = uvicorn.Config(server.streamable_http_app(json_response=True), log_level="error")
    listener = socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener, lambda: uvicorn.Server(config).run([listener])


def main():
    if start := {"--http": http_server, "--mcp": mcp_server}.get(sys.argv[-1]):
        listener, serve = start()
        threading.Thread(target=serve, daemon=True).start()
        print(listener.getsockname()[1], flush=True)
    agent = Agent()
    for line in sys.stdin.buffer:
        agent.answer(json.loads(line))
    os._exit(0)
