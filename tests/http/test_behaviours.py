"""What holds on every backend."""

import gc
import os
import socket
import subprocess
import sys
import threading

import psutil
import pytest

import iflow_sync
from iflow_sync import (
    AgentConnectionError,
    AgentError,
    AgentTimeoutError,
    AuthError,
    Client,
    ContextWindowError,
    ErrorMessage,
    ProtocolError,
    RateLimitError,
    TaskFinishMessage,
    ToolCallMessage,
    ToolResultMessage,
    UnsupportedOptionError,
    query,
)
from iflow_sync.testing import Echo, Exit, Fail, Hang, ScriptedAgent, ToolCall

from .recursive_server import RecursiveServer
from .servers import AguiServer, ChatServer, Server, eventually


class AcpServer(ScriptedAgent):
    protocol = "acp"

    @property
    def options(self):
        return {"url": self.url}


SERVERS = {"acp": AcpServer, "recursive": RecursiveServer, "chat": ChatServer, "agui": AguiServer}
over_http = pytest.mark.parametrize("protocol", ["recursive", "chat", "agui"])


def ask(prompt, files=(), **options):
    """Like `query`, which refuses a server that has only one conversation."""
    with Client(**options) as client:
        return client.chat(prompt, files=files)


@pytest.fixture(params=SERVERS)
def protocol(request):
    return request.param


@pytest.fixture
def serve(protocol, running):
    return lambda *turns, **script: running(SERVERS[protocol](*turns, **script))


def own_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("iflow_sync")}


def test_text_comes_whole(serve):
    pieces = ["Héllo ", "\u2028 世界\n\n", "data: 🎉"]
    assert ask("Hi", **serve(pieces).options) == "".join(pieces)


def test_messages_end_with_the_finish(serve):
    with Client(**serve(["a", "b"]).options) as client:
        client.send("Hi")
        messages = list(client.messages())
    assert "".join(getattr(message, "text", "") for message in messages) == "ab"
    assert messages[-1] == TaskFinishMessage("end_turn")


def test_each_turn_has_its_own_reply(serve):
    agent = serve(Echo())
    with Client(**agent.options) as client:
        assert [client.chat(prompt) for prompt in "aab"] == ["a", "a", "b"]
        assert [entry.text for entry in client.history()] == list("aaaabb")
    assert agent.prompts == ["a", "a", "b"]


def test_a_tool_call_is_told_once_and_in_its_place(serve):
    agent = serve(["Looking.", ToolCall("Bash", {"command": "ls"}, output="a.txt"), "One file."])
    uses, results = [], []
    with Client(**agent.options, on_tool_use=uses.append, on_tool_result=results.append) as client:
        run = client.send("List")
        kinds = [type(message) for message in run]
        reply = run.wait()
    assert (reply, reply.final) == ("Looking.\n\nOne file.", "One file.")
    assert kinds.count(ToolCallMessage) == kinds.count(ToolResultMessage) == 1
    assert [(use.tool_name, use.input) for use in uses] == [("Bash", {"command": "ls"})]
    assert [(r.id, r.status, r.text) for r in results] == [(uses[0].id, "completed", "a.txt")]


def test_a_text_file_is_attached(serve, tmp_path):
    (tmp_path / "notes.txt").write_text("the notes")
    agent = serve("Read.")
    ask("See", files=tmp_path / "notes.txt", **agent.options)
    assert "the notes" in str(getattr(agent, "received", agent.prompts))


def test_abort_returns_the_turn_and_keeps_the_conversation(serve):
    agent = serve(Hang(), "Next")
    with Client(**agent.options) as client:
        run = client.send("Work")
        eventually(lambda: agent.prompts)
        threading.Thread(target=client.abort).start()
        assert run.wait().status == "cancelled"
        assert client.chat("Again") == "Next"
    assert agent.prompts == ["Work", "Again"]


@pytest.mark.parametrize(("option", "phase"), [("timeout", "turn"), ("idle_timeout", "idle")])
def test_a_deadline_names_its_phase(serve, option, phase):
    with (
        Client(**serve(Hang()).options, **{option: 1}) as client,
        pytest.raises(AgentTimeoutError, match=option) as caught,
    ):
        client.chat("Work")
    assert caught.value.phase == phase


def test_the_conversation_goes_on_after_a_deadline(serve):
    with Client(**serve("Next", when={"Work": Hang()}).options) as client:
        with pytest.raises(AgentTimeoutError):
            client.chat("Work", timeout=1)
        assert client.chat("Again") == "Next"


def test_close_wakes_a_blocked_call(serve):
    agent = serve(Hang())
    client = Client(**agent.options)
    run = client.send("Work")
    eventually(lambda: agent.prompts)
    closer = threading.Thread(target=client.close)
    closer.start()
    with pytest.raises(AgentConnectionError, match="closed"):
        run.wait()
    closer.join()


def test_a_server_that_dies_is_noticed(serve):
    agent = serve(["Half", Exit()])
    with Client(**agent.options) as client, pytest.raises(AgentConnectionError):
        client.chat("Work")
    assert agent.prompts == ["Work"]


def test_nobody_listens(protocol):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"{'ws' if protocol == 'acp' else 'http'}://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(AgentConnectionError, match=r"127\.0\.0\.1") as caught:
            query("Hi", url=f"{url}/?x=private", protocol=protocol)
    assert "private" not in str(caught.value)


