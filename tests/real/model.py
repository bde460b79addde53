"""A scripted model on loopback, speaking OpenAI chat completions and Anthropic Messages.

Each request of an agent takes one step of the script. A step is a `str`, a `Call`, an `Answer`,
an `Error`, a `Hang`, or a function that takes the `Request` and returns a step.
"""

import json
import re
import ssl
import threading
import uuid
from collections import defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import trustme

INPUT_TOKENS = 100  # the cached ones included
CACHED_TOKENS = 30
OUTPUT_TOKENS = 20


def _repeat_page(request):
    """Answer a request to sum up a fetched page, so that the page reaches the conversation."""
    return request.prompts[-1]


# Wording by which the agents' own requests are known, and an answer that each one accepts.
_SIDE_ANSWERS = {
    "You are a title generator": "Scripted title",  # OpenCode
    "You are naming a coding session": '{"title": "Scripted title"}',  # Claude
    "managed memory extraction subagent": "Nothing to remember.",  # Qwen
    "[SUGGESTION MODE:": "Done",  # Qwen
    "You are to process the document according to": _repeat_page,  # iFlow
    "information from the provided web content": _repeat_page,  # Qwen
    "Web page content:\n---": _repeat_page,  # Claude
}


@dataclass
class Call:
    """A tool call. As a step, it is an answer with this call alone."""

    name: str
    arguments: dict = field(default_factory=dict)


@dataclass
class Answer:
    """A thought, text and tool calls, in this order. `cut` ends it at the token limit."""

    text: str = ""
    thought: str = ""
    calls: Sequence[Call] = ()
    cut: bool = False


@dataclass
class Error:
    """An HTTP error. A `str` body is the message of an error object; a `dict` is sent as it is."""

    status: int
    body: str | dict = "Scripted failure"
    headers: dict = field(default_factory=dict)


@dataclass
class Hang:
    """Sets `reached`, sends nothing until `release` is set, and then takes the step `then`."""

    then: object = "Released."
    reached: threading.Event = field(default_factory=threading.Event)
    release: threading.Event = field(default_factory=threading.Event)


@dataclass
class Request:
    """What an agent sent, read in the same way for both protocols."""

    path: str
    headers: Message = field(repr=False)
    body: dict = field(repr=False)

    @property
    def anthropic(self):
        return "/messages" in self.path

    @property
    def key(self):
        bearer = self.headers.get("Authorization", "").removeprefix("Bearer ")
        return self.headers.get("x-api-key", bearer)

    @property
    def system(self):
        return "\n".join([*_texts(self.body.get("system")), *self._said_by("system", "developer")])

    @property
    def prompts(self):
        """The text in the user's role, oldest first, with the agent's own additions."""
        return self._said_by("user")

    @property
    def tools(self):
        """The names of the offered tools."""
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools") or ()]

    @property
    def results(self):
        """The text of each tool result, oldest first."""
        results = []
        for message in self.body["messages"]:
            if message["role"] == "tool":
                results.append(message)
            elif isinstance(message.get("content"), list):
                results += [part for part in message["content"] if part["type"] == "tool_result"]
        return ["\n".join(_texts(result.get("content"))) for result in results]

    @property
    def text(self):
        """Every string in the system prompt and the conversation."""
        return "\n".join(_strings([self.body.get("system"), self.body["messages"]]))

    def _said_by(self, *roles):
        messages = [message for message in self.body["messages"] if message["role"] in roles]
        return [text for message in messages for text in _texts(message.get("content"))]


def _texts(content):
    if isinstance(content, str):
        return [content]
    return [part["text"] for part in content or () if part["type"] == "text"]


def _strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


