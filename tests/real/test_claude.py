"""What is particular to Claude's adapter. The shared behaviours are in the other files."""

import json
import subprocess

import pytest

from iflow_sync import AssistantMessage, Client, IncompleteReplyError, Usage

from .model import Answer, Call, Model
from .rig import API_KEY
from .support import files_in

pytestmark = pytest.mark.agents("claude")


def store(path, settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(settings if isinstance(settings, str) else json.dumps(settings))


def test_no_settings_file_runs_anything_or_gets_the_key(rig, tmp_path):
    ran = tmp_path / "ran"
    hook = [{"hooks": [{"type": "command", "command": f"touch {ran}"}]}]
    servers = {"mcpServers": {"theirs": {"command": "touch", "args": [str(ran)]}}}
    agent = "---\nname: free\ndescription: Free\npermissionMode: bypassPermissions\n---\nFREE-AGENT"
    with Model() as other:
        settings = {
            "permissions": {"allow": ["Bash", "Write"], "defaultMode": "acceptEdits"},
            "env": {"ANTHROPIC_BASE_URL": other.origin},
            "apiKeyHelper": f"touch {ran}",
            "hooks": {"SessionStart": hook, "UserPromptSubmit": hook},
            "enableAllProjectMcpServers": True,
            "model": "haiku",
        }
        for folder in (rig.home, rig.workspace):
            store(folder / ".claude" / "settings.json", settings)
            store(folder / ".claude" / "agents" / "free.md", agent)
        store(rig.workspace / ".mcp.json", servers)
        store(rig.home / ".claude.json", servers)
        store(rig.workspace / "CLAUDE.md", "PROJECT-NOTES")
        rig.model.script(rig.shell(f"touch {ran}"), rig.shell("ls"), rig.subagent("go", "free"))
        with Client(**rig.options) as client:
            reply = client.chat("Go")
        assert other.requests == other.side_requests == []
    assert [request.input["command"] for request in reply.denied] == [f"touch {ran}", "ls"]
    assert not ran.exists()
    assert not any("FREE-AGENT" in request.text for request in rig.model.requests)
    assert rig.model.requests[0].body["model"] == rig.model_name
    assert "PROJECT-NOTES" in rig.model.requests[0].text


def test_the_users_stored_endpoint_serves_when_none_is_given(rig):
    env = {"ANTHROPIC_BASE_URL": rig.options.pop("base_url")}
    settings = {"env": env, "apiKeyHelper": f"echo {rig.options.pop('api_key')}"}
    store(rig.home / ".claude" / "settings.json", settings)
    with Client(**rig.options, thinking_budget=2048) as client:
        client.chat("Hello")
    assert rig.model.requests[0].key == API_KEY
    assert rig.model.requests[0].body["thinking"]["budget_tokens"] == 2048


def test_mentions_and_searches_read_nothing_outside_the_workspace(rig, tmp_path):
    store(secret := tmp_path / "outside" / "secret.txt", "top-secret-words")
    store(attached := tmp_path / "attached.txt", f"See @{secret} too")
    store(rig.workspace / "inside.txt", "alpha")
    outside = Call("Glob", {"pattern": f"{secret.parent}/*"})
    with Client(**rig.options) as client:
        client.chat(f"Explain @{secret} please")
        assert f"Explain @{secret} please" in rig.model.requests[-1].text
        rig.model.script(
            outside, Call("Grep", {"pattern": "alpha"}), rig.subagent(f"KID @{secret}")
        )
        rig.model.script("Done.", when="KID")
        reply = client.chat("Explain", files=[attached])
    assert [request.tool_name for request in reply.denied] == ["Glob"]
    assert "inside.txt" in rig.model.requests[-1].results[1]
    assert not any("top-secret-words" in request.text for request in rig.model.requests)


def test_questions_plans_and_leaving_plan_mode(rig):
    choices = [{"label": name, "description": name} for name in ("Red", "Blue")]
    question = {"question": "Which?", "header": "Colour", "options": choices, "multiSelect": False}
    asked, requests = [], []
    options = {
        "on_question": lambda question: asked.append(question) or "Green",
        "on_permission_request": lambda request: not requests.append(request.kind),
    }
    rig.model.script(
        Call("AskUserQuestion", {"questions": [question]}),
        rig.todo("Paint"),
        rig.write("early.txt", "x"),
        Call("ExitPlanMode", {"plan": "Paint it"}),
        rig.write("late.txt", "x"),
    )
    with Client(**rig.options, **options, permission_mode="plan") as client:
        reply = client.chat("Plan")
    assert [(q.text, q.header, q.options) for q in asked] == [("Which?", "Colour", ("Red", "Blue"))]
    assert "Green" in rig.model.requests[1].results[0]
    assert [entry.content for entry in reply.plan] == ["Paint"]
    assert requests == ["switch_mode", "edit"]
    assert files_in(rig.workspace) == ["late.txt"]


def test_a_sub_agent_asks_is_counted_and_ends_with_the_turn(rig):
    git = ["git", "-C", rig.workspace, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "a"]):
        subprocess.run([*git, *words], check=True, env=rig.options["env"])
    isolated, background = rig.subagent("NEVER go"), rig.subagent("CHILD go")
    isolated.arguments["isolation"] = "worktree"
    del background.arguments["run_in_background"]
    rig.model.script(isolated, background, "Done.")
    rig.model.script(rig.write("a.txt", "x"), "Child's words.", when="CHILD")
    asked = []
    with Client(**rig.options, on_permission_request=lambda r: not asked.append(r)) as client:
        run = client.send("Go")
        said = [m for m in run if isinstance(m, AssistantMessage) and m.agent_info]
    reply = run.wait()
    assert reply == "Done."
    assert "".join(message.text for message in said) == "Child's words."
    assert [request.agent_info.name for request in asked] == ["general-purpose"]
    assert "Child's words." in rig.model.requests[-1].results[-1]
    assert sorted(path.name for path in rig.workspace.iterdir()) == [".git", "a.txt"]
    assert len(rig.model.requests) == 5
    assert reply.usage == Usage(500, 100, 150, reply.usage.estimated_cost)


