"""Against Pydantic AI's server, whose model is scripted by the words of each prompt."""

import asyncio
import json
import os
import socket
import sys
import threading

import pytest

from iflow_sync import (
    AgentError,
    AssistantMessage,
    Client,
    PermissionRequest,
    StateMessage,
    ToolCallMessage,
    ToolResultMessage,
)

if sys.version_info < (3, 11):
    pytest.skip("pydantic-ai needs Python 3.11", allow_module_level=True)
if os.environ.get("CI") != "true":
    pytest.importorskip("pydantic_ai")

import uvicorn
from ag_ui.core import StateDeltaEvent, StateSnapshotEvent
from pydantic_ai import Agent, DeferredToolRequests, ToolReturn
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel
from pydantic_ai.ui.ag_ui import AGUIAdapter
from starlette.applications import Starlette
from starlette.routing import Route

pytestmark = pytest.mark.filterwarnings("ignore:State was provided")
deleted = []


async def model(messages, info):
    parts = [part for message in messages for part in message.parts]
    prompts = [part.content for part in parts if part.part_kind == "user-prompt"]
    if parts[-1].part_kind != "user-prompt":
        yield "Got " + ", ".join(str(part.content) for part in messages[-1].parts)
        return
    if not isinstance(prompts[-1], str):
        yield " ".join(getattr(part, "media_type", "text") for part in prompts[-1])
        return
    verb, *names = prompts[-1].split()
    if verb == "call":
        for at, name in enumerate(names):
            yield {at: DeltaToolCall(name, '{"what"', tool_call_id=f"c{len(parts)}-{at}")}
            yield {at: DeltaToolCall(json_args=f': "{name}{at}"}}')}
    elif verb == "think":
        yield {0: DeltaThinkingPart(content="Hmm")}
        yield "Yes\u2028😀"
    elif verb == "fail":
        raise RuntimeError("the model fell over")
    elif verb == "stall":
        yield "Partly"
        await asyncio.sleep(60)
    else:
        yield json.dumps(prompts)


agent = Agent(FunctionModel(stream_function=model), output_type=[str, DeferredToolRequests])


@agent.tool_plain
def note(what: str):
    delta = [{"op": "add", "path": "/notes/-", "value": what}]
    changes = [StateSnapshotEvent(snapshot={"notes": []}), StateDeltaEvent(delta=delta)]
    return ToolReturn("noted", metadata=changes)


@agent.tool_plain(requires_approval=True)
def delete(what: str):
    deleted.append(what)
    return "deleted"


def colour(what: str) -> str:
    """Look a colour up."""
    return f"blue {what}"


@pytest.fixture(scope="module")
def url():
    async def endpoint(request):
        return await AGUIAdapter.dispatch_request(request, agent=agent, include_usage=True)

    app = Starlette(routes=[Route("/", endpoint, methods=["POST"])])
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, lifespan="off", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield address
        server.should_exit = True
        thread.join()


@pytest.fixture
def connect(url):
    deleted.clear()
    return lambda **options: Client(url=url, protocol="agui", idle_timeout=30, **options)


def test_turns_share_a_history_and_report_usage(connect):
    with connect() as client:
        assert client.chat("one") == '["one"]'
        reply = client.chat("two")
        assert reply == '["one", "two"]'
        assert reply.usage.output_tokens > 0
        with client.fork() as twin:
            assert twin.chat("three") == '["one", "two", "three"]'
        assert client.chat("four") == '["one", "two", "four"]'


def test_reasoning_stays_out_of_the_reply(connect):
    with connect() as client:
        run = client.send("think")
        assert [m.thought for m in run if isinstance(m, AssistantMessage) and m.thought] == ["Hmm"]
        assert run.wait() == "Yes\u2028😀"
        assert client.chat("next") == '["think", "next"]'


def test_a_server_tool_changes_the_state(connect):
    with connect() as client:
        messages = list(client.send("call note"))
        assert client.state == {"notes": ["note0"]}
    assert [m.input for m in messages if isinstance(m, ToolCallMessage)] == [{"what": "note0"}]
    assert [m.text for m in messages if isinstance(m, ToolResultMessage)] == ["noted"]
    states = [m.state for m in messages if isinstance(m, StateMessage)]
    assert states == [{"notes": []}, {"notes": ["note0"]}]


def test_frontend_tools_are_part_of_the_turn(connect):
    with connect(tools=[colour]) as client:
        reply = client.chat("call colour colour")
    assert reply == "Got blue colour0, blue colour1"
    assert [call.status for call in reply.tool_calls] == ["completed"] * 2
    assert reply.num_turns == 2


@pytest.mark.parametrize(
    "options",
    [
        {"on_permission_request": lambda request: request.input == {"what": "delete0"}},
        {"auto_approve": ["delete"]},
        {"permission_mode": "yolo"},
    ],
)
def test_an_approved_call_runs_once(connect, options):
    uses = []
    with connect(on_tool_use=uses.append, **options) as client:
        reply = client.chat("call delete")
        assert client.chat("next") == '["call delete", "next"]'
    assert (reply, deleted, len(uses)) == ("Got deleted", ["delete0"], 1)
    assert [call.status for call in reply.tool_calls] == ["completed"]


def test_with_nobody_to_ask_a_call_is_denied(connect):
    with connect() as client:
        reply = client.chat("call delete")
    assert "denied" in reply
    assert [request.tool_name for request in reply.denied] == ["delete"]
    assert ([call.status for call in reply.tool_calls], deleted) == (["failed"], [])


def test_all_three_kinds_of_tool_in_one_run(connect):
    with connect(tools=[colour], auto_approve=["delete"]) as client:
        reply = client.chat("call note delete colour")
    results = {call.tool_name: call.text for call in reply.tool_calls}
    assert results == {"note": "noted", "delete": "deleted", "colour": "blue colour2"}


def test_an_abort_at_an_interrupt_leaves_the_conversation_usable(connect):
    with connect(permission_mode="manual") as client:
        run = client.send("call delete delete")
        requests = (message for message in run if isinstance(message, PermissionRequest))
        next(requests).allow()
        next(requests)
        client.abort()
        assert run.wait().status == "cancelled"
        assert client.send("next").wait() == '["call delete delete", "next"]'
        assert client.send("last").wait() == '["call delete delete", "next", "last"]'
    assert deleted == []


def test_an_abort_in_a_frontend_tool_leaves_the_conversation_usable(connect):
    def stop(what: str):
        """Stop."""
        client.abort()

    with connect(tools=[stop, colour]) as client:
        assert client.chat("call stop colour").status == "cancelled"
        assert client.chat("next") == '["call stop colour", "next"]'


def test_an_abort_in_the_text_keeps_what_came(connect):
    with connect() as client:
        run = client.send("stall")
        next(iter(run))
        client.abort()
        assert run.wait() == "Partly"
        assert client.chat("next") == '["stall", "next"]'


def test_a_failed_prompt_is_not_sent_again(connect):
    with connect() as client:
        with pytest.raises(AgentError, match="the model fell over"):
            client.chat("fail")
        assert client.chat("next") == '["next"]'


def test_an_image_is_attached(connect, tmp_path):
    (image := tmp_path / "a.png").write_bytes(b"\x89PNG\r\n")
    with connect() as client:
        assert client.chat("look", files=image) == "text image/png"