class Model:
    """The server. It serves inside a `with` block, and releases every `Hang` at the end."""

    def __init__(self):
        self.requests = []
        self.side_requests = []  # the agents' own, such as for a title; they take no step
        self.otherwise = "The script has ended."  # the step for every request past the script
        self.pages = {}  # path -> text, served to GET
        self.fetched = []  # the paths of `pages` that were asked for
        self._scripts = defaultdict(deque)
        self._hangs = []
        self._closed = False
        self._lock = threading.Lock()
        self._servers = []

    def __enter__(self):
        self.origin = self._pages_origin = self._serve()
        return self

    def __exit__(self, *exception):
        with self._lock:
            self._closed = True
            for hang in self._hangs:
                hang.release.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def script(self, *steps, when=None):
        """Add steps. With `when`, they are for conversations whose prompts hold that marker.

        System and user prompts count, and the latest marker wins. Tool calls and results do not
        count, so a marker in a sub-agent's task picks out the sub-agent and not its parent.
        """
        with self._lock:
            self._scripts[when].extend(steps)

    def page(self, text):
        """Serve `text` as a web page and return its URL."""
        path = f"/pages/{uuid.uuid4().hex}"
        self.pages[path] = text
        return self._pages_origin + path

    def serve_pages_over_tls(self, authority_file):
        """Give later pages `https` URLs, and write the certificate to trust to `authority_file`."""
        authority = trustme.CA()
        authority.cert_pem.write_to_path(authority_file)
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        self._pages_origin = self._serve(context)

    def _serve(self, tls=None):
        server = _Server(self)
        if tls:
            server.socket = tls.wrap_socket(
                server.socket, server_side=True, do_handshake_on_connect=False
            )
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        self._servers.append(server)
        return f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"

    def _respond(self, request):
        step = self._next_step(request)
        while not isinstance(step, Answer | Error):
            if isinstance(step, str):
                step = Answer(step)
            elif isinstance(step, Call):
                step = Answer(calls=[step])
            elif isinstance(step, Hang):
                step = self._wait(step)
            else:
                step = step(request)
        return step

    def _next_step(self, request):
        latest = "\n".join([request.system, *request.prompts[-1:]])
        for wording, answer in _SIDE_ANSWERS.items():
            if wording in latest:
                self.side_requests.append(request)
                return answer
        prompts = "\n".join([request.system, *request.prompts])
        with self._lock:
            self.requests.append(request)
            markers = [marker for marker in self._scripts if marker and marker in prompts]
            marker = max(markers, key=lambda m: (prompts.rfind(m), len(m)), default=None)
            steps = self._scripts[marker]
            return steps.popleft() if steps else self.otherwise

    def _wait(self, hang):
        with self._lock:
            self._hangs.append(hang)
            if self._closed:
                hang.release.set()
        hang.reached.set()
        hang.release.wait()
        return hang.then


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, model):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model = model


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        with suppress(ConnectionError, ssl.SSLEOFError):  # a cancelled or ended agent hangs up
            super().handle()

    def do_HEAD(self):
        self._start(200, "text/plain", {"Content-Length": 0})

    def do_GET(self):
        model = self.server.model
        if self.path in model.pages:
            model.fetched.append(self.path)
            self._send(200, "text/plain; charset=utf-8", model.pages[self.path])
        else:
            self._send_json({"error": {"message": "No such page"}}, 404)

    def do_POST(self):
        model = self.server.model
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request(urlsplit(self.path).path, self.headers, body)
        if request.path.endswith("/count_tokens"):
            model.side_requests.append(request)
            return self._send_json({"input_tokens": INPUT_TOKENS})
        if not request.path.endswith(("/chat/completions", "/messages")):
            return self._send_json({"error": {"message": "No such endpoint"}}, 404)
        step = model._respond(request)
        if isinstance(step, Error):
            return self._send_json(_error_body(step), step.status, step.headers)
        whole, events = _ANTHROPIC if request.anthropic else _OPENAI
        reply = whole(step, body["model"])
        if not body.get("stream"):
            return self._send_json(reply)
        self._start(200, "text/event-stream", {"Transfer-Encoding": "chunked"})
        for event in [*events(reply), ""]:
            data = event.encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _send_json(self, value, status=200, headers=None):
        self._send(status, "application/json", json.dumps(value), headers)

    def _send(self, status, content_type, text, headers=None):
        data = text.encode()
        self._start(status, content_type, {"Content-Length": len(data), **(headers or {})})
        self.wfile.write(data)

    def _start(self, status, content_type, headers):
        self.send_response(status)
        for name, value in {"Content-Type": content_type, **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()


_ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 429: "rate_limit_error"}


