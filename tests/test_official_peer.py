"""Against the official ACP package: its WebSocket server, and its schema."""

import socket
import threading

import acp
import pytest
import uvicorn
from acp import schema
from acp.http.asgi import create_asgi_app

from iflow_sync import Client
from iflow_sync.testing import Hang, Request, ToolCall

MODELS = {
    "initialize": schema.InitializeRequest,
    "authenticate": schema.AuthenticateRequest,
    "session/new": schema.NewSessionRequest,
    "session/load": schema.LoadSessionRequest,
    "session/fork": schema.ForkSessionRequest,
    "session/list": schema.ListSessionsRequest,
    "session/delete": schema.DeleteSessionRequest,
    "session/close": schema.CloseSessionRequest,
    "session/set_mode": schema.SetSessionModeRequest,
    "session/set_config_option": schema.SetSessionConfigOptionSelectRequest,
    "session/prompt": schema.PromptRequest,
    "session/cancel": schema.CancelNotification,
}


class Peer:
    def __init__(self, connection):
        self.connection = connection

    async def initialize(self, protocol_version, **params):
        return acp.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, **params):
        return acp.NewSessionResponse(session_id="official")

    async def prompt(self, session_id, prompt, **params):
        answer = await self.connection.request_permission(
            session_id=session_id,
            tool_call=schema.ToolCallUpdate(tool_call_id="c", title="Edit", kind="edit"),
            options=[
                schema.PermissionOption(option_id="yes", name="Yes", kind="allow_once"),
                schema.PermissionOption(option_id="no", name="No", kind="reject_once"),
            ],
        )
        said = schema.TextContentBlock(
            type="text", text=f"{prompt[0].text}: {answer.outcome.option_id}"
        )
        text = schema.AgentMessageChunk(session_update="agent_message_chunk", content=said)
        await self.connection.session_update(session_id=session_id, update=text)
        return acp.PromptResponse(stop_reason="end_turn")


@pytest.fixture
def peer_url():
    server = uvicorn.Server(uvicorn.Config(create_asgi_app(Peer), log_config=None, lifespan="off"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        yield f"ws://127.0.0.1:{listener.getsockname()[1]}/acp"
        server.should_exit = True
        thread.join()


def test_turns_with_the_official_server(peer_url):
    answers = iter([True, False])
    with Client(url=peer_url, on_permission_request=lambda request: next(answers)) as client:
        assert [client.chat("你好"), client.chat("Again")] == ["你好: yes", "Again: no"]


def test_all_that_we_send_fits_the_official_schema(stage, tmp_path):
    for name in ("a.txt", "a.png", "a.wav"):
        (tmp_path / name).write_text("x")
    opened = {
        "modes": {"currentModeId": "yolo", "availableModes": [{"id": "default"}]},
        "configOptions": [{"id": "model"}],
    }
    read = Request("fs/read_text_file", {"path": str(tmp_path / "a.txt")})
    faults = {"session/new": opened, "session/load": opened, "session/set_config_option": {}}
    stage.script([ToolCall("t", {}, ask=True), read, "Ok"], Hang(), results=faults)
    servers = {"a": {"command": "x", "env": {"A": "1"}}, "b": {"url": "http://127.0.0.1:1/mcp"}}
    with stage.client(
        mcp_servers=servers, auth_method_id="key", model="m", file_access=True
    ) as client:
        client.chat("Go", files=sorted(tmp_path.iterdir()))
        with client.fork() as twin:
            client.list_sessions()
        client.delete_session(twin.session_id)
        client.send("Hang")
    stage.agent.wait_for("session/cancel")
    frames = [
        frame for frame in stage.agent.received if not frame.get("method", "").startswith("_")
    ]
    responses = iter([schema.RequestPermissionResponse, schema.ReadTextFileResponse])
    for frame in frames:
        model = MODELS[frame["method"]] if "method" in frame else next(responses)
        body = frame.get("params", frame.get("result"))
        # The models forgive a bad field by dropping it, so the whole body must come back.
        assert (
            model.model_validate(body).model_dump(mode="json", by_alias=True, exclude_unset=True)
            == body
        )
    assert {frame.get("method") for frame in frames} == {*MODELS, None}
