"""The scripted agent, as the official ACP package and its schema see it."""

import asyncio
import json
import os
import platform
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import acp
import psutil
import pytest
from acp import schema
from acp.ws.client import create_websocket_stream
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from iflow_sync.testing import (
    CallTool,
    Delay,
    Echo,
    Exit,
    Fail,
    Hang,
    Plan,
    Raw,
    Request,
    ScriptedAgent,
    Stop,
    Text,
    Thought,
    Tokens,
    ToolCall,
    Update,
)

DEMO = [sys.executable, "-m", "iflow_sync.testing.demo"]
SCHEMAS = {
    "session/update": schema.SessionNotification,
    "session/request_permission": schema.RequestPermissionRequest,
    "initialize": schema.InitializeResponse,
    "session/new": schema.NewSessionResponse,
    "session/load": schema.LoadSessionResponse,
    "session/fork": schema.ForkSessionResponse,
    "session/list": schema.ListSessionsResponse,
    "session/prompt": schema.PromptResponse,
}


def validate(method, body):
    if method in SCHEMAS:
        SCHEMAS[method].model_validate(body)


class Line:
    """A bare JSON-RPC client that checks what it reads against the schema."""

    def __init__(self, write, read, process=None):
        self.write, self.read, self.process = write, read, process
        self.methods = []
        self.updates = []
        self.option = "allow_once"

    def send(self, **frame):
        self.write(json.dumps({"jsonrpc": "2.0", **frame}))

    def start(self, method, **params):
        self.methods.append(method)
        self.send(id=len(self.methods) - 1, method=method, params=params)

    def finish(self):
        self.updates = []
        while "method" in (frame := json.loads(self.read())):
            validate(frame["method"], frame["params"])
            if "id" in frame:
                outcome = {"outcome": "selected", "optionId": self.option}
                self.send(id=frame["id"], result={"outcome": outcome})
            else:
                self.updates.append(frame["params"]["update"])
        if "error" in frame:
            return frame["error"]
        validate(self.methods[frame["id"]], frame["result"])
        return frame["result"]

    def call(self, method, **params):
        self.start(method, **params)
        return self.finish()

    def new(self, cwd="/", servers=()):
        self.session = self.call("session/new", cwd=cwd, mcpServers=servers)["sessionId"]
        return self.session

    def begin(self, text="Hi"):
        self.start("session/prompt", sessionId=self.session, prompt=[acp_text(text)])

    def prompt(self, text="Hi"):
        self.begin(text)
        return self.finish()

    def chat(self, text="Hi"):
        assert self.prompt(text)["stopReason"] == "end_turn"
        return self.text

    def cancel(self):
        self.send(method="session/cancel", params={"sessionId": self.session})

    def of(self, variant):
        return [update for update in self.updates if update["sessionUpdate"] == variant]

    @property
    def text(self):
        return "".join(chunk["content"]["text"] for chunk in self.of("agent_message_chunk"))


def acp_text(text):
    return {"type": "text", "text": text}


@contextmanager
def over_stdio(command):
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as process:

        def write(text):
            process.stdin.write(text.encode() + b"\n")
            process.stdin.flush()

        yield Line(write, lambda: process.stdout.readline().decode().rstrip("\n"), process)


@contextmanager
def over_websocket(url, **options):
    with connect(url, max_size=None, max_queue=None, proxy=None, **options) as socket:
        yield Line(socket.send, socket.recv)


@pytest.fixture(params=["websocket", "stdio"])
def dial(request):
    if request.param == "stdio":
        return lambda agent: over_stdio(agent.command)
    return lambda agent: over_websocket(agent.url)


@pytest.fixture
def talk(dial):
    @contextmanager
    def talk(*turns, servers=(), **options):
        with ScriptedAgent(*turns, **options) as agent, dial(agent) as line:
            line.agent = agent
            line.new(servers=servers)
            yield line

    return talk


