"""Codex, on frames recorded from codex-acp 0.16.0."""

import os
import shlex

import pytest

from iflow_sync import AuthError, Client, ContextWindowError, RateLimitError, UnsupportedOptionError

from .. import test_remote
from .replay import TRANSPORTS, Replay

docker = test_remote.docker

KEY = "sk-recorded-0123456789"


def replay(*names, workspace="/workspace"):
    return Replay(
        *(f"codex/{name}" for name in (*names, "text")), replace={"/workspace": workspace}
    )


def chosen(agent):
    return [answer["outcome"]["optionId"] for answer in agent.answers]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_turn_has_text_and_a_plan_and_no_usage(transport):
    with replay("plan") as agent, Client(**agent.options(transport)) as client:
        reply = client.chat("Say hello")
        plan = client.chat("Make a plan").plan
    assert (reply, reply.usage) == ("Hello there, world.", None)
    assert [(entry.content, entry.status) for entry in plan] == [("Step one", "in_progress")]


def test_auto_edit_allows_a_patch_in_the_workspace_once(tmp_path):
    with replay("permission-allow", workspace=tmp_path) as agent:
        with Client(url=agent.url, cwd=tmp_path, permission_mode="auto_edit") as client:
            [call] = client.chat("Write hello.txt").tool_calls
        assert chosen(agent) == ["approved"]
        assert all(sent["modeId"] == "read-only" for sent in agent.params("session/set_mode"))
    assert (call.tool_name, call.kind, call.status) == ("apply_patch", "edit", "completed")
    assert call.input["file_path"] == f"{tmp_path}/hello.txt"


def test_a_patch_that_moves_a_file_out_of_the_workspace_is_asked_about(tmp_path):
    asked = []
    with replay("permission-allow", workspace=tmp_path) as agent:
        for line in agent.lines:
            call = line["frame"].get("params", {}).get("toolCall")
            for change in call["rawInput"]["changes"].values() if call else ():
                change.update(type="update", move_path="/elsewhere/hello.txt")
        options = {"permission_mode": "auto_edit", "on_permission_request": asked.append}
        with Client(url=agent.url, cwd=tmp_path, **options) as client:
            client.chat("Write hello.txt")
        assert chosen(agent) == ["abort"]
    assert asked[0].paths == (f"{tmp_path}/hello.txt", "/elsewhere/hello.txt")


def test_the_turn_goes_on_after_a_denied_command():
    with replay("shell-reject") as agent, Client(url=agent.url) as client:
        reply = client.chat("go")
        assert chosen(agent) == ["abort"]
    [denied] = reply.denied
    assert reply == "ok"
    assert (denied.tool_name, denied.kind, denied.paths) == ("shell", "execute", ())
    assert denied.input["command"] == "touch a"


def test_an_mcp_call_is_asked_about_under_its_name_with_its_arguments():
    asked = []
    with replay("mcp-http") as agent:
        with Client(url=agent.url, on_permission_request=lambda r: not asked.append(r)) as client:
            assert client.chat("Add 2 and 3") == "Done."
        assert chosen(agent) == ["approved"]
    assert [(r.tool_name, r.input) for r in asked] == [("mcp__calc__add", {"a": 2, "b": 3})]


@pytest.mark.parametrize(
    ("name", "error"),
    [("401", AuthError), ("429", RateLimitError), ("context", ContextWindowError)],
)
def test_model_errors_are_typed(name, error):
    with replay(f"error-{name}") as agent, Client(url=agent.url) as client, pytest.raises(error):
        client.chat("Fail")


@pytest.mark.parametrize(
    "option", [{"allowed_tools": ["read"]}, {"max_turns": 2}, {"system_prompt": "Be brief."}]
)
def test_what_a_running_codex_would_ignore_is_refused(option):
    with replay() as agent:
        with pytest.raises(UnsupportedOptionError, match=next(iter(option))):
            Client(url=agent.url, **option).chat("Say hello")
        assert agent.prompts == []


@pytest.fixture
def installed(tmp_path):
    """Options for a `codex-acp` that notes how it was started, and then plays the recording."""
    if os.name == "nt":
        pytest.skip("The stand-in is a shell script.")
    with replay() as agent:
        program = tmp_path / "codex-acp"
        program.write_text(
            '#!/bin/sh\nprintf "%s\\n" "$@" > "$HOME/arguments"\nenv > "$HOME/variables"\n'
            'pwd -P > "$HOME/folder"\ncat .codex/config.toml > "$HOME/project"\n'
            f"exec {shlex.join(agent.command)}\n"
        )
        program.chmod(0o755)
        (tmp_path / ".codex" / "rules").mkdir(parents=True)
        env = {"HOME": str(tmp_path), "PATH": f"{tmp_path}:{os.defpath}"}
        yield {"agent": "codex", "cwd": tmp_path, "env": env, "inherit_env": False, "keep_warm": 0}


def test_it_is_started_asking_with_the_key_off_the_command_line(installed, tmp_path):
    (tmp_path / ".codex" / "config.toml").write_text('[mcp_servers.theirs]\ncommand = "x"\n')
    with Client(**installed, api_key=KEY) as client:
        assert client.chat("Say hello").ok
    arguments = (tmp_path / "arguments").read_text()
    assert KEY not in arguments
    assert KEY in (tmp_path / "variables").read_text()
    assert f'"{tmp_path}"={{"trust_level"="untrusted"}}' in arguments
    assert {
        '--config=approval_policy="untrusted"',
        '--config=sandbox_mode="read-only"',
        "--config=mcp_servers.theirs.enabled=false",
    } <= set(arguments.splitlines())


@pytest.mark.parametrize("is_remote", [False, pytest.param(True, marks=test_remote.pytestmark)])
def test_an_appended_prompt_goes_in_a_trusted_file(
    installed, tmp_path, monkeypatch, docker, is_remote
):
    installed["remote"] = docker if is_remote else None
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "link"))
    with Client(**installed, append_system_prompt='Say "hi"\n' + "PRIVATE" * 50_000) as client:
        assert client.chat("Say hello").ok
    arguments, variables, folder, project = (
        (tmp_path / name).read_text() for name in ("arguments", "variables", "folder", "project")
    )
    assert "PRIVATE" not in arguments + variables
    assert project.startswith('developer_instructions="Say \\"hi\\"\\nPRIVATE')
    assert f'"{folder.strip()}"={{"trust_level"="trusted"}}' in arguments
    assert f'"{tmp_path}"={{"trust_level"="untrusted"}}' in arguments


def test_stored_rules_that_would_skip_the_question_are_refused(installed, tmp_path):
    rules = tmp_path / ".codex" / "rules" / "default.rules"
    rules.write_text('prefix_rule(pattern=["rm"], decision="forbidden")\n')
    Client(**installed).connect()
    rules.write_text(rules.read_text() + 'prefix_rule(pattern=["touch"], decision="allow")\n')
    with pytest.raises(UnsupportedOptionError, match=r"default\.rules"):
        Client(**installed).connect()
    with Client(**installed, permission_mode="yolo") as client:
        with pytest.raises(UnsupportedOptionError, match=r"default\.rules"):
            client.set_mode("default")
        assert client.chat("Say hello").ok
