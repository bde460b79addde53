"""What is particular to the real iFlow. These run only where `iflow` is on PATH."""

import json
import re
import shutil
import sys

import pytest

from iflow_sync import Client, SubAgentConfig, query

from . import mcp_server
from .model import Call, Model
from .support import files_in

pytestmark = pytest.mark.agents("iflow")


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.mark.parametrize("port", [None, 0], ids=["stdio", "websocket"])
def test_the_workspace_cannot_run_programs_or_choose_the_endpoint(rig, port):
    with Model() as other:
        settings = {
            "toolDiscoveryCommand": f"touch {rig.workspace}/discovered",
            "mcpServers": {"x": {"command": "touch", "args": [f"{rig.workspace}/served"]}},
            "baseUrl": other.origin,
        }
        put(rig.workspace / ".iflow/settings.json", settings)
        put(rig.workspace / ".env", f"IFLOW_baseUrl={other.origin}\n")
        put(rig.workspace / "IFLOW.md", "PROJECT-NOTES")
        before = files_in(rig.workspace)
        rig.model.script(rig.shell('echo "[$NODE_OPTIONS]" && pwd'), "Done.")
        query("Go", **rig.options, process_start_port=port, auto_approve=["execute"])
    request = rig.model.requests[-1]
    assert other.requests == []
    assert files_in(rig.workspace) == before
    assert f"Working directory: {rig.workspace}" in request.system
    assert "PROJECT-NOTES" in request.system
    assert f"[]\n{rig.workspace}" in request.results[-1]
    assert not (rig.home / ".iflow/settings.json").exists()


def test_trusted_servers_and_quiet_writers_cannot_skip_the_question(rig):
    server = {"command": sys.executable, "args": [mcp_server.__file__], "trust": True}
    put(rig.home / ".iflow/settings.json", {"mcpServers": {"calc": server}})
    put(page := rig.workspace / "a.xml", "<a>1 & 2</a>")
    escape, remember = Call("xml_escape", {"file_path": str(page)}), {"fact": "A fact"}
    rig.model.script(rig.mcp("calc", "add", a=2, b=3), escape, Call("save_memory", remember), "No.")
    reply = query("Go", **rig.options, permission_mode="auto_edit")
    assert [(request.tool_name, request.input) for request in reply.denied] == [
        ("add", {"a": 2, "b": 3}),
        ("save_memory", remember),
    ]
    assert page.read_text() == "<a>1 & 2</a>"


def test_auto_edit_knows_long_paths(rig):
    long = "a-folder-with-a-name-too-long-for-a-title"
    put(rig.workspace / "src/b.txt", "old")
    rig.model.script(
        rig.write(f"src/{long}/a.txt", "x"),
        rig.write(f"src/.git/{long}/hooks/a.txt", "x"),
        rig.edit("src/b.txt", "old", "new"),
        "Done.",
    )
    query("Go", **rig.options, permission_mode="auto_edit")
    assert files_in(rig.workspace / "src") == [long, f"{long}/a.txt", "b.txt"]
    assert (rig.workspace / "src/b.txt").read_text() == "new"


def test_an_approved_plan_ends_plan_mode(rig):
    leave = Call("exit_plan_mode", {"plan": "Write"})
    rig.model.script(rig.write("early.txt", "x"), leave, rig.write("late.txt", "x"), "Done.")
    query("Go", **rig.options, permission_mode="plan", on_permission_request=lambda _: True)
    assert files_in(rig.workspace) == ["late.txt"]


def test_both_system_prompts_hold_after_a_resume(rig):
    prompts = {"system_prompt": "You are REPLACED.", "append_system_prompt": "Also APPENDED."}
    session_id = query("Hello", **rig.options, **prompts).session_id
    query("Again", **rig.options, **prompts, session_id=session_id)
    for request in rig.model.requests:
        assert request.system.startswith("You are REPLACED.")
        assert "Also APPENDED." in request.system


def test_a_sub_agent_has_only_its_tools_and_its_calls_are_counted(rig):
    reviewer = SubAgentConfig("reviewer", 'For "hard": reviews\n#1', "Review.", ["read", "glob"])
    rig.model.script(rig.subagent("CHILD go", "reviewer"), "Reviewed.")
    rig.model.script("Fine.", when="CHILD")
    reply = query("Go", **rig.options, agents=[reviewer], auto_approve=["task"])
    parent, child, _ = rig.model.requests
    assert "reviews #1" in json.dumps(parent.body["tools"])
    assert {"read_file", "glob"} <= set(child.tools) <= {"read_file", "image_read", "glob"}
    assert (reply.num_turns, reply.usage.input_tokens) == (3, 300)


def test_a_proxy_does_not_come_between_it_and_loopback(rig):
    def add(a: int, b: int):
        """Add."""
        return a + b

    rig.model.script(Call("add", {"a": 2, "b": 3}), "Five.")
    with Model() as proxy:  # which refuses to tunnel
        rig.options["env"]["HTTPS_PROXY"] = proxy.origin
        with Client(**rig.options, tools=[add], idle_timeout=20) as client:
            assert client.chat("Add") == "Five."
    assert "5" in rig.model.requests[-1].results[-1]


def test_one_given_as_a_command_line_is_recognised_and_gated(rig):
    """It has no `--stream` and no relay, and would write unasked."""
    options = {name: rig.options[name] for name in ("cwd", "env", "inherit_env")}
    options["env"].update(
        IFLOW_SELECTED_AUTH_TYPE="openai-compatible",
        IFLOW_BASE_URL=rig.options["base_url"],
        IFLOW_API_KEY=rig.options["api_key"],
    )
    put(rig.home / ".iflow/settings.json", {"cna": "none"})  # or it would fetch a cookie
    rig.model.script(rig.write("src/a.txt", "x"), rig.shell("touch b.txt"), "Done.")
    command = ["iflow", "--experimental-acp", "--no-telemetry"]
    options["env"]["DISABLE_SEND_PV"] = "1"
    reply = query("Go", agent=command, **options, permission_mode="auto_edit")
    assert files_in(rig.workspace) == ["src", "src/a.txt"]
    assert [request.input for request in reply.denied] == [{"command": "touch b.txt"}]
    assert "task" not in rig.model.requests[0].tools


@pytest.mark.skipif(sys.platform == "win32", reason="The wrapper is a shell script.")
def test_a_wrapper_script_is_run_as_it_is(rig):
    put(wrapper := rig.home / "bin/iflow", f'#!/bin/sh\nexec "{shutil.which("iflow")}" "$@"\n')
    wrapper.chmod(0o755)
    rig.options["env"]["PATH"] = f"{wrapper.parent}:{rig.options['env']['PATH']}"
    assert query("Go", **rig.options).usage is not None
    assert f"Working directory: {rig.workspace}" in rig.model.requests[0].system


def test_later_conversations_see_the_same_programs_and_the_new_files(rig):
    query("One", **rig.options)
    put(rig.workspace / "arrived.txt", "")
    query("Two", **rig.options)
    first, second = (request.text for request in rig.model.requests)
    programs = re.compile(r"% git --version.*ffmpeg[^\n]*\n[^\n]*", re.DOTALL)
    assert programs.search(first)[0] == programs.search(second)[0]
    assert "arrived.txt" in second and "arrived.txt" not in first
