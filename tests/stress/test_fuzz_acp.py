"""Real agents' frames, damaged, give messages, skips or typed errors, and spare the connection."""

import json
import random
from pathlib import Path

import pytest

from iflow_sync import AgentConnectionError, AgentTimeoutError, Client, IFlowError

from .mutation import ROUNDS, damaged, garbled, one_damaged, use
from .puppet import END, Puppet, chunk

NAMES = ["iflow-agent", "qwen-code", "gemini-cli", "codex-acp", "OpenCode", "unknown"]
NAMES += ["@agentclientprotocol/claude-agent-acp"]
FILES = sorted((Path(__file__).parents[1] / "agents" / "frames").glob("*/*.jsonl"))
ASKING = {"on_permission_request": lambda request: bool(repr(request)), "on_question": repr}


def recorded():
    """By method, each run of frames from a request to its response."""
    found = {}
    for path in FILES:
        request, frames = {}, []
        for line in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
            if not isinstance(frame := line["frame"], dict):
                continue
            if line["dir"] == "send":
                if "method" in frame and "id" in frame:
                    request, frames = frame, []
            elif "method" in frame:
                frames.append(frame)
            elif frame.pop("id") == request.get("id"):
                found.setdefault(request["method"], []).append([*frames, frame])
    return found


RECORDED = recorded()


def options(name, cwd):
    mode = "yolo" if name == "OpenCode" else None  # which cannot be made to ask once it runs
    return {"cwd": cwd, "idle_timeout": 20, "permission_mode": mode, **ASKING}


def addressed(frame, session_id):
    return {**frame, "params": {**frame.get("params", {}), "sessionId": session_id}}


@pytest.mark.parametrize("name", NAMES)
def test_a_damaged_turn_leaves_the_connection_whole(name, tmp_path):
    chance, frames = random.Random(name), []
    with Puppet(name) as agent:
        agent.answers["session/prompt"] = lambda _: frames
        for _ in range(10 * ROUNDS):
            with Client(url=agent.url, **options(name, tmp_path)) as client:
                for _ in range(30):
                    *body, ending = chance.choice(RECORDED["session/prompt"])
                    body = [addressed(frame, client.session_id) for frame in body]
                    if body and chance.random() < 0.8:
                        body = one_damaged(body, chance)
                        body.append(garbled(json.dumps(chance.choice(body)).encode(), chance))
                    else:
                        ending = damaged(ending, chance, keep=("result", "error"))
                    frames[:] = [*body, ending]
                    try:
                        use(client)
                    except IFlowError as error:
                        assert not isinstance(error, (AgentConnectionError, AgentTimeoutError))
                        assert "could not be handled" not in str(error)
                frames[:] = [chunk(client.session_id, "Still here"), END]
                assert client.chat("And now?") == "Still here"


CONFIG = {"id": "model", "category": "model", "options": [{"value": "m", "name": "M"}]}
MODES = {"currentModeId": "yolo", "availableModes": [{"id": "default"}, {"id": "yolo"}]}
CAN = {"loadSession": True, "mcpCapabilities": {"http": True}, "promptCapabilities": {}}
CAN["sessionCapabilities"] = {name: {} for name in ("list", "fork", "close", "delete")}


@pytest.mark.parametrize("name", NAMES)
def test_a_damaged_response_is_a_typed_error(name, tmp_path):
    chance, info = random.Random(name), {"name": name, "version": "99.0.0"}
    opened = {"sessionId": "s", "modes": MODES, "configOptions": [CONFIG]}
    results = {
        "initialize": {"protocolVersion": 1, "agentInfo": info, "agentCapabilities": CAN},
        "session/new": opened,
        "session/load": opened,
        "session/fork": {"sessionId": "copy"},
        "session/list": {"sessions": [{"sessionId": "s", "title": "T", "cwd": "/"}]},
        "session/prompt": {"stopReason": "end_turn", "usage": {"inputTokens": 1}},
    }
    with Puppet() as agent:
        for _ in range(40 * ROUNDS):
            frames = {method: {"result": result} for method, result in results.items()}
            method = chance.choice(list(frames))
            frames[method] = damaged(frames[method], chance, keep=["result"])
            agent.answers = {m: lambda _, frame=frame: [frame] for m, frame in frames.items()}
            client = Client(url=agent.url, **options(name, tmp_path))
            for action in (use, Client.list_sessions, _choose_a_model, _fork_and_use):
                try:
                    action(client)
                except IFlowError as error:
                    assert "could not be handled" not in str(error)
            client.close()


def _choose_a_model(client):
    client.set_model("m")


def _fork_and_use(client):
    with client.fork() as copy:
        use(copy)