@pytest.mark.parametrize("transport", ["websocket", "stdio"])
def test_the_official_client_completes_a_turn(transport):
    updates = []

    class Official:
        async def session_update(self, session_id, update, **_):
            updates.append(update.session_update)
            if update.session_update == "agent_message_chunk":
                self.spoke.set()

        async def request_permission(self, options, **_):
            outcome = schema.AllowedOutcome(outcome="selected", option_id=options[1].option_id)
            return schema.RequestPermissionResponse(outcome=outcome)

    async def converse(client, connection):
        client.spoke = asyncio.Event()
        assert (await connection.initialize(protocol_version=1)).agent_info.name == "scripted"
        session = await connection.new_session(cwd="/", mcp_servers=[])
        result = await connection.prompt(
            session_id=session.session_id, prompt=[schema.TextContentBlock(type="text", text="Go")]
        )
        await client.spoke.wait()
        await connection.close()
        return result.stop_reason

    async def main(agent):
        client = Official()
        if transport == "stdio":
            async with acp.spawn_agent_process(client, *agent.command) as (connection, _):
                return await converse(client, connection)
        stream = await create_websocket_stream(agent.url)
        return await converse(client, acp.connect_to_agent(client, stream))

    edit = ToolCall("write", {"path": "a"}, kind="edit", diff=("a", None, "x"), allowed="Done")
    with ScriptedAgent([Thought("hm"), Plan(["a"]), edit]) as agent:
        assert asyncio.run(main(agent)) == "end_turn"
    assert agent.prompts == ["Go"]
    assert updates == [
        "agent_thought_chunk",
        "plan",
        "tool_call",
        "tool_call_update",
        "agent_message_chunk",
    ]


def test_each_conversation_walks_the_turns(talk):
    with talk("one", ["t", "wo"], when={"say": Echo()}) as line:
        answers = [line.chat(prompt) for prompt in ("a", "say é", "b", "c")]
        assert answers == ["one", "say é", "two", "two"]
        line.new()
        assert line.chat("d") == "one"
        assert line.agent.prompts == ["a", "say é", "b", "c", "d"]


def test_permission_decides_the_branch(talk):
    call = ToolCall("rm", {"path": "a"}, locations=["a"], output="ok", allowed="yes", denied="no")
    with talk(call) as line:
        seen = []
        for line.option in ("allow_once", "allow_always", "reject_once", "unoffered"):
            text = line.chat()
            (end,) = line.of("tool_call_update")
            seen.append((text, end["status"], end["toolCallId"]))
        assert seen == [
            ("yes", "completed", "call-1"),
            ("yes", "completed", "call-2"),
            ("no", "failed", "call-3"),
            ("no", "failed", "call-4"),
        ]
        assert (end["rawInput"], end["locations"]) == ({"path": "a"}, [{"path": "a"}])


def test_tokens_are_per_turn_and_cost_is_cumulative(talk):
    with talk([Tokens(100, 20, cached=30, cost=0.25), Tokens(1, 2)]) as line:
        line.prompt()
        assert line.prompt()["usage"] == {
            "inputTokens": 101,
            "outputTokens": 22,
            "totalTokens": 123,
            "cachedReadTokens": 30,
        }
        assert [update["cost"]["amount"] for update in line.of("usage_update")] == [0.5]


def test_a_failure_ends_only_its_turn(talk):
    with talk(["a", Fail("no", code=429, data={"x": 1}), "b"], "next") as line:
        assert line.prompt() == {"code": 429, "message": "no", "data": {"x": 1}}
        assert line.text == "a"
        assert line.chat() == "next"


@pytest.mark.parametrize("wait", [Hang(), Delay(1000), Request("x/ask")])
def test_cancel_ends_a_wait(talk, wait):
    with talk([Raw("waiting"), wait, "never"]) as line:
        line.begin()
        assert line.read() == "waiting"
        if isinstance(wait, Request):
            assert json.loads(line.read())["params"] == {"sessionId": line.session}
        line.cancel()
        assert (line.finish(), line.text) == ({"stopReason": "cancelled"}, "")
        assert line.agent.wait_for("session/cancel")["params"] == {"sessionId": line.session}


