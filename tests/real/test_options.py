"""Each option has its effect on each real agent, as seen in the requests to the model."""

import base64
import os
import sys

import pytest

from iflow_sync import (
    AssistantMessage,
    Client,
    IncompleteReplyError,
    SubAgentConfig,
    UnsupportedOptionError,
    Usage,
    close_idle_agents,
    query,
)
from iflow_sync._agents import profile_named

from . import mcp_server
from .model import Answer
from .rig import API_KEY
from .support import claims, files_in, needing, supported

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="  # noqa: E501


def test_a_turn_has_text_thoughts_usage_and_attachments(rig, tmp_path):
    (tmp_path / "说明 1.txt").write_text("attached-words", encoding="utf-8")
    (tmp_path / "dot.png").write_bytes(base64.b64decode(PIXEL))
    (rig.workspace / "notes.txt").write_text("alpha")
    rig.model.script(Answer("Looking.", "Hm.", [rig.read("notes.txt")]), "你好, world.")
    seen = []
    with Client(**rig.options, prices={"input": 1, "output": 10}, on_usage=seen.append) as client:
        run = client.send("Say hello", files=[tmp_path / "说明 1.txt", tmp_path / "dot.png"])
        thoughts = [message.thought for message in run if isinstance(message, AssistantMessage)]
        reply = run.wait()
    assert reply == "Looking.\n\n你好, world."
    assert "".join(thoughts) == "Hm."
    assert seen == [reply.usage] == [Usage(200, 40, 60, pytest.approx(600e-6))]
    assert reply.num_turns in (2, None)
    request = rig.model.requests[0]
    assert (request.key, request.body["model"]) == (API_KEY, rig.model_name)
    assert "attached-words" in request.text
    assert files_in(rig.workspace) == ["notes.txt"]
    close_idle_agents()  # a running one adds and removes files
    for stored in rig.home.rglob("*"):
        assert not stored.is_file() or API_KEY.encode() not in stored.read_bytes(), stored


def test_prompts_tool_lists_and_token_limit_reach_the_model(rig):
    options = supported(
        rig,
        system_prompt="You are REPLACED.",
        append_system_prompt="Also APPENDED.",
        disallowed_tools=["execute", rig.fetch("").name],
        max_tokens=777,
    )
    with Client(**options) as client:
        client.chat("Hello")
    request = rig.model.requests[0]
    assert ("REPLACED" in request.system) == ("system_prompt" in options)
    assert ("APPENDED" in request.system) == ("append_system_prompt" in options)
    limits = [request.body.get(key) for key in request.body if key.startswith("max_")]
    assert (777 in limits) == ("max_tokens" in options)
    assert rig.write("a", "").name in request.tools
    assert not {rig.shell("").name, rig.fetch("").name} & set(request.tools)


# By agent: the tools that it offers only on Windows, or with another model, provider or variable.
CONDITIONAL = {
    "qwen": {"web_search"},
    "claude": {"PowerShell", "TodoWrite"},
    "opencode": {"apply_patch", "websearch"},
}


def test_the_tools_that_the_lists_take_are_those_that_the_model_is_offered(rig):
    names = set(profile_named(rig.name).tool_kinds)
    query("Hello", **rig.options, auto_approve=names, on_question=print)
    assert set(rig.model.requests[0].tools) == names - CONDITIONAL.get(rig.name, set())


def test_allowed_tools_restricts_and_never_approves(rig):
    read, write = rig.read("a").name, rig.write("a", "").name
    rig.model.script(rig.write("a.txt", "x"), "Finished.")
    with Client(**needing(rig, allowed_tools=["read", write])) as client:
        reply = client.chat("Write")
    offered = set(rig.model.requests[0].tools)
    assert {read, write} <= offered
    assert not {rig.shell("").name, rig.fetch("").name, rig.subagent("").name} & offered
    assert [request.kind for request in reply.denied] == ["edit"]
    assert files_in(rig.workspace) == []


def test_mcp_servers_work_over_stdio_and_http_and_are_asked_about(rig):
    asked = []
    stdio = {
        "command": os.path.relpath(sys.executable, rig.workspace),
        "args": [mcp_server.__file__],
    }
    with mcp_server.serve_http() as http:
        for server in (stdio, http):
            rig.model.script(rig.mcp("calc", "add", a=2, b=3), "Five.")
            options = needing(rig, mcp_servers={"calc": server})
            with Client(**options, on_permission_request=lambda r: not asked.append(r)) as client:
                reply = client.chat("Add")
            assert "The sum is 5" in rig.model.requests[-1].results[-1]
            assert reply.tool_calls[-1].input == {"a": 2, "b": 3}
    assert len(asked) == 2


@pytest.mark.parametrize(
    ("limit", "stop_reason"),
    [({"max_turns": 2}, "max_turn_requests"), ({"max_budget_usd": 0.15}, "max_budget")],
    ids=["turns", "budget"],
)
def test_a_limit_cuts_the_turn_and_says_so(rig, limit, stop_reason):
    for number in range(8):
        (rig.workspace / f"{number}.txt").write_text(str(number))
        rig.model.script(rig.read(f"{number}.txt"))
    # Each model call costs $0.10 at these prices. An agent with its own prices charges far less.
    options = {**needing(rig, **limit), "prices": {"input": 1000, "output": 0}}
    if "max_budget_usd" in limit and claims(options)["max_budget_usd"] == "works":
        options.update(prices=None, max_budget_usd=0.0008)
    with Client(**options) as client, pytest.raises(IncompleteReplyError) as caught:
        client.chat("Read them all")
    assert caught.value.reply.stop_reason == stop_reason
    assert 1 <= len(rig.model.requests) <= 3


def test_a_sub_agent_runs_with_its_own_prompt_and_leaves_no_definition(rig):
    (rig.workspace / "notes.txt").write_text("alpha")
    reviewer = SubAgentConfig("reviewer", "For reviews", "You are the REVIEWER-PROMPT.")
    rig.model.script(rig.subagent("CHILD go", "reviewer"), "Reviewed.")
    rig.model.script(rig.read("notes.txt"), "Child's words.", when="CHILD")
    with Client(**needing(rig, agents=[reviewer]), permission_mode="yolo") as client:
        run = client.send("Review")
        messages = list(run)
    assert run.wait() == "Reviewed."
    assert any("REVIEWER-PROMPT" in request.system for request in rig.model.requests)
    reads = [message for message in messages if getattr(message, "kind", None) == "read"]
    assert all(message.agent_info is not None for message in reads)
    assert files_in(rig.workspace) == ["notes.txt"]


def test_a_prompt_is_text_unless_it_names_the_users_command(rig):
    prompts = ["/init now", "/compact", "/help", "$general-purpose go", "!touch made.txt"]
    with Client(**rig.options, commands={"greet": "Say hello to {{args}}."}) as client:
        for prompt in prompts:
            rig.model.script("Heard.")
            assert client.chat(prompt) == "Heard."
            assert prompt in "".join(rig.model.requests[-1].prompts)
        client.chat("/greet Ada")
    assert "Say hello to Ada." in rig.model.requests[-1].text
    assert files_in(rig.workspace) == []


def test_an_option_that_would_be_ignored_is_refused_before_any_prompt(rig):
    with pytest.raises(UnsupportedOptionError, match="state="):
        Client(**rig.options, state={"a": 1}).chat("Hello")
    assert rig.model.requests == []
