"""An agent in a process of its own that sends ready-made frames, so that only the client works.

It serves ACP on stdio or, with `--port`, ACP over WebSocket and SSE over HTTP on one port.
It calls itself iFlow or, with `--scripted`, the scripted agent, which can share its process.
`paced N` sends a chunk every 2 ms, and `clock N` sends the time of sending as each chunk's text.
"""

import functools
import itertools
import json
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from websockets.frames import Frame, Opcode
from websockets.server import ServerProtocol

from .workloads import updates

ROOT = Path(__file__).parents[2]
COMMAND = [
    sys.executable,
    "-c",
    f"import sys; sys.path.insert(0, {str(ROOT)!r}); import {__name__} as agent; agent.main()",
]
PACE = 0.002
HELLO = {
    "protocolVersion": 1,
    "isAuthenticated": True,
    "agentCapabilities": {"sessionCapabilities": {"close": {}}},
}
SESSION = "9b1deb4d-3b7d-4bad-9bdd-2b0d7b3dcb6d"


@contextmanager
def serving(*flags):
    """Start the agent on a port, and yield its address."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "--port", *flags], text=True, **pipes) as process:
        yield f"127.0.0.1:{int(process.stdout.readline())}"


def encode(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def as_line(data):
    return data + b"\n"


def as_websocket(data):
    return Frame(Opcode.TEXT, data).serialize(mask=False)


def notification(update):
    params = {"sessionId": SESSION, "update": update}
    return encode({"jsonrpc": "2.0", "method": "session/update", "params": params})


@functools.cache
def ready_frames(prompt, frame):
    frames = [frame(notification(update)) for update in updates(prompt)]
    return frames if prompt.startswith("paced") else [b"".join(frames)]


def answer(request, frame, write, sessions=itertools.count()):  # noqa: B008
    if "id" not in request:
        return
    method, result, session = request["method"], {}, None
    if method == "initialize":
        name = "scripted" if "--scripted" in sys.argv else "iflow-agent"
        result = {**HELLO, "agentInfo": {"name": name, "version": "1"}}
    elif method == "session/new":
        result = {"sessionId": f"{SESSION[:-8]}{next(sessions):08}"}
    elif method == "session/prompt":
        prompt, session = request["params"]["prompt"][0]["text"], request["params"]["sessionId"]
        result = {"stopReason": "end_turn"}
        for data in (
            clock_frames(prompt, frame) if "clock" in prompt else ready_frames(prompt, frame)
        ):
            write(data.replace(SESSION.encode(), session.encode()))
            if prompt.startswith(("paced", "clock")):
                time.sleep(PACE)
    write(frame(encode({"jsonrpc": "2.0", "id": request["id"], "result": result})))


def clock_frames(prompt, frame):
    for update in updates(prompt.replace("clock", "english")):
        update["content"]["text"] = f"{time.monotonic()} "
        yield frame(notification(update))


def serve_websocket(connection, data):
    protocol = ServerProtocol(max_size=None)
    while data:
        protocol.receive_data(data)
        for event in protocol.events_received():
            if not isinstance(event, Frame):
                protocol.send_response(protocol.accept(event))
                protocol.send_text(b"//ready") if b"/iflow" in data else None
            elif event.opcode is Opcode.TEXT:
                answer(json.loads(event.data), as_websocket, connection.sendall)
        for output in protocol.data_to_send():
            if not output:
                return
            connection.sendall(output)
        data = connection.recv(1 << 16)


@functools.cache
def ready_events(prompt, is_agui):
    texts = (update["content"]["text"] for update in updates(prompt))
    if not is_agui:
        return [b"event: text\ndata: %b\n\n" % encode({"content": text}) for text in texts]
    content = {"type": "TEXT_MESSAGE_CONTENT", "messageId": SESSION}
    return [b"data: %b\n\n" % encode({**content, "delta": text}) for text in texts]


def sse_events(body):
    if "message" in body:
        return [*ready_events(body["message"], False), b"event: done\ndata: {}\n\n"]
    run = {"threadId": body["threadId"], "runId": body["runId"]}
    edges = [
        {"type": "RUN_STARTED", **run},
        {"type": "TEXT_MESSAGE_START", "messageId": SESSION, "role": "assistant"},
        {"type": "TEXT_MESSAGE_END", "messageId": SESSION},
        {"type": "RUN_FINISHED", **run},
    ]
    edges = [b"data: %b\n\n" % encode(event) for event in edges]
    return [*edges[:2], *ready_events(body["messages"][-1]["content"], True), *edges[2:]]


def serve_http(connection):
    with connection.makefile("rb") as reader:
        while line := reader.readline():
            headers = dict(h.lower().split(b": ", 1) for h in iter(reader.readline, b"\r\n"))
            body = reader.read(int(headers.get(b"content-length", 0)))
            if line.startswith(b"POST"):  # one HTTP chunk per event, as real servers send them
                kind, pieces = b"text/event-stream", sse_events(json.loads(body))
            else:
                kind, pieces = (
                    b"application/json",
                    [b'{"type":"idle"}' if b"status" in line else b"[]"],
                )
            head = (
                b"HTTP/1.1 200 OK\r\nContent-Type: %b\r\nTransfer-Encoding: chunked\r\n\r\n" % kind
            )
            chunks = (b"%x\r\n%b\r\n" % (len(piece), piece) for piece in [*pieces, b""])
            connection.sendall(head + b"".join(chunks))


def serve(connection):
    with connection, suppress(OSError):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if b"websocket" in connection.recv(1 << 16, socket.MSG_PEEK).lower():
            serve_websocket(connection, connection.recv(1 << 16))
        else:
            serve_http(connection)


def accept(server):
    while True:
        threading.Thread(target=serve, args=[server.accept()[0]], daemon=True).start()


def main():
    def write(data):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()

    if "--port" in sys.argv:
        server = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=accept, args=[server], daemon=True).start()
        print(server.getsockname()[1], flush=True)
    for line in sys.stdin.buffer:
        answer(json.loads(line), as_line, write)