def test_a_deaf_turn_blocks_no_other_session(talk):
    with talk(Echo(), when={"hang": Hang(ignore_cancel=True)}) as line:
        line.begin("hang")
        line.cancel()
        line.new()
        assert line.chat("mine") == "mine"


def test_late_output_comes_before_the_next_answer(talk):
    with talk(["a", Stop("max_tokens"), Delay(0.05), "late"]) as line:
        assert (line.prompt(), line.text) == ({"stopReason": "max_tokens"}, "a")
        assert (line.call("x/unknown")["code"], line.text) == (-32601, "late")


def test_updates_and_requests_pass_through(talk):
    update = {"sessionUpdate": "current_mode_update", "currentModeId": "yolo"}
    with talk([Update(update), Request("x/ask", {"a": 1})]) as line:
        line.prompt()
        assert line.updates == [update]
        assert line.agent.received[-1]["result"]["outcome"]["optionId"] == "allow_once"


def test_conversations_outlive_their_connection(dial):
    with ScriptedAgent("one", "two", "three") as agent:
        with dial(agent) as line:
            first = line.new()
            line.chat("question")
        with dial(agent) as line:
            line.session, where = first, {"cwd": "/", "mcpServers": []}
            assert line.prompt()["code"] == -32002
            line.call("session/load", sessionId=first, **where)
            assert [update["content"]["text"] for update in line.updates] == ["question", "one"]
            twin = line.call("session/fork", sessionId=first, **where)["sessionId"]
            assert line.chat() == "two"
            assert line.call("session/close", sessionId=twin) == {}
            line.call("session/resume", sessionId=twin, **where)
            assert line.updates == []
            line.session = twin
            assert line.chat() == "two"
            assert line.call("session/set_mode", sessionId=twin, modeId="yolo") == {}
            assert line.call("session/set_mode", sessionId=twin, modeId="x")["code"] == -32602
            assert line.call("session/set_model", sessionId=twin, modelId="m") == {}
            line.call("session/delete", sessionId=first)
            assert [each["sessionId"] for each in line.call("session/list")["sessions"]] == [twin]
            assert line.call("session/load", sessionId=first, **where)["code"] == -32002


def test_results_and_greeting_make_a_dialect(dial):
    results = {
        "initialize": {"isAuthenticated": True, "agentInfo": None},
        "session/list": Fail("no", code=-32000),
        "x/slow": Hang(),
        "x/extra": {"a": 1},
    }
    with ScriptedAgent(results=results, greeting=["//ready"]) as agent, dial(agent) as line:
        assert line.read() == "//ready"
        line.start("x/slow")
        hello = line.call("initialize", protocolVersion=1)
        assert hello["isAuthenticated"] and "agentInfo" not in hello
        assert line.call("session/list")["code"] == -32000
        assert line.call("x/extra") == {"a": 1}


def test_exit_kills_the_child_and_cuts_the_socket():
    with ScriptedAgent([Raw("last"), Exit(7, stderr="boom")]) as agent:
        with over_stdio(agent.command) as line:
            line.new()
            line.begin()
            assert line.process.wait() == 7
            assert (line.read(), line.process.stderr.read()) == ("last", b"boom")
        with over_websocket(agent.url) as line:
            line.new()
            line.begin()
            assert line.read() == "last"
            with pytest.raises(ConnectionClosedError):
                line.read()


def test_the_websocket_wants_its_token():
    with ScriptedAgent(token="secret") as agent:
        with pytest.raises(InvalidStatus, match="401"), over_websocket(agent.url):
            pass
        headers = {"Authorization": "Bearer secret"}
        with over_websocket(agent.url, additional_headers=headers) as line:
            assert line.new()


def test_many_chunks_and_large_messages(talk):
    with talk(Text("x", repeat=50_000), Echo()) as line:
        line.prompt()
        assert (len(line.updates), line.text) == (50_000, "x" * 50_000)
        assert line.chat("y" * 20_000_000) == "y" * 20_000_000


