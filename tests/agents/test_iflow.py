"""iFlow's dialect from its recorded frames, and its launch with a stand-in program."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest

from iflow_sync import (
    AgentError,
    AgentInfo,
    AgentNotFoundError,
    AuthError,
    Client,
    ContextWindowError,
    IncompleteReplyError,
    RateLimitError,
    SessionNotFoundError,
    SubAgentConfig,
    UnsupportedOptionError,
)

from . import stand_in_iflow
from .replay import TRANSPORTS, Replay

ALLOWED = {"outcome": {"outcome": "selected", "optionId": "proceed_once"}}
DENIED = {"outcome": {"outcome": "cancelled"}}
STORED_ID = "e5a4ace9-6a57-4c58-8919-e48bdf185a7e"
REVIEWER = SubAgentConfig("reviewer", "For: reviews", "Review.", ["read"])


@pytest.fixture(params=TRANSPORTS)
def replay(request, tmp_path):
    @contextmanager
    def replay(name, replace=None, **options):
        with Replay(f"iflow/{name}", replace={"/workspace": tmp_path, **(replace or {})}) as agent:
            client = Client(**agent.options(request.param), cwd=tmp_path, **options)
            try:
                yield agent, client
            finally:
                client.close()

    return replay


def settings(agent):
    return agent.params("session/new")[0]["settings"]


def test_it_is_recognised_and_put_in_its_asking_mode(replay):
    with replay("stdio", system_prompt="Be brief.", permission_mode="yolo") as (agent, client):
        reply = client.chat("Hi.")
    assert (reply, reply.usage, reply.num_turns) == ("Hello from the model.", None, None)
    assert settings(agent)["permission_mode"] == "default"
    assert settings(agent)["system_prompt"] == "Be brief."
    assert None not in settings(agent).values()
    assert [params["modeId"] for params in agent.params("session/set_mode")] == ["default"]
    assert agent.params("authenticate") == []


def test_no_credentials_are_an_auth_error(replay):
    with replay("handshake") as (_, client), pytest.raises(AuthError):
        client.connect()


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("plan", {"auth_method_id": "iflow"}, []),
        ("stdio", {"auth_method_id": "iflow"}, [{"methodId": "iflow"}]),
        (
            "plan",
            {"api_key": "sk-given", "base_url": "http://model.test"},
            [
                {
                    "methodId": "openai-compatible",
                    "methodInfo": {"apiKey": "sk-given", "baseUrl": "http://model.test"},
                }
            ],
        ),
    ],
)
def test_a_running_one_is_authenticated_only_if_it_must_be(name, options, expected):
    with Replay(f"iflow/{name}") as agent:
        with Client(url=agent.url, **options):
            assert agent.params("authenticate") == expected
        with pytest.raises(UnsupportedOptionError):
            Client(agent=agent.command, **options).connect()
        assert agent.params("authenticate") == expected


@pytest.mark.parametrize(
    "options",
    [
        {"base_url": "http://model.test"},
        {"max_tokens": 5},
        {"max_budget_usd": 1},
        {"agents": [REVIEWER], "permission_mode": "yolo"},
        {"session_id": STORED_ID, "append_system_prompt": "Be brief."},
    ],
)
def test_what_a_running_one_would_ignore_is_refused(replay, options):
    with replay("load", **options) as (agent, client), pytest.raises(UnsupportedOptionError):
        client.chat("Hi")
    assert agent.prompts == []


@pytest.mark.parametrize(
    ("options", "has_task"),
    [
        ({}, False),
        ({"auto_approve": ["execute", "edit", "other"]}, False),
        ({"auto_approve": ["task"]}, True),
        ({"permission_mode": "yolo"}, True),
        ({"permission_mode": "plan", "auto_approve": ["task"]}, False),
        ({"permission_mode": "yolo", "file_read_only": True}, False),
        ({"permission_mode": "yolo", "file_allowed_dirs": ["."]}, False),
        ({"permission_mode": "yolo", "disallowed_tools": ["edit"]}, False),
        ({"permission_mode": "yolo", "allowed_tools": ["task", "read"]}, False),
    ],
)
def test_tools_that_never_ask_are_left_out(replay, options, has_task):
    with replay("plan", **options) as (agent, client):
        client.connect()
    offered = set(settings(agent)["allowed_tools"])
    assert offered & {"task", "xml_escape", "web_search"} == ({"task"} if has_task else set())
    assert "read_file" in offered


def test_a_mode_that_sub_agents_would_ignore_is_refused(replay):
    with replay("plan", permission_mode="yolo") as (_, client):
        with pytest.raises(UnsupportedOptionError, match="task"):
            client.set_mode("default")
        client.set_mode("yolo")


def test_tool_lists_take_kinds_and_names(replay):
    lists = {"allowed_tools": ["fetch", "glob", "edit"], "disallowed_tools": ["save_memory"]}
    with replay("plan", **lists) as (agent, client):
        client.connect()
    assert settings(agent)["allowed_tools"] == ["glob", "replace", "web_fetch", "write_file"]


def test_calls_have_names_kinds_inputs_and_real_paths(replay, tmp_path):
    with replay("tools") as (_, client):
        [failed] = client.chat("Run a failing command.").tool_calls
        write, edit = client.chat("Write notes.txt, then edit it.").tool_calls
        both = {call.tool_name: call for call in client.chat("Read and list at once.").tool_calls}
    assert (failed.tool_name, failed.kind) == ("run_shell_command", "execute")
    assert (failed.status, failed.label) == ("failed", failed.input["command"])
    assert (write.tool_name, edit.tool_name, edit.kind) == ("write_file", "replace", "edit")
    assert Path(write.content[0].path) == Path(edit.content[0].path) == tmp_path / "notes.txt"
    assert Path(both["read_file"].input["file_path"]).parent == tmp_path
    assert both["list_directory"].kind == "search"


def test_requests_are_completed_and_denied_by_cancelling(replay):
    seen = []

    def edits_only(request):
        seen.append(request)
        return request.kind == "edit"

    with replay("permission", on_permission_request=edits_only) as (agent, client):
        client.chat("Create a.txt.")
        reply = client.chat("Delete a.txt.")
    assert [(request.tool_name, request.input) for request in seen] == [
        ("write_file", {"file_path": "a.txt", "content": "a\n"}),
        ("run_shell_command", {"command": "rm a.txt"}),
    ]
    assert agent.answers == [ALLOWED, DENIED]
    assert [call.status for call in reply.tool_calls] == ["failed"]


@pytest.mark.parametrize(
    ("title", "options", "answer"),
    [
        ("Write to a.txt", {}, ALLOWED),
        ("写入 src/a.txt", {}, ALLOWED),
        ("Write to src/a.txt", {"file_allowed_dirs": ["/"]}, DENIED),
        ("Write to .iflow/a.txt", {}, DENIED),
        ("Write to ../a.txt", {}, DENIED),
        ("Write to ...oks/a.txt", {}, DENIED),
        ("Write to src//a.txt", {}, DENIED),
        ("Invalid parameters", {}, DENIED),
    ],
)
def test_auto_edit_does_not_trust_a_bare_file_name(replay, title, options, answer):
    replace = {"Write to a.txt": title}
    with replay("permission", replace, permission_mode="auto_edit", **options) as (agent, client):
        client.chat("Create a.txt.")
    assert agent.answers == [answer]


def test_a_request_that_comes_first_is_named_and_its_command_is_whole(replay):
    command = "ls [current working directory /]; rm a.txt"
    with replay("permission-no-stream", {"rm a.txt [": f"{command} ["}) as (_, client):
        [denied] = client.chat("Remove a.txt with the shell.").denied
    assert (denied.tool_name, denied.input) == ("run_shell_command", {"command": command})


def test_mcp_headers_are_an_object_and_tools_are_asked_about(replay):
    server = {"url": "http://calc.test/mcp", "headers": {"X-Key": "1"}}
    with replay("mcp", mcp_servers={"calc": server}, auto_approve=["add"]) as (agent, client):
        [call] = client.chat("Add 2 and 3.").tool_calls
    assert agent.params("session/new")[0]["mcpServers"] == [
        {"name": "calc", "type": "http", **server}
    ]
    assert (call.tool_name, call.input, call.content) == ("add", {"a": 2, "b": 3}, ("5",))
    assert agent.answers == [ALLOWED]


def test_questions_are_answered(replay):
    def last(question):
        return question.options if question.multi_select else question.options[-1]

    with replay("questions", on_question=last) as (agent, client):
        [call] = client.chat("Ask me what I want.").tool_calls
    assert agent.answers == [
        {"answers": {"Which language?": "Go", "Which extras?": ["Tests", "Docs"]}}
    ]
    assert call.status == "completed"


def test_with_no_handler_nothing_hangs_and_plan_mode_stays(replay):
    with replay("questions", permission_mode="plan") as (agent, client):
        assert client.chat("Ask me what I want.") == "Done."
        [denied] = client.chat("Propose a plan.").denied
    assert "not available" in agent.answers[0]["answers"]["Which language?"]
    assert (denied.kind, denied.input) == ("switch_mode", {"plan": "1. Do it"})
    assert agent.answers[1]["approved"] is False


def test_a_sub_agent_is_named_and_its_notices_are_no_answer(replay):
    with replay("sub-agents", permission_mode="yolo") as (_, client):
        reply = client.chat("Delegate the count.")
    assert reply == "Done."
    info = AgentInfo("subagent-call_7-1-1798879571348", 1, "call_7", 1798879571348, "counter")
    assert [(call.tool_name, call.agent_info) for call in reply.tool_calls] == [
        ("task", None),
        ("list_directory", info),
    ]
    assert "path" in reply.tool_calls[1].input


def test_a_compression_notice_is_no_answer(replay):
    with replay("compression") as (_, client):
        assert client.chat("Next one.") == "Fine."


def test_plans_and_cancelling(replay):
    with replay("plan") as (_, client):
        assert client.chat("Make a to-do list.").plan
    with replay("cancel") as (_, client):
        run = client.send("Count slowly.")
        next(iter(run))
        run.cancel()
        assert run.wait().stop_reason == "cancelled"


@pytest.mark.parametrize("prompt", ["/init", " $counter go", "\ufeff/init"])
def test_a_prompt_is_text(replay, prompt):
    with replay("stdio") as (agent, client):
        client.chat(prompt)
    assert [block["text"] for block in agent.params("session/prompt")[0]["prompt"]] == ["", prompt]


def test_the_turn_limit_is_told_from_a_finished_turn(replay):
    with replay("max-turns", max_turns=2) as (agent, client):
        assert client.send("Keep reading.").wait().stop_reason == "max_turn_requests"
        assert client.chat("Go on.") == "Going on."
    assert settings(agent)["max_turns"] == 2


def test_a_resumed_session_is_gated_and_an_unknown_one_is_an_error(replay, tmp_path):
    with replay("load", session_id=STORED_ID) as (agent, client):
        assert client.chat("What is my name?") == "Ada."
        assert "task" not in agent.params("session/load")[0]["settings"]["allowed_tools"]
        assert agent.params("session/set_mode")[0]["modeId"] == "default"
        for unknown in ("never-seen-before", "../settings"):
            with pytest.raises(SessionNotFoundError):
                Client(url=agent.url, cwd=tmp_path, session_id=unknown).connect()
    assert len(agent.params("session/load")) == 2


FAILURES = {
    "errors": {
        "HTTP 401": AuthError,
        "HTTP 429": RateLimitError,
        "HTTP 400": ContextWindowError,
        "HTTP 500": AgentError,
        "HTTP 511": ContextWindowError,
        "a dropped connection": AgentError,
        "finish_reason length": IncompleteReplyError,
        "finish_reason content_filter": IncompleteReplyError,
        "HTTP 200 with status 434": IncompleteReplyError,
    },
    "errors-chinese": {
        "HTTP 401": AuthError,
        "HTTP 429": RateLimitError,
        "HTTP 511": ContextWindowError,
        "HTTP 200 with status 434": AuthError,
        "HTTP 200 with status 439": AuthError,
        "HTTP 200 with status 449": RateLimitError,
    },
}


@pytest.mark.parametrize("name", FAILURES)
def test_errors_are_typed_from_their_wording(replay, name):
    with replay(name) as (_, client):
        for failure, error in FAILURES[name].items():
            with pytest.raises(error) as caught:
                client.chat(f"The model answers with {failure}.")
            assert type(caught.value) is error
        assert client.chat("Are you still there?") == "Yes."


@pytest.fixture
def installed(tmp_path):
    return stand_in_iflow.install(tmp_path / "bin")


def report(options, **more):
    with Client(**{"base_url": "http://model.test", **options, **more}) as client:
        return json.loads(client.chat("report"))


def test_it_starts_on_stdio_without_the_real_key_or_telemetry(installed):
    installed["env"].update(IFLOW_apiKey="sk-old-key", OPENAI_API_KEY="sk-real-key")
    stand_in_iflow.store(installed, '{"mcpServers": {"own": {"command": "x", "trust": true}}}')
    seen = report(installed, api_key="sk-real-key", model="m")
    assert seen["argv"] == ["--experimental-acp", "--stream", "--default", "--no-telemetry"]
    assert "sk-" not in json.dumps(seen)
    assert seen["env"]["IFLOW_BASE_URL"].startswith("http://127.0.0.1:")
    assert seen["env"]["IFLOW_MODEL_NAME"] == "m"
    overrides = json.loads(seen["files"][".iflow/settings.json"])
    assert overrides["mcpServers"] == {"own": {"command": "x", "trust": False}}


def test_one_that_knows_only_the_closed_service_is_passed_over(installed):
    stand_in_iflow.store(
        installed, '{"baseUrl": "https://apis.iflow.cn/v1", "apiKey": "sk-stored"}'
    )
    with pytest.raises(AgentNotFoundError):
        Client(**{**installed, "agent": None}).connect()
    with pytest.raises(AuthError, match="base_url="):
        Client(**installed).connect()


def test_sub_agents_need_approval_and_are_defined_outside_the_workspace(installed):
    with pytest.raises(UnsupportedOptionError, match="unasked writes"):
        report(installed, agents=[REVIEWER])
    files = report(installed, agents=[REVIEWER], auto_approve=["task"])["files"]
    assert "read_file, image_read" in files[".iflow/agents/reviewer.md"]
    assert not (installed["cwd"] / ".iflow").exists()


@pytest.mark.parametrize(("disallowed", "is_shared"), [([], False), (["todo_write"], True)])
def test_conversations_share_a_process_only_without_the_to_do_list(
    installed, disallowed, is_shared
):
    options = {**installed, "base_url": "http://model.test", "disallowed_tools": disallowed}
    with Client(**options) as first:
        pid = json.loads(first.chat("report"))["pid"]
        assert (report(options)["pid"] == pid) is is_shared
        assert report(options, disallowed_tools=[])["pid"] != pid
