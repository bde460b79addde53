import queue
from contextlib import closing

import pytest
import responses

import iflow_sync
from iflow_sync import (
    AgentError,
    AgentTimeoutError,
    Client,
    IncompleteReplyError,
    Pool,
    ProtocolError,
    RateLimitError,
    SessionNotFoundError,
    UnknownMessage,
    UnsupportedOptionError,
    Usage,
    query,
)
from iflow_sync._backends import chat_events
from iflow_sync.testing import Fail, Hang, Plan, ScriptedAgent, Stop, Thought, Tokens, ToolCall

from .servers import ChatServer, Server, eventually


@pytest.fixture
def serve(running):
    return lambda *turns: running(ChatServer(*turns))


def chat(prompt, **options):
    with Client(**options) as client:
        return client.chat(prompt)


def test_a_plain_server_cannot_give_a_prompt_a_new_conversation(serve):
    server = serve()
    with Pool(2, **server.options) as pool:
        for call in (
            lambda: query("Hi", **server.options),
            lambda: pool.chat("Hi"),
            lambda: list(pool.map(["a", "b"])),
        ):
            with pytest.raises(UnsupportedOptionError, match="one conversation"):
                call()
    assert not server.seen("/chat")


def test_a_plain_server_gets_only_what_it_knows(serve):
    tool = ("tool_use", {"name": "FileReadTool", "input": {"path": "a"}})
    server = serve([("thinking", {"content": "Hm"}), "I will", tool, ("new", {"a": 1})])
    with Client(**server.options, model="m") as client:
        run = client.send("Do it")
        messages, reply = list(run), run.wait()
        assert client.request("GET /status") == {"type": "idle"}
    assert server.seen("/chat")[0].body == {"message": "Do it", "model": "m", "stream": True}
    assert (reply, reply.usage, reply.session_id) == ("I will", Usage(1000, 500), None)
    assert [(c.tool_name, c.status) for c in reply.tool_calls] == [("FileReadTool", "completed")]
    assert messages[0].thought == "Hm"
    assert UnknownMessage({"event": "new", "data": {"a": 1}}) in messages


def test_a_plain_servers_one_conversation_is_the_history(serve):
    server = serve("Second answer")
    server.history = [
        {"role": "user", "content": "First"},
        {"role": "assistant", "content": [{"type": "text", "text": "First answer"}]},
    ]
    with Client(**server.options) as client:
        client.chat("Second")
        texts = [entry.text for entry in client.history()]
    assert texts == ["First", "First answer", "Second", "Second answer"]
    with pytest.raises(UnsupportedOptionError, match="session_id="):
        query("Hi", **server.options, session_id="mine")


def test_text_is_not_held_back(serve):
    gate = queue.SimpleQueue()
    with Client(**serve(["a", lambda _: gate.get(timeout=10), "b"]).options) as client:
        pieces = client.stream("Hi")
        assert next(pieces) == "a"
        gate.put(None)
        assert list(pieces) == ["b"]


def test_a_character_may_be_split_between_events(serve):
    assert chat("Hi", **serve(["a\ud83c", "\udf89b"]).options) == "a🎉b"


def test_a_heartbeat_is_no_sign_of_life(serve):
    def beat(request):
        while not server.aborted.is_set() and not request.is_gone():
            request.chunk(chat_events.HEARTBEAT)

    server = serve([beat])
    with pytest.raises(AgentTimeoutError, match="idle"):
        chat("Hi", **server.options, idle_timeout=1)
    assert server.aborted.is_set()


@pytest.mark.parametrize("event", [("text", {"content": 1}), ("text", []), ("plan", {})])
def test_an_event_of_the_wrong_shape(serve, event):
    with pytest.raises(ProtocolError) as caught:
        chat("Hi", **serve(["Half", event]).options)
    assert caught.value.partial == "Half"


def test_the_token_in_the_environment_is_for_loopback(serve, monkeypatch):
    monkeypatch.setenv("IFLOW_SYNC_TOKEN", "local-token")
    server = serve()
    chat("Hi", **server.options)
    assert {r.headers["Authorization"] for r in server.requests} == {"Bearer local-token"}
    with responses.RequestsMock() as mock:
        mock.get("http://chat.invalid/status", json={"type": "idle"})
        mock.get("http://chat.invalid/history", json=[])
        mock.post("http://chat.invalid/chat", json={"content": "Whole"})
        assert chat("Hi", url="http://chat.invalid", protocol="chat") == "Whole"
        assert not any("Authorization" in call.request.headers for call in mock.calls)