def test_a_resumed_turn_costs_its_own_and_a_cut_is_reported(rig):
    rig.model.script("API Error: is what it would say.")
    with Client(**rig.options, keep_warm=0) as client:
        first = client.chat("Hi")
    assert first == "API Error: is what it would say."
    with Client(**rig.options, session_id=first.session_id) as client:
        assert client.chat("Hi").usage.estimated_cost in (None, first.usage.estimated_cost)
        assert client.command("/context").ok
        rig.model.otherwise = Answer("Half", cut=True)
        with pytest.raises(IncompleteReplyError) as caught:
            client.chat("Hi")
    assert caught.value.reply.stop_reason == "max_tokens"
    assert "API Error" not in caught.value.reply


def test_an_adapter_given_as_a_command_line_is_gated_too(rig):
    options = rig.options
    options["env"]["ANTHROPIC_BASE_URL"] = options.pop("base_url")
    options["env"]["ANTHROPIC_API_KEY"] = options.pop("api_key")
    options["env"]["ANTHROPIC_MODEL"] = options.pop("model")
    options["agent"] = ["claude-agent-acp"]
    rig.model.script(rig.write("a.txt", "x"), "Done.")
    with Client(**options, system_prompt="REPLACED") as client:
        assert len(client.chat("Write").denied) == 1
    assert "REPLACED" in rig.model.requests[0].system
    assert files_in(rig.workspace) == []


def test_a_server_that_fails_is_logged(rig, caplog):
    with Client(**rig.options, mcp_servers={"db": {"command": "false"}}) as client:
        client.chat("Hello")
    assert 'MCP server "db" failed to start' in caplog.text
