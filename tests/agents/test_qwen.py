"""Qwen Code's recorded frames, as a client that did not start it reads them."""

import pytest

from iflow_sync import AuthError, Client, ContextWindowError, UnsupportedOptionError, Usage

from .replay import TRANSPORTS, Replay


def replay(folder, *names):
    names = [f"qwen/{name}" for name in ("text", *names)]
    return Replay(*names, replace={"/workspace": folder})


def chosen(agent):
    return [answer["outcome"]["optionId"] for answer in agent.answers if "outcome" in answer]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_it_is_recognised_and_made_to_ask(transport, tmp_path):
    with replay(tmp_path, "plan") as agent, Client(**agent.options(transport)) as client:
        reply = client.chat("Say hello")
        assert (reply, reply.usage, reply.num_turns) == (
            "Hello there, world.",
            Usage(100, 20, 30),
            1,
        )
        assert [params["modeId"] for params in agent.params("session/set_mode")] == ["default"]
        reply = client.chat("Make a plan")
        assert [entry.content for entry in reply.plan] == ["Step one"]
        assert (reply.usage, reply.num_turns) == (Usage(200, 40, 60), 2)


@pytest.mark.parametrize(
    ("name", "prompt", "tool", "arguments"),
    [
        ("permission-allow", "Write hello.txt", "write_file", {"content": "hi\n"}),
        ("mcp-http", "Add 2 and 3", "mcp__calc__add", {"a": 2, "b": 3}),
    ],
)
def test_a_tool_is_named_and_allowed_once(name, prompt, tool, arguments, tmp_path):
    with replay(tmp_path, name) as agent, Client(url=agent.url, auto_approve=[tool]) as client:
        [call] = client.chat(prompt).tool_calls
        assert (call.tool_name, call.status) == (tool, "completed")
        assert arguments.items() <= call.input.items()
        assert chosen(agent) == ["proceed_once"]


def test_it_is_asked_to_go_on_after_a_denial(tmp_path):
    with (
        Replay("qwen/permission-reject", "qwen/text") as agent,
        Client(url=agent.url, cwd=tmp_path) as client,
    ):
        reply = client.chat("Write denied.txt")
        assert (reply, reply.denied[0].tool_name) == ("Hello there, world.", "write_file")
        assert chosen(agent) == ["cancel"]


def test_errors_are_typed(tmp_path):
    with replay(tmp_path, "error-401", "error-context") as agent, Client(url=agent.url) as client:
        with pytest.raises(AuthError):
            client.chat("Trigger error 401")
        with pytest.raises(ContextWindowError):
            client.chat("Trigger error 400")
    with Replay("qwen/error-no-key", "qwen/text") as agent, pytest.raises(AuthError):
        Client(url=agent.url).connect()


def test_the_server_is_recognised_without_a_name(tmp_path):
    with Replay("qwen/serve-websocket", replace={"/workspace": tmp_path}) as agent:
        with pytest.raises(UnsupportedOptionError, match=r"Qwen Code would ignore mcp_servers="):
            Client(url=agent.url, mcp_servers={"calc": {"command": "calc"}}).connect()
        with Client(url=agent.url, cwd=tmp_path, permission_mode="auto_edit") as client:
            reply = client.chat("Write serve-websocket.txt")
        assert (reply, reply.usage) == ("Done.", Usage(200, 40, 60))
        assert chosen(agent) == ["proceed_once"]


@pytest.mark.parametrize(
    "option",
    [{"system_prompt": "Be brief."}, {"allowed_tools": ["read"]}, {"max_budget_usd": 1}],
    ids=lambda option: next(iter(option)),
)
def test_what_cannot_reach_a_running_agent_is_refused(option, tmp_path):
    with replay(tmp_path) as agent:
        with pytest.raises(UnsupportedOptionError, match=next(iter(option))):
            Client(url=agent.url, **option).connect()
        assert agent.params("session/new") == []
