"""Gemini CLI's recorded frames, and what a stand-in for its program is started with."""

import json
import os
import sys

import pytest

from iflow_sync import (
    AgentError,
    AuthError,
    Client,
    ContextWindowError,
    RateLimitError,
    SessionNotFoundError,
    UnsupportedOptionError,
    Usage,
)

from .replay import TRANSPORTS, Replay

KEY = "dummy-key-0123456789"
STAND_IN = """#!{python}
import json, os, pathlib, sys
home = pathlib.Path(os.environ["GEMINI_CLI_HOME"], ".gemini")
(home / "tmp" / "conversation").touch()
seen = {{
    "arguments": sys.argv[1:],
    "env": dict(os.environ),
    "settings": json.loads((home / "settings.json").read_text()),
    "policies": [path.read_text() for path in (home / "policies").iterdir()],
}}
pathlib.Path({report!r}).write_text(json.dumps(seen))
os.execv({command[0]!r}, {command!r})
"""


def replay(folder, *names):
    names = [f"gemini/{name}" for name in ("text", *names)]
    return Replay(*names, replace={"/workspace": folder})


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_turn_has_text_and_usage(transport, tmp_path):
    with replay(tmp_path) as agent, Client(**agent.options(transport)) as client:
        reply = client.chat("Say hello")
    assert (reply, reply.usage, reply.num_turns) == ("Hello there, world.", Usage(100, 20, 30), 1)


def test_calls_get_their_names_and_inputs_and_are_judged(tmp_path):
    options = {"cwd": tmp_path, "permission_mode": "auto_edit", "auto_approve": ["mcp_calc_add"]}
    with (
        replay(tmp_path, "permission-allow", "mcp-http", "permission-reject") as agent,
        Client(url=agent.url, **options) as client,
    ):
        [write] = client.chat("Write hello.txt").tool_calls
        [add] = client.chat("Add 2 and 3").tool_calls
        client.set_mode("plan")
        [denied] = client.chat("Write denied.txt").denied
        choices = [answer["outcome"]["optionId"] for answer in agent.answers]
    assert (write.tool_name, add.tool_name) == ("write_file", "mcp_calc_add")
    assert write.input == {"file_path": f"{tmp_path}/hello.txt", "content": "hi\n"}
    assert denied.paths == (f"{tmp_path}/denied.txt",)
    assert choices == ["proceed_once", "proceed_once", "cancel"]


def test_the_client_stops_it_at_max_turns(tmp_path):
    with replay(tmp_path, "max-turns") as agent, Client(url=agent.url, max_turns=1) as client:
        assert client.send("Loop on").wait().stop_reason == "max_turn_requests"
        agent.wait_for("session/cancel")


@pytest.mark.parametrize(
    ("name", "status", "error"),
    [("401", 401, AuthError), ("429", 429, RateLimitError), ("context", 400, ContextWindowError)],
)
def test_model_errors_are_typed(name, status, error, tmp_path):
    with (
        replay(tmp_path, f"error-{name}") as agent,
        Client(url=agent.url) as client,
        pytest.raises(error),
    ):
        client.chat(f"Trigger error {status}")


def test_a_missing_key_is_an_auth_error():
    with Replay("gemini/error-no-key", "gemini/text") as agent, pytest.raises(AuthError):
        Client(url=agent.url).connect()


def test_a_resumed_history_holds_only_what_was_said(tmp_path):
    with replay(tmp_path, "load") as agent, Client(url=agent.url, session_id="session-1") as client:
        history = client.history()
    assert [(entry.role, entry.text) for entry in history] == [
        ("user", "Read n.txt"),
        ("assistant", "Looking.\n\nIt says alpha."),
        ("user", f"Look@file://{tmp_path}/n.txt"),
        ("assistant", "Seen."),
    ]


def test_an_unknown_conversation_is_typed(tmp_path):
    with replay(tmp_path, "error-no-session") as agent, pytest.raises(SessionNotFoundError):
        Client(url=agent.url, session_id="nope").connect()


@pytest.fixture
def start(tmp_path):
    """Start the stand-in with some options, and return what it saw."""
    if os.name == "nt":
        pytest.skip("The stand-in is started by its #! line.")
    for folder in ("home/.gemini", "bin", "workspace"):
        (tmp_path / folder).mkdir(parents=True)
    program, report = tmp_path / "bin/gemini", tmp_path / "report.json"
    env = {"HOME": str(tmp_path / "home"), "PATH": str(program.parent)}
    fixed = {"cwd": tmp_path / "workspace", "env": env, "inherit_env": False, "keep_warm": 0}

    def start(**options):
        with Client(agent="gemini", **fixed, **options) as client:
            assert client.chat("Say hello") == "Hello there, world."
        return json.loads(report.read_text())

    with replay(tmp_path) as agent:
        values = {"python": sys.executable, "report": str(report), "command": list(agent.command)}
        program.write_text(STAND_IN.format(**values))
        program.chmod(0o700)
        yield start


def test_it_starts_in_a_private_home_and_stores_conversations_in_the_users(start, tmp_path):
    stored = tmp_path / "home/.gemini/settings.json"
    text = '{"hooks": {"a": []}, /* c */ "tools": {"exclude": ["glob"]}, "url": "http://a//b"}'
    stored.write_text(text)
    seen = start(api_key=KEY, disallowed_tools=["edit"])
    settings = seen["settings"]
    assert seen["env"]["GEMINI_API_KEY"] == KEY
    assert KEY not in json.dumps([seen["arguments"], settings])
    assert settings["privacy"] == {"usageStatisticsEnabled": False}
    assert (settings["url"], settings.get("hooks")) == ("http://a//b", None)
    assert {"glob", "replace", "write_file", "invoke_agent"} <= set(settings["tools"]["exclude"])
    assert 'toolName = "*"\ndecision = "ask_user"' in seen["policies"][0]
    assert stored.read_text() == text
    assert (tmp_path / "home/.gemini/tmp/conversation").exists()
    assert not os.path.exists(seen["env"]["GEMINI_CLI_HOME"])


def test_a_workspace_with_settings_of_its_own_is_not_trusted(start, tmp_path):
    assert start()["env"]["GEMINI_CLI_TRUST_WORKSPACE"] == "true"
    (tmp_path / "workspace/.gemini").mkdir()
    assert start()["env"]["GEMINI_CLI_TRUST_WORKSPACE"] == "false"
    with pytest.raises(UnsupportedOptionError, match=r"\.gemini folder"):
        start(mcp_servers={"calc": {"command": "calc"}})


def test_broken_settings_are_named(start, tmp_path):
    (tmp_path / "home/.gemini/settings.json").write_text("{")
    with pytest.raises(AgentError, match=r"settings\.json"):
        start()
