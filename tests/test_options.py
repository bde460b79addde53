"""Options, prompts and attachments are checked before anything is sent."""

import asyncio
import base64
import inspect
import os
import sys
from pathlib import Path

import pytest

from iflow_sync import Client, UnsupportedOptionError, query
from iflow_sync.testing import Echo

STRANGER = {"initialize": {"agentInfo": {"name": "stranger", "version": "1"}}}


@pytest.mark.parametrize(
    ("options", "error", "wording"),
    [
        ({"system_promt": "x"}, TypeError, "Did you mean 'system_prompt'"),
        ({"approval_mode": "yolo"}, TypeError, "Did you mean 'permission_mode'"),
        ({"mcp_servers": {"a": {"httpUrl": "x"}}}, TypeError, "keys are name, command"),
        ({"permission_mode": "autoEdit"}, ValueError, "auto_edit"),
        ({"permission_mode": "selective"}, ValueError, "auto_approve"),
        ({"timeout": 0}, ValueError, "timeout="),
        ({"idle_timeout": float("nan")}, ValueError, "idle_timeout="),
        ({"max_turns": "3"}, TypeError, "max_turns="),
        ({"file_read_only": "false"}, TypeError, "file_read_only="),
        ({"on_usage": 5}, TypeError, "on_usage="),
        ({"env": {"A": 1}}, TypeError, "env="),
        ({"protocol": "grpc"}, ValueError, "agui"),
        ({"log_level": "loud"}, ValueError, "log_level="),
        ({"cwd": "/no/such/folder"}, NotADirectoryError, "cwd="),
        ({"mcp_servers": {"a": {"args": []}}}, ValueError, "command"),
        ({"mcp_servers": [{"name": "a", "comand": "x"}]}, TypeError, "comand"),
        (
            {"agents": [{"agentType": "../x", "whenToUse": "", "systemPrompt": ""}]},
            ValueError,
            "name",
        ),
        ({"hooks": {"BeforeTool": "true"}}, ValueError, "PreToolUse"),
        ({"hooks": {"Stop": {"command": "true", "matcher": "("}}}, ValueError, "matcher"),
        ({"hooks": {"Stop": ["bash", "check.sh"]}}, ValueError, "HookConfig"),
        ({"hooks": {"Stop": [["bash", "check.sh"]]}}, ValueError, "HookConfig"),
        ({"on_usage": asyncio.sleep}, TypeError, "async"),
        ({"prices": {"input": 1, "output": 1, "cache_read": "cheap"}}, ValueError, "prices="),
        ({"prices": {"input": -1, "output": 1}}, ValueError, "prices="),
        ({"prices": {"input": 1}}, TypeError, "output"),
        ({"mcp_servers": {"a": {"command": ["python", "db.py"]}}}, TypeError, "in args"),
        ({"hooks": {"Stop": {"command": "true", "timeout": "5"}}}, ValueError, "timeout"),
        ({"hooks": {"Stop": {"command": []}}}, ValueError, "empty"),
        ({"env": ["A=b"]}, TypeError, "env=: expected a dict"),
        ({"headers": [("A", "b")]}, TypeError, "headers=: expected a dict"),
        (
            {"permission_mode": "manual", "on_permission_request": bool},
            UnsupportedOptionError,
            "one out",
        ),
    ],
)
def test_a_bad_option_is_a_clear_error(options, error, wording):
    with pytest.raises(error, match=wording):
        Client(**options)


def test_every_option_is_in_the_signature_and_takes_none():
    names = list(inspect.signature(Client).parameters)
    assert (
        {"cwd", "on_usage", "max_message_size"}
        <= set(names)
        <= set(inspect.signature(query).parameters)
    )
    assert Client(**dict.fromkeys(names)).status == "idle"


@pytest.mark.parametrize(
    "option",
    [
        {"system_prompt": "x"},
        {"max_budget_usd": 1},
        {"allowed_tools": []},
        {"api_key": "sk-123456"},
    ],
)
def test_what_an_unknown_agent_would_ignore_is_refused(stage, option):
    with pytest.raises(UnsupportedOptionError, match=f"{next(iter(option))}="):
        stage.script(results=STRANGER).client(**option).chat("Go")
    assert [frame["method"] for frame in stage.agent.received] == ["initialize"]


def test_an_unknown_agent_gets_the_standard_options(stage):
    servers = {"db": {"command": "node", "args": ["db.js"], "env": {"A": "1"}}}
    options = {"model": "m", "auth_method_id": "key", "mcp_servers": servers, "on_question": print}
    assert stage.script(results=STRANGER).client(disallowed_tools=[], **options).chat("Go") == "Go"
    assert stage.agent.wait_for("authenticate")["params"] == {"methodId": "key"}
    assert stage.agent.wait_for("session/set_model")["params"]["modelId"] == "m"
    assert stage.agent.wait_for("session/new")["params"]["mcpServers"] == [
        {"name": "db", "command": "node", "args": ["db.js"], "env": [{"name": "A", "value": "1"}]}
    ]