@pytest.mark.parametrize(
    ("said", "kind"),
    [
        ("Rate limit reached", RateLimitError),
        ("Invalid API key", AuthError),
        ("The prompt is too long", ContextWindowError),
        ("The disk is full", AgentError),
    ],
)
def test_a_failure_is_typed(serve, said, kind):
    errors, messages = [], []
    with Client(**serve(Fail(said)).options, on_error=errors.append) as client:
        with pytest.raises(kind, match=said):
            messages.extend(client.send("Work"))
        assert client.status == "error"
    assert isinstance(messages[-1], ErrorMessage)
    assert [type(error) for error in errors] == [kind]


def test_an_empty_prompt_is_not_sent(serve):
    agent = serve()
    with pytest.raises(ValueError, match="empty"):
        query(" ", **agent.options)
    assert agent.prompts == []


def test_an_oversized_message_names_the_limit(serve):
    with pytest.raises(ProtocolError, match="max_message_size"):
        ask("Hi", **serve("x" * 200_000).options, max_message_size=100_000)


@pytest.mark.parametrize("ending", ["close", "collect"])
def test_nothing_is_left_behind(serve, ending):
    agent = serve("Done", Hang())
    process, threads = psutil.Process(), own_threads()
    connections = len(process.net_connections())
    client = Client(**agent.options, keep_warm=0)
    client.chat("First")
    client.send("Second")
    eventually(lambda: len(agent.prompts) == 2)
    if ending == "close":
        client.close()
    else:
        del client
        gc.collect()
    iflow_sync.close_idle_agents()
    eventually(lambda: own_threads() <= threads)
    eventually(lambda: len(process.net_connections()) <= connections)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork()")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_the_turn_alone(serve):
    agent = serve(Hang(), "Next")
    with Client(**agent.options) as client:
        run = client.send("Work")
        eventually(lambda: agent.prompts)
        if (child := os.fork()) == 0:
            try:
                client.close()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert client.status == "running"
        run.cancel()
        assert run.wait().status == "cancelled"
        assert client.chat("Again") == "Next"


@over_http
@pytest.mark.parametrize(
    ("status", "kind"), [(200, ProtocolError), (404, ProtocolError), (502, AgentConnectionError)]
)
def test_an_html_page_is_not_quoted(protocol, running, status, kind):
    page = "<html><script>noise()</script></html>"
    server = running(Server(lambda request: request.answer(page, status, "text/html")))
    with pytest.raises(kind, match="an HTML page") as caught:
        query("Hi", url=server.url, protocol=protocol)
    assert "noise" not in str(caught.value)


@over_http
def test_the_wrong_protocol_is_named(protocol, running):
    other = running(RecursiveServer() if protocol == "chat" else ChatServer())
    with pytest.raises(ProtocolError, match="protocol="):
        query("Hi", url=other.url, protocol=protocol)


@over_http
def test_nothing_follows_a_redirect_to_another_server(protocol, running):
    other = running(SERVERS[protocol]())
    server = running(Server(lambda r: r.answer("", 307, Location=other.url + r.path)))
    with pytest.raises(AgentConnectionError, match=f"redirects to {other.url}"):
        query("Hi", url=server.url, protocol=protocol, api_key="the-secret-key")
    assert other.requests == []


@over_http
def test_a_refused_key_is_not_shown(protocol, running):
    server = running(Server(lambda request: request.answer(str(request.headers), 401)))
    with pytest.raises(AuthError) as caught:
        query("Hi", url=server.url, protocol=protocol, api_key="the-secret-key")
    assert "the-secret-key" in str(server.requests[0].headers)
    assert "the-secret-key" not in f"{caught.value} {caught.value.data}"


@over_http
def test_a_server_that_never_answers_is_hung_up_on(protocol, running):
    server = running(Server(lambda request: request.hang()))
    threads = own_threads()
    with pytest.raises(AgentTimeoutError):
        query("Hi", url=server.url, protocol=protocol, connect_timeout=0.3, idle_timeout=0.3)
    eventually(lambda: own_threads() <= threads)


@over_http
@pytest.mark.parametrize("url", ["ws://127.0.0.1:1", "127.0.0.1:1", "http://", "http://[::1]:x"])
def test_a_bad_url_is_refused(protocol, url):
    with pytest.raises(ValueError, match="url="):
        Client(url=url, protocol=protocol)


@over_http
@pytest.mark.parametrize(
    "option", [{"thinking_budget": 9}, {"permission_mode": "plan"}, {"agent": "demo"}]
)
def test_an_option_that_would_be_ignored_is_refused(serve, protocol, option):
    with pytest.raises(UnsupportedOptionError, match=next(iter(option))):
        query("Hi", **serve().options, **option)


@over_http
def test_a_key_cannot_add_a_header(serve, protocol):
    with pytest.raises(ValueError, match="line break"):
        Client(**serve().options, api_key="key\r\nX-Other: 1")


def test_acp_does_not_import_requests(running):
    program = (
        "import sys, iflow_sync; print(iflow_sync.query('Hi', url=sys.argv[1]), "
        "'requests' in sys.modules, 'urllib3' in sys.modules)"
    )
    command = [sys.executable, "-c", program, running(AcpServer()).url]
    assert subprocess.check_output(command, text=True).split() == ["Hi", "False", "False"]


@over_http
def test_a_command_is_refused_and_not_sent_as_a_prompt(serve):
    server = serve()
    with Client(**server.options) as client:
        with pytest.raises(UnsupportedOptionError, match=r"command\(\)"):
            client.command("compress")
        assert client.chat("Hi") == "Hi"
    assert server.prompts == ["Hi"]
