"""Failures are typed, say what to do, and hold no key."""

import logging
import pickle
import subprocess
import sys

import pytest

import iflow_sync
from iflow_sync import (
    AgentConnectionError,
    AgentError,
    AuthError,
    Client,
    ContextWindowError,
    IFlowError,
    ProtocolError,
    RateLimitError,
)
from iflow_sync.testing import Exit, Fail, Raw, ScriptedAgent, Stop

KEY = "sk-very-secret-0123"


@pytest.mark.parametrize("phase", ["initialize", "session/new", "turn"])
def test_a_dead_agent_is_noticed_in_any_phase(stage, phase):
    death = Exit(3, stderr="out of memory\n")
    stage.script(["Half", death], results={} if phase == "turn" else {phase: death})
    client = stage.client()
    with pytest.raises(AgentConnectionError) as caught:
        client.chat("Go")
    error = caught.value
    assert isinstance(error, ConnectionError)
    assert error.partial == ("Half" if phase == "turn" else None)
    if stage.transport == "stdio":
        assert (error.exit_status, error.stderr) == (3, "out of memory\n")
        assert "out of memory" in str(error)
    assert client.status == "error"
    with pytest.raises(AgentConnectionError):
        client.chat("Again")
    assert stage.agent.prompts == (["Go"] if phase == "turn" else [])


def test_a_clean_exit_before_the_result_is_no_success(stage):
    with pytest.raises(AgentConnectionError):
        stage.script(["Half", Exit(0)]).client().chat("Go")


@pytest.mark.parametrize(
    ("faults", "wording"),
    [
        ({"initialize": {"protocolVersion": 2}}, "version 2"),
        ({"session/new": {"sessionId": None}}, "no id"),
    ],
)
def test_a_broken_handshake_is_a_protocol_error(stage, faults, wording):
    with pytest.raises(ProtocolError, match=wording):
        stage.script(results=faults).client().connect()


def test_a_result_without_a_stop_reason_is_a_protocol_error(stage):
    with pytest.raises(ProtocolError, match="stop reason"):
        stage.script(["a", Stop(None)]).client().chat("Go")


@pytest.mark.parametrize(
    ("code", "message", "data", "expected"),
    [
        (-32000, "Authentication required", None, AuthError),
        (-32000, "Gemini API key is missing or not configured.", None, AuthError),
        (-32000, "Disk full", None, AgentError),
        (401, "No", None, AuthError),
        (-32603, "Internal error", {"details": "401 No entry"}, AuthError),
        (
            -32603,
            "Internal error: Incorrect API key provided.",
            {"errorName": "APIError"},
            AuthError,
        ),
        (-32603, "HTTP 错误！状态：401，响应：{}", None, AuthError),
        (429, "Slow down", None, RateLimitError),
        (-32603, "Internal error", {"errorKind": "rate_limit"}, RateLimitError),
        (-32603, "Internal error", {"info": {"http_status_code": 429}}, RateLimitError),
        (-32603, "当前模型已达到平台速率限制", None, RateLimitError),
        (-32603, "HTTP error! status: 500, TraceID: 00-429a401f-01", None, AgentError),
        (400, "The input token count (9) exceeds the maximum", None, ContextWindowError),
        (-32603, "Too large", {"errorName": "ContextOverflowError"}, ContextWindowError),
        (-32603, "Internal error", {"details": "内容长度超出大语言模型限制"}, ContextWindowError),
    ],
)
def test_errors_are_typed_from_code_data_and_wording(code, message, data, expected):
    with (
        ScriptedAgent(Fail(message, code=code, data=data)) as agent,
        pytest.raises(IFlowError) as caught,
    ):
        iflow_sync.query("Go", url=agent.url)
    assert (type(caught.value), caught.value.code, caught.value.data) == (expected, code, data)


@pytest.mark.parametrize("name", [name for name in iflow_sync.__all__ if name.endswith("Error")])
def test_every_error_pickles_with_its_details(name):
    error = getattr(iflow_sync, name)("What happened", partial="Half", code=7, exit_status=1)
    copy = pickle.loads(pickle.dumps(error))
    assert isinstance(copy, IFlowError)
    assert (type(copy), str(copy), vars(copy)) == (type(error), "What happened", vars(error))


def test_no_key_appears_in_an_error_a_repr_or_a_log(stage, caplog):
    stage.script(
        [Raw(f"key={KEY}"), Fail(f"Bad key {KEY}", data={"sent": [KEY]})], Exit(1, stderr=KEY)
    )
    client = stage.client(api_key=KEY)
    shown = []
    with caplog.at_level("DEBUG", logger="iflow_sync"):
        for _ in range(2):
            with pytest.raises(IFlowError) as caught:
                client.chat("Go")
            shown += [caught.value, vars(caught.value), client]
    assert "key=***" in caplog.text
    assert KEY not in f"{shown!r} {caplog.text}"


def test_a_password_in_a_url_is_not_shown():
    with ScriptedAgent(token="right") as agent, pytest.raises(AuthError) as caught:
        Client(url=agent.url.replace("://", "://me:hunter22@") + "?token=abcdefgh").connect()
    assert "hunter22" not in str(caught.value)
    assert "abcdefgh" not in str(caught.value)


def test_headers_reach_the_server():
    with ScriptedAgent("In", token="right") as agent:
        assert Client(url=agent.url, headers={"Authorization": "Bearer right"}).chat("Go") == "In"


def test_log_level_writes_to_stderr_and_leaves_the_applications_logging_alone():
    program = (
        "import logging, iflow_sync\n"
        "iflow_sync.query('Hello', agent='demo', log_level='debug')\n"
        "ours = logging.getLogger('iflow_sync')\n"
        "print(logging.root.handlers, logging.root.level, ours.handlers, ours.level)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == f"[] {logging.WARNING} [] {logging.NOTSET}\n"
    assert "session/prompt" in result.stderr


def test_no_part_of_an_mcp_server_or_an_escaped_key_is_logged(stage, caplog):
    quoted = 'pass"word\\1'
    servers = {"db": {"command": "db", "args": ["--login", KEY], "env": {"ODD": KEY}}}
    with caplog.at_level("DEBUG", logger="iflow_sync"):
        stage.script(quoted).client(mcp_servers=servers, api_key=quoted).chat("Go")
    assert '"db"' in caplog.text
    assert KEY not in caplog.text
    assert "word" not in caplog.text