def test_an_mcp_transport_that_the_agent_lacks_is_refused(stage):
    servers = [{"name": "a", "type": "sse", "url": "http://127.0.0.1:1/sse"}]
    with pytest.raises(UnsupportedOptionError, match="sse"):
        stage.script().client(mcp_servers=servers).connect()


def test_cwd_is_the_folder_at_construction(stage, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    client = stage.script().client(cwd=None)
    monkeypatch.chdir("..")
    client.connect()
    assert stage.agent.wait_for("session/new")["params"]["cwd"] == str(tmp_path)


@pytest.mark.parametrize("prompt", ["/clear", " /clear", "$agent go", "!rm -r ."])
def test_a_prompt_starts_no_command(stage, prompt):
    client = stage.script().client()
    client.chat(prompt)
    assert stage.agent.prompts == [f"\u200b{prompt}"]
    assert client.history()[0].text == prompt


def test_the_users_commands_expand_and_the_agents_go_through_command(stage):
    commands = [{"name": "a", "content": "Do {{args}}!"}, {"name": "b", "content": "Review"}]
    client = stage.script(Echo()).client(commands=commands)
    assert [client.chat(p) for p in (r"/a \1 {x}", "/b it", "/b")] == [
        r"Do \1 {x}!",
        "Review\n\nit",
        "Review",
    ]
    assert client.command("compress", "now") == "/compress now"


def test_text_images_and_sounds_are_attached(stage, tmp_path):
    files = {"笔记 1.ts": "\ufeff你好\r\n".encode(), "a.PNG": b"\x89PNG", "b.wav": b"RIFF"}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    stage.script("Seen").client().chat("Look", files=[tmp_path / name for name in files])
    _, text, image, sound = stage.agent.wait_for("session/prompt")["params"]["prompt"]
    assert text["resource"]["text"] == "你好\n"
    assert (image["mimeType"], base64.b64decode(image["data"])) == ("image/png", b"\x89PNG")
    assert (sound["type"], sound["mimeType"]) == ("audio", "audio/wav")


def test_a_plain_agent_gets_text_inlined_and_refuses_an_image(stage, tmp_path):
    (tmp_path / "a.txt").write_text("words")
    (tmp_path / "a.png").write_bytes(b"x")
    client = stage.script(results={"initialize": {"agentCapabilities": {}}}).client()
    with pytest.raises(UnsupportedOptionError, match="image"):
        client.chat("Look", files=tmp_path / "a.png")
    assert client.chat("Look", files=str(tmp_path / "a.txt")).endswith("a.txt:\nwords")


@pytest.mark.parametrize(
    ("content", "error", "wording"),
    [
        (None, FileNotFoundError, "a.txt"),
        ("你好".encode("gbk"), ValueError, "UTF-8"),
        ("hello".encode("utf-16-le"), ValueError, "UTF-8"),
        (b"x" * 2000, ValueError, "max_message_size"),
    ],
    ids=["missing", "gbk", "utf-16", "large"],
)
def test_a_bad_attachment_stops_everything(stage, tmp_path, content, error, wording):
    if content:
        (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(error, match=wording):
        stage.script().client(max_message_size=1000).chat("Look", files=[tmp_path / "a.txt"])
    assert stage.agent.received == []


@pytest.mark.parametrize(
    ("prompt", "error"), [("", ValueError), (" \n", ValueError), (None, TypeError)]
)
def test_a_prompt_must_be_some_text(prompt, error):
    with pytest.raises(error, match="prompt"):
        Client(agent="demo").chat(prompt)


def test_paths_may_be_path_objects_or_bytes(stage):
    servers = {"db": {"command": Path(sys.executable)}}
    stage.script().client(mcp_servers=servers, cwd=os.fsencode(stage.cwd)).chat("Go")
    opened = stage.agent.wait_for("session/new")["params"]
    assert (opened["cwd"], opened["mcpServers"][0]["command"]) == (str(stage.cwd), sys.executable)


def test_an_open_file_is_not_taken_for_a_list_of_paths():
    with open(__file__, encoding="utf-8") as file, pytest.raises(TypeError, match="open file"):
        query("Go", files=file, agent="demo")


@pytest.mark.parametrize("option", ["auto_approve", "allowed_tools", "disallowed_tools"])
@pytest.mark.parametrize("how", [{"agent": "qwen"}, {"url": "http://a.test", "protocol": "agui"}])
def test_names_joined_by_commas_are_refused(option, how):
    with pytest.raises(ValueError, match=rf"Bad {option}=.*\['read', 'edit', 'execute'\]"):
        Client(**how, **{option: ["read", "edit, execute"]})


@pytest.mark.parametrize("option", ["auto_approve", "allowed_tools", "disallowed_tools"])
def test_kinds_joined_by_spaces_are_refused(option):
    for name in ("edit execute", "edit\texecute", " edit"):
        with pytest.raises(ValueError, match=r"by itself, as in \['Read file', 'edit'"):
            Client(agent="demo", **{option: ["Read file", name]})
    Client(agent="demo", **{option: ["read file"]}).close()
