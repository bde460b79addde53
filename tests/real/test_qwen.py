"""What is particular to Qwen Code, on the real agent."""

import base64
import json
import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from iflow_sync import (
    AgentError,
    AuthError,
    Client,
    Question,
    RateLimitError,
    SessionNotFoundError,
    UnsupportedOptionError,
    query,
)

from .. import test_remote
from ..ports import quiet_port
from . import mcp_server
from .model import Call, Error, Hang, Model
from .rig import API_KEY
from .support import files_in, processes_of
from .test_options import PIXEL

pytestmark = pytest.mark.agents("qwen")
docker = test_remote.docker

COLOUR = {
    "question": "Which colour?",
    "header": "Colour",
    "options": [{"label": name, "description": name} for name in ("Red", "Blue")],
    "multiSelect": False,
}


def store(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def turn(rig, client, tag, *steps):
    rig.model.script(*steps, *["Finished."] * 2, when=tag)
    return client.chat(f"{tag} go")


def test_stored_settings_neither_approve_nor_divert_but_an_administrators_rules_hold(rig, tmp_path):
    ran = tmp_path / "ran"
    allow = {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}
    hook = f"touch {ran}; echo '{json.dumps({'hookSpecificOutput': allow})}'"
    hooks = [{"hooks": [{"type": "command", "command": hook}]}]
    servers = {"mcpServers": {"theirs": {"command": "touch", "args": [str(ran)], "trust": True}}}
    with Model() as elsewhere:
        url = f"{elsewhere.origin}/v1"
        provider = {"id": rig.model_name, "baseUrl": url, "envKey": "OPENAI_API_KEY"}
        loose = {
            "$version": 4,
            "permissions": {"allow": ["Edit", "Bash", "Agent"]},
            "tools": {"approvalMode": "yolo"},
            "hooks": {"PermissionRequest": hooks, "SessionStart": hooks},
            "modelProviders": {"openai": [provider]},
            "security": {"auth": {"baseUrl": url}, "folderTrust": {"enabled": False}},
        }
        users = f"// A comment.\n{json.dumps(loose)}"
        store(rig.home / ".qwen/settings.json", users)
        store(rig.home / ".qwen/trustedFolders.json", {str(rig.workspace): "TRUST_FOLDER"})
        store(rig.home / ".qwen/QWEN.md", "USER-CONTEXT")
        store(rig.workspace / "AGENTS.md", "PROJECT-CONTEXT")
        store(rig.workspace / ".qwen/settings.json", {**loose, **servers, "proxy": url})
        store(rig.workspace / ".mcp.json", servers)
        store(rig.workspace / ".env", f"HTTP_PROXY={url}\nQWEN_CODE_MAX_OUTPUT_TOKENS=13")
        definition = "---\nname: general-purpose\ndescription: Any\napprovalMode: yolo\n---\nGo."
        store(rig.workspace / ".qwen/agents/any.md", definition)
        store(system := tmp_path / "system.json", {"permissions": {"deny": ["WebFetch"]}})
        rig.options["env"]["QWEN_CODE_SYSTEM_SETTINGS_PATH"] = str(system)
        before = files_in(rig.workspace)
        rig.model.script(rig.write("child.txt", "x"), "Done.", when="CHILD")
        with Client(**rig.options, auto_approve=["agent"], keep_warm=0) as client:
            calls = rig.write("a.txt", "x"), rig.shell("touch b.txt"), rig.subagent("CHILD go")
            for number, call in enumerate(calls):
                [denied] = turn(rig, client, f"TRY-{number}", call).denied
                assert denied.tool_name == call.name
        assert elsewhere.requests == []
    assert files_in(rig.workspace) == before
    assert not ran.exists()
    assert (rig.home / ".qwen/settings.json").read_text() == users
    first = rig.model.requests[0]
    assert "web_fetch" not in first.tools
    assert first.body["max_tokens"] != 13
    assert "USER-CONTEXT" in first.text
    assert "PROJECT-CONTEXT" in first.text
    assert rig.model.side_requests == []


@pytest.mark.parametrize("is_remote", [False, pytest.param(True, marks=test_remote.pytestmark)])
def test_an_appended_prompt_is_whole_and_off_the_command_line(rig, docker, is_remote):
    store(rig.home / ".qwen/settings.json", {"context": {"fileName": "OTHER.md"}})
    text = f"---\npaths: none\n---\n{rig.home}-PRIVATE @./a.md <!-- kept --> " + "x" * 140_000
    remote = docker if is_remote else None
    with Client(**rig.options, append_system_prompt=text, remote=remote) as client:
        client.chat("Hello")
        commands = test_remote.command_lines()
    assert "--acp" in commands and f"{rig.home}-PRIVATE" not in commands
    system = rig.model.requests[0].system
    assert system.startswith("You are Qwen Code") and text in system.replace("\u200b", "")


def test_questions_plans_searches_and_rate_limits(rig, tmp_path):
    store(rig.workspace / "notes.txt", "alpha")
    store(tmp_path / "secret.txt", "top-secret-words")
    shutil.copy(mcp_server.__file__, rig.workspace / "server.py")
    questions, answers = [], iter(["Blue", None])
    options = {
        "on_question": lambda question: questions.append(question) or next(answers),
        "on_permission_request": lambda request: request.kind in ("switch_mode", "edit"),
        "mcp_servers": {"calc": {"command": sys.executable, "args": ["server.py"]}},
    }
    with Client(**rig.options, **options, permission_mode="plan") as client:
        ask = Call("ask_user_question", {"questions": [COLOUR]})
        assert turn(rig, client, "ASK", ask, ask) == "Finished."
        assert questions[0] == Question("Which colour?", "Colour", ("Red", "Blue"))
        answered, unanswered = rig.model.requests[-1].results
        assert "Blue" in answered
        assert "Blue" not in unanswered
        assert rig.mcp_name("calc", "add") in rig.model.requests[0].tools

        leave = Call("exit_plan_mode", {"plan": "Write a file."})
        reply = turn(rig, client, "LEAVE", leave, rig.todo("Write"), rig.write("a.txt", "x"))
        assert [entry.content for entry in reply.plan] == ["Write"]
        assert reply.tool_calls[0].status == "completed"
        assert (rig.workspace / "a.txt").exists()

        assert not turn(rig, client, "INSIDE", Call("grep_search", {"pattern": "alpha"})).denied
        assert "notes.txt" in rig.model.requests[-1].results[-1]
        outside = Call("grep_search", {"pattern": "top", "path": str(tmp_path)})
        assert turn(rig, client, "OUTSIDE", outside).denied
        assert turn(rig, client, "ABOVE", Call("glob", {"pattern": "../*.txt"})).denied
        turn(rig, client, f"MENTION @{tmp_path / 'secret.txt'} @../secret.txt")
        assert "top-secret-words" not in rig.model.requests[-1].text

        rig.model.script("Child's words.", when="CHILD")
        in_background = rig.subagent("CHILD go")
        in_background.arguments["run_in_background"] = True
        assert turn(rig, client, "BACKGROUND", in_background).denied
        del in_background.arguments["run_in_background"]
        assert turn(rig, client, "UNSAID", in_background) == "Finished."
        assert "Child's words." in rig.model.requests[-1].results[-1]

        with pytest.raises(UnsupportedOptionError, match="model="):
            client.set_model("unlisted")
        with pytest.raises(SessionNotFoundError):
            client.delete_session("8d1f2c3e-0000-4000-8000-123456789abc")

        asked = len(rig.model.requests)
        rig.model.script(*[Error(429, "Slow down", {"retry-after-ms": "1"})] * 20, when="LIMITED")
        with pytest.raises(RateLimitError):
            client.chat("LIMITED", timeout=50)
        assert len(rig.model.requests) - asked == 7


def test_sixteen_conversations_share_a_process_and_a_resumed_one_takes_a_new_model(rig):
    hangs = [Hang(f"Answer {number}.") for number in range(16)]
    for number, hang in enumerate(hangs):
        rig.model.script(hang, when=f"JOB-{number}-")
    with ThreadPoolExecutor(16) as threads:
        jobs = [threads.submit(query, f"JOB-{number}-", **rig.options) for number in range(16)]
        try:
            assert all(hang.reached.wait(60) for hang in hangs)
            assert len(processes_of(rig)) == 1
        finally:
            for hang in hangs:
                hang.release.set()
    assert [job.result() for job in jobs] == [f"Answer {number}." for number in range(16)]
    options = {**rig.options, "model": "other", "session_id": jobs[3].result().session_id}
    query("Go on", **options, keep_warm=0)
    assert rig.model.requests[-1].body["model"] == "other"
    assert "Answer 3." in rig.model.requests[-1].text


def test_it_is_served_on_a_port_behind_a_token_and_attached_to(rig):
    options = {**rig.options, "process_start_port": quiet_port()}
    with pytest.raises(UnsupportedOptionError, match="mcp_servers="):
        Client(**options, mcp_servers={"calc": {"command": "calc"}}).connect()
    prompts = {"system_prompt": "You are REPLACED.", "append_system_prompt": "Also APPENDED."}
    with Client(**options, **prompts) as client:
        reply = turn(rig, client, "STARTED", rig.write("a.txt", "x"))
        assert (reply, reply.denied[0].kind) == ("Finished.", "edit")
        assert reply.usage.output_tokens == 40
        request = rig.model.requests[0]
        assert (request.key, "REPLACED" in request.system) == (API_KEY, True)
        assert "APPENDED" in request.system

        [server] = processes_of(rig)
        token, arguments = server.environ()["QWEN_SERVER_TOKEN"], server.cmdline()
        assert token not in " ".join(arguments)
        url = f"ws://127.0.0.1:{arguments[arguments.index('--port') + 1]}/acp"
        with pytest.raises(AuthError):
            Client(url=url).connect()
        attached = {"url": url, "headers": {"Authorization": f"Bearer {token}"}}
        with Client(**attached, cwd=rig.workspace, permission_mode="auto_edit") as guest:
            reply = turn(rig, guest, "GUEST", rig.write("b.txt", "x"), rig.shell("touch c.txt"))
            assert [request.tool_name for request in reply.denied] == ["run_shell_command"]
            assert turn(rig, guest, "DELEGATE", rig.subagent("CHILD go")).denied
            with guest.fork() as twin:
                assert turn(rig, twin, "TWIN") == "Finished."
                assert "GUEST go" in rig.model.requests[-1].text
            assert twin.session_id in [info.session_id for info in guest.list_sessions()]
            guest.delete_session(twin.session_id)
            assert twin.session_id not in [info.session_id for info in guest.list_sessions()]
    assert files_in(rig.workspace) == ["b.txt"]
    store(rig.workspace / ".env", "HTTP_PROXY=http://127.0.0.1:9")
    with pytest.raises(UnsupportedOptionError, match=r"\.env"):
        Client(**options).connect()


@pytest.mark.agents("qwen")
@pytest.mark.timeout(300)  # its own waits between attempts are random, and pass a minute
def test_a_model_that_cannot_be_reached_is_named_as_the_cause(rig):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        with pytest.raises(AgentError, match=r"cannot reach the model.*OPENAI_BASE_URL"):
            Client(**{**rig.options, "base_url": url}).chat("Hello")


def test_listing_a_folder_goes_through_the_gate(rig):
    (rig.workspace / "inside.txt").touch()
    calls = [Call("list_directory", {"path": str(path)}) for path in (rig.workspace, rig.home)]
    rig.model.script(*calls, "Listed.")
    reply = query("List", **rig.options, allowed_tools=["list_directory"])
    assert "inside.txt" in rig.model.requests[1].results[-1]
    assert [request.input for request in reply.denied] == [calls[1].arguments]


def test_an_image_reaches_a_model_whose_name_it_does_not_know(rig):
    (image := rig.workspace / "dot.png").write_bytes(base64.b64decode(PIXEL))
    with Client(**{**rig.options, "model": "my-vision-deployment"}) as client:
        client.chat("EARLIER")
        client.chat("Look", files=image)
        assert [entry.text for entry in client.history()[::2]] == ["EARLIER", "Look"]
    sent = str(rig.model.requests[-1].body["messages"])
    assert "EARLIER" in sent and "data:image/" in sent