def _error_body(error):
    if isinstance(error.body, dict):
        return error.body
    kind = _ERROR_TYPES.get(error.status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": error.body}}


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def _words(text):
    return re.findall(r"\S+\s*|\s+", text)


def _openai_reply(answer, model):
    message = {"role": "assistant", "content": answer.text}
    if answer.thought:
        message["reasoning_content"] = answer.thought
    if answer.calls:
        message["tool_calls"] = [
            {
                "id": _new_id("call"),
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
            }
            for call in answer.calls
        ]
    reason = "length" if answer.cut else "tool_calls" if answer.calls else "stop"
    return {
        "id": _new_id("chatcmpl"),
        "object": "chat.completion",
        "created": 0,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": INPUT_TOKENS,
            "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
            "completion_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        },
    }


def _openai_events(reply):
    def event(choices, usage=None):
        chunk = {**reply, "object": "chat.completion.chunk", "choices": choices, "usage": usage}
        return f"data: {json.dumps(chunk)}\n\n"

    [choice] = reply["choices"]
    message = choice["message"]
    deltas = [{"role": "assistant"}]
    for name in ("reasoning_content", "content"):
        deltas += [{name: word} for word in _words(message.get(name, ""))]
    for index, call in enumerate(message.get("tool_calls", ())):
        deltas.append({"tool_calls": [{"index": index, **call}]})
    for delta in deltas:
        yield event([{"index": 0, "delta": delta, "finish_reason": None}])
    yield event([{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}])
    yield event([], reply["usage"])
    yield "data: [DONE]\n\n"


def _anthropic_reply(answer, model):
    content = []
    if answer.thought:
        content.append({"type": "thinking", "thinking": answer.thought, "signature": "c2ln"})
    if answer.text:
        content.append({"type": "text", "text": answer.text})
    for call in answer.calls:
        content.append(
            {"type": "tool_use", "id": _new_id("toolu"), "name": call.name, "input": call.arguments}
        )
    return {
        "id": _new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": "max_tokens" if answer.cut else "tool_use" if answer.calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": INPUT_TOKENS - CACHED_TOKENS,  # Anthropic counts the two apart
            "cache_read_input_tokens": CACHED_TOKENS,
            "cache_creation_input_tokens": 0,
            "output_tokens": OUTPUT_TOKENS,
        },
    }


def _anthropic_events(reply):
    def event(kind, **fields):
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"

    usage = {**reply["usage"], "output_tokens": 0}
    yield event(
        "message_start", message={**reply, "content": [], "stop_reason": None, "usage": usage}
    )
    for index, block in enumerate(reply["content"]):
        kind = block["type"]
        if kind == "tool_use":
            empty = {**block, "input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
        else:
            empty = {"type": kind, kind: ""}
            deltas = [{"type": f"{kind}_delta", kind: word} for word in _words(block[kind])]
        if kind == "thinking":
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        yield event("content_block_start", index=index, content_block=empty)
        for delta in deltas:
            yield event("content_block_delta", index=index, delta=delta)
        yield event("content_block_stop", index=index)
    stop = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    yield event("message_delta", delta=stop, usage={"output_tokens": OUTPUT_TOKENS})
    yield event("message_stop")


_OPENAI = (_openai_reply, _openai_events)
_ANTHROPIC = (_anthropic_reply, _anthropic_events)