class Relay(Server):
    """The extensions, in front of a client of a scripted agent."""

    def __init__(self, *turns):
        self.agent, self.clients, self.asked = ScriptedAgent(*turns), {}, {}
        self.streams = True
        super().__init__()
        self.options = {"url": self.url, "protocol": "chat"}

    def handle(self, request):
        body = request.body or request.query
        name = body.get("conversation")
        if request.route == "GET /status":
            return request.answer({"type": "idle", "extended": True})
        if body.get("create"):
            mode = "manual" if body["can_answer"] else "default"
            self.clients[name] = Client(url=self.agent.url, permission_mode=mode)
        if (client := self.clients.get(name)) is None:
            return request.answer(chat_events.error_body(SessionNotFoundError("Unknown")), 404)
        match request.route:
            case "GET /history":
                request.answer(chat_events.history_body(client.history()))
            case "DELETE /history":
                self.clients.pop(name).close()
                request.answer({})
            case "POST /release":
                request.answer({})
            case "POST /permission":
                asked = self.asked[body["id"]]
                request.answer({}, 200 if (asked.allow if body["allow"] else asked.deny)() else 409)
            case "POST /chat" if self.streams:
                self._stream(request, client.send(body["message"]))
            case "POST /chat":
                request.answer(chat_events.answer_body(client.chat(body["message"])))

    def _stream(self, request, run):
        request.begin_stream()
        try:
            for message in run:
                if event := chat_events.encode(message):
                    if isinstance(message, iflow_sync.PermissionRequest):
                        self.asked[event[1]["id"]] = message
                    request.chunk(chat_events.frame(*event))
        except iflow_sync.IFlowError:
            return
        request.chunk(chat_events.frame(*chat_events.done(run.wait())))

    def close(self):
        for client in self.clients.values():
            client.close()
        super().close()
        self.agent.close()


@pytest.fixture
def relay(running):
    return lambda *turns: running(Relay(*turns))


EDIT = ToolCall("edit", {"path": "a"}, kind="edit", output="Edited", diff=("a", None, "new"))
ASKS = ToolCall("edit", {}, kind="edit", diff=("a", "x", "y"), allowed="Yes", denied="No")


@pytest.mark.parametrize("before", ["Before", "Before\n", "Before\n\n"])
def test_messages_survive_the_wire(relay, before):
    server = relay([Thought("Hm"), Plan(["Edit"]), before, EDIT, "After", Tokens(9, 2, cached=3)])
    seen = []
    for options in ({"url": server.agent.url}, server.options):
        with Client(**options) as client:
            run = client.send("Go")
            seen.append((list(run), run.wait(), run.wait().final, client.history()))
    assert seen[1] == seen[0]


def test_a_whole_answer_has_the_facts(relay):
    server = relay([EDIT, "Done", Tokens(9, 2)])
    server.streams = False
    reply = query("Go", **server.options)
    assert (reply, reply.usage.input_tokens) == ("Done", 9)
    assert reply.tool_calls[0].diffs[0].new_text == "new"


def test_a_conversation_is_resumed_or_discarded(relay):
    server = relay([EDIT, "First"], "Second")
    with Client(**server.options) as first:
        first.chat("One")
    with Client(**server.options, session_id=first.session_id) as client:
        assert client.history() == first.history()
        assert client.chat("Two") == "Second"
        assert query("Apart", **server.options) == "First"
        assert list(server.clients) == [first.session_id]
        client.delete_session(first.session_id)
        with pytest.raises(SessionNotFoundError):
            client.chat("Three")


@pytest.mark.parametrize("allow", [True, False])
def test_a_permission_is_answered(relay, allow):
    asked = []
    options = relay(ASKS).options
    reply = query("Go", **options, on_permission_request=lambda r: asked.append(r) or allow)
    assert (reply, len(reply.denied)) == (("Yes", 0) if allow else ("No", 1))
    assert [(request.kind, request.diffs[0].new_text) for request in asked] == [("edit", "y")]


def test_a_client_that_cannot_answer_is_told_of_denials(relay):
    server = relay(ASKS)
    reply = query("Go", **server.options)
    assert (reply, [request.tool_name for request in reply.denied]) == ("No", ["edit"])
    assert not server.seen("/permission")


def test_a_path_on_the_server_is_not_taken_for_a_local_one(serve):
    read = {"id": "1", "name": "read", "kind": "read", "paths": ["notes.txt"]}
    server = serve([("permission_request", read), Hang()])
    with Client(**server.options, permission_mode="manual") as client:
        assert next(iter(client.send("Go"))).paths == ("notes.txt",)


def test_failures_and_stop_reasons_keep_their_kind(relay):
    with Client(**relay(Fail("Busy", code=429), ["Half", Stop("max_tokens")]).options) as client:
        with pytest.raises(RateLimitError) as caught:
            client.chat("One")
        assert (caught.value.code, str(caught.value).count("reported")) == (429, 1)
        with pytest.raises(IncompleteReplyError, match="token limit"):
            client.chat("Two")


@pytest.mark.parametrize(("status", "kind"), [(409, AgentError), (503, RateLimitError)])
def test_a_refusal_names_its_class(serve, status, kind):
    server = serve()
    body = chat_events.error_body(kind("Not now"))
    server.chat = lambda request: request.answer(body, status, Retry_After=3)
    with pytest.raises(kind, match=r"^Not now$") as caught:
        chat("Hi", **server.options)
    assert (caught.value.code, caught.value.retry_after) == (status, 3)


def test_a_conversation_is_released_even_if_its_prompt_got_no_answer():
    def handle(request):
        if request.route == "POST /chat":
            return request.hang()
        request.answer({"type": "idle", "extended": True})

    with closing(Server(handle)) as server:
        with Client(url=server.url, protocol="chat") as client:
            client.send("go")
            eventually(lambda: server.seen("/chat"))
        assert [r.body for r in server.seen("/release")] == [{"conversation": client.session_id}]
