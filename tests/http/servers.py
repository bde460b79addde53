"""Loopback servers for each HTTP protocol, which play turns made of the scripted agent's steps."""

import json
import select
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from iflow_sync.testing import Echo, Exit, Fail, Hang, ToolCall


def eventually(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        self.close_connection = True
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.body = json.loads(raw) if raw else None
        url = urlsplit(self.path)
        self.route, self.query = f"{self.command} {url.path}", dict(parse_qsl(url.query))
        self.server.owner.requests.append(self)
        with suppress(OSError):
            self.server.owner.handle(self)

    do_GET = do_POST = do_PATCH = do_DELETE = serve

    def log_message(self, *_):
        pass

    def answer(self, body, status=200, kind=None, **headers):
        kind = kind or ("text/plain" if isinstance(body, str) else "application/json")
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self._begin(status, {"Content-Type": kind, "Content-Length": len(data), **headers})
        self.wfile.write(data)

    def begin_stream(self):
        self._begin(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()

    def chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def event(self, name, data):
        self.chunk(f"event: {name}\ndata: {json.dumps(data)}\n\n".encode())

    def is_gone(self, seconds=0.005):
        return bool(select.select([self.connection], [], [], seconds)[0])

    def hang(self, until=lambda: False):
        while not until() and not self.is_gone():
            pass

    def cut(self):
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)


class Server:
    def __init__(self, handle=None, tls=None):
        if handle:
            self.handle = handle
        self.requests = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Request)
        self._server.owner, self._server.daemon_threads = self, False
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def seen(self, ending):
        return [request for request in self.requests if request.route.endswith(ending)]

    def close(self):
        self._server.shutdown()
        for request in self.requests:
            request.cut()
        self._server.server_close()


class Agent(Server):
    """Walks through its turns, of which the last repeats. `when` has the step for some prompts."""

    def __init__(self, *turns, when=None):
        self.when = when or {}
        self.turns = [turn if isinstance(turn, list) else [turn] for turn in turns or [Echo()]]
        self.prompts = []
        super().__init__()

    @property
    def options(self):
        return {"url": self.url, "protocol": self.protocol}

    def steps(self, prompt):
        self.prompts.append(prompt)
        if prompt in self.when:
            return [self.when[prompt]]
        turn = self.turns[min(len(self.prompts), len(self.turns)) - 1]
        return [prompt if isinstance(step, Echo) else step for step in turn]


class ChatServer(Agent):
    """Knows the four routes and nothing more. A step may also be an event, or a function."""

    protocol = "chat"

    def __init__(self, *turns, when=None):
        self.aborted = threading.Event()
        self.history = []
        super().__init__(*turns, when=when)

    def handle(self, request):
        match f"{request.command} {request.path}":
            case "GET /status":
                request.answer({"type": "idle"})
            case "GET /history":
                request.answer(self.history)
            case "POST /abort":
                self.aborted.set()
                request.answer("ok")
            case "POST /chat":
                self.chat(request)
            case _:
                request.answer("not found", 404)

    def chat(self, request):
        self.aborted.clear()
        request.begin_stream()
        for step in self.steps(request.body["message"]):
            match step:
                case str():
                    request.event("text", {"content": step})
                case (name, data):
                    request.event(name, data)
                case ToolCall():
                    request.event("tool_use", {"name": step.name, "input": step.input})
                    request.event("tool_result", {"content": step.output})
                case Hang():
                    request.hang(self.aborted.is_set)
                    break
                case Fail():
                    request.event("error", {"message": step.message})
                case Exit():
                    return request.cut()
                case _:
                    step(request)
        request.event("done", {"usage": {"input_tokens": 1000, "output_tokens": 500}})
        request.chunk(b"")


class AguiServer(Agent):
    protocol = "agui"

    def handle(self, request):
        def send(kind, **fields):
            request.chunk(f"data: {json.dumps({'type': kind, **fields})}\n\n".encode())

        run = {"threadId": request.body["threadId"], "runId": request.body["runId"]}
        request.begin_stream()
        send("RUN_STARTED", **run)
        message_id = run["runId"]
        for number, step in enumerate(self.steps(request.body["messages"][-1]["content"])):
            match step:
                case str():
                    send("TEXT_MESSAGE_CHUNK", messageId=message_id, delta=step)
                case ToolCall():
                    call = {"toolCallId": f"{run['runId']}-call-{number}"}
                    arguments = json.dumps(step.input)
                    send("TOOL_CALL_CHUNK", **call, toolCallName=step.name, delta=arguments)
                    send(
                        "TOOL_CALL_RESULT", **call, messageId=message_id + "r", content=step.output
                    )
                    message_id += "+"
                case Hang():
                    return request.hang()
                case Fail():
                    send("RUN_ERROR", message=step.message)
                    return request.chunk(b"")
                case Exit():
                    return request.cut()
        send("RUN_FINISHED", **run)
        request.chunk(b"")