@pytest.fixture(params=["application/json", "text/event-stream"])
def mcp(request):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            frame = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.calls.append((frame["method"], self.headers["X-Key"]))
            result = {"tools": [{"name": "add"}, {"name": "block"}]}
            if frame["method"] == "tools/call":
                if frame["params"]["name"] == "block":
                    server.blocked.set()
                    self.rfile.read()
                    return
                result = {"content": [acp_text(str(sum(frame["params"]["arguments"].values())))]}
            body = json.dumps({"id": frame.get("id"), "result": result})
            self.send_response(200 if "id" in frame else 202)
            self.send_header("Content-Type", request.param)
            self.end_headers()
            if "id" in frame:
                self.wfile.write(
                    (body if "json" in request.param else f"data: {body}\n\n").encode()
                )

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.calls, server.blocked = [], threading.Event()
        server.config = {
            "type": "http",
            "name": "calc",
            "url": f"http://127.0.0.1:{server.server_port}/mcp",
            "headers": [{"name": "X-Key", "value": "k"}],
        }
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def test_call_tool_reaches_the_mcp_server(talk, mcp):
    turns = [CallTool("add", {"a": 2, "b": 3}), Echo("tool")], CallTool("nope"), CallTool("block")
    with talk(*turns, servers=[mcp.config]) as line:
        opening = ["initialize", "notifications/initialized", "tools/list"]
        assert mcp.calls == [(method, "k") for method in opening]
        assert line.chat() == "5"
        line.chat()
        assert line.of("tool_call_update")[0]["status"] == "failed"
        line.begin()
        assert mcp.blocked.wait(10)
        line.cancel()
        assert line.finish() == {"stopReason": "cancelled"}


def test_close_leaves_nothing_behind(dial):
    me = psutil.Process()
    descriptors = me.num_handles if os.name == "nt" else me.num_fds
    before, threads = descriptors(), set(threading.enumerate())
    with ScriptedAgent(Hang(ignore_cancel=True)) as agent, dial(agent) as line:
        line.new()
        line.begin()
        agent.wait_for("session/prompt")
        agent.close()
        assert not [t for t in set(threading.enumerate()) - threads if t.name == "scripted-agent"]
        if line.process:
            assert line.process.wait(10) == 0
    assert descriptors() <= before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_leaves_the_agent_serving(talk):
    with talk("still here") as line:
        if (pid := os.fork()) == 0:
            try:
                line.agent.close()
            finally:
                os._exit(0)
        os.waitpid(pid, 0)
        assert line.chat() == "still here"


def test_mistakes_are_named():
    with pytest.raises(TypeError, match="A turn is"):
        ScriptedAgent(Echo)
    with pytest.raises(TypeError, match="diff is"):
        ToolCall("edit", diff="+a")
    with ScriptedAgent() as agent, pytest.raises(TimeoutError, match="0 of 1 session/cancel"):
        agent.wait_for("session/cancel", timeout=0)


@pytest.mark.parametrize("option", ["allow_once", "reject_once"])
def test_the_demo_tells_the_truth(tmp_path, option):
    (tmp_path / "notes.txt").touch()
    with over_stdio(DEMO) as line:
        line.option = option
        line.new(cwd=str(tmp_path))
        assert line.prompt("``` <b>\x1b") == {"stopReason": "end_turn"}
    assert "scripted demo" in line.text
    assert "````text\n``` <b>\\x1b\n````" in line.text
    assert "```text\nnotes.txt\n```" in line.text
    assert (platform.python_version() in line.text) == (option == "allow_once")
    assert ("denied" in line.text) == (option == "reject_once")
    done = [[e["status"] for e in plan["entries"]].count("completed") for plan in line.of("plan")]
    assert done == [0, 1, 2, 3]
    assert os.listdir(tmp_path) == ["notes.txt"]
