"""Reads event streams, and serves gateways on loopback."""

import json
from contextlib import ExitStack, closing

import pytest
import requests

from iflow_sync import Client
from iflow_sync.testing import ScriptedAgent, ToolCall
from iflow_sync.web import Gateway
from iflow_sync.web._server import Server

TOKEN = "a-token-for-tests"
RUN = ToolCall("shell", {"command": "ls"}, kind="execute", output="a", allowed="Ran.", denied="No.")


def events(pieces):
    """Yield each event as (name, data). An AG-UI event's name is its type."""
    rest = b""
    for piece in pieces:
        *frames, rest = (rest + piece).split(b"\n\n")
        for frame in frames:
            fields = dict(line.split(b": ", 1) for line in frame.split(b"\n"))
            if b"data" in fields:
                data = json.loads(fields[b"data"])
                yield fields[b"event"].decode() if b"event" in fields else data["type"], data
    assert rest == b""


def until(stream, name):
    return next(data for found, data in stream if found == name)


def run_input(*texts, thread="t", **more):
    """Alternating user and assistant messages."""
    roles = "user", "assistant"
    messages = [
        {"id": f"m{at}", "role": roles[at % 2], "content": text} for at, text in enumerate(texts)
    ]
    return {"threadId": thread, "runId": "r", "messages": messages, **more}


class Site:
    """A gateway over a scripted agent."""

    def __init__(self, stack, cwd, turns, options):
        script = {name: options.pop(name) for name in ("when", "results") if name in options}
        self._stack = stack
        self.agent = stack.enter_context(ScriptedAgent(*turns, **script))
        self.gateway = Gateway(agent=self.agent.command, cwd=cwd, token=TOKEN, **options)
        self.url = stack.enter_context(closing(Server(self.gateway, "127.0.0.1", 0))).url
        self.http = stack.enter_context(requests.Session())
        self.http.trust_env = False
        self.http.headers["Authorization"] = f"Bearer {TOKEN}"

    def client(self, protocol="chat", **options):
        url = self.url + "/agui" * (protocol == "agui")
        client = Client(url=url, protocol=protocol, api_key=TOKEN, **options)
        return self._stack.enter_context(client)

    def get(self, path, **query):
        return self.http.get(self.url + path, params=query, timeout=30)

    def post(self, path, **body):
        response = self.http.post(self.url + path, json=body, stream=True, timeout=30)
        return self._stack.enter_context(response)

    def stream(self, path="/chat", **body):
        response = self.post(path, **body, **({"stream": True} if path == "/chat" else {}))
        assert response.status_code == 200, response.text
        return events(response.iter_content(None))


@pytest.fixture
def serve(tmp_path):
    with ExitStack() as stack:
        yield lambda *turns, **options: Site(stack, tmp_path, turns, options)
