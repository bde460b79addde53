"""Damaged events and bodies from HTTP servers give messages, skips or typed errors."""

import json
import random
import re
from collections import Counter
from contextlib import closing, contextmanager

from iflow_sync import AgentTimeoutError, Client, IFlowError
from iflow_sync.testing import ToolCall

from ..http import agui_server as agui
from ..http.recursive_server import RecursiveServer
from ..http.servers import Request, Server
from .mutation import ROUNDS, damaged, garbled, one_damaged, use

ASKING = {"on_permission_request": lambda request: bool(repr(request)), "on_question": repr}
CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
INTERRUPT = {"id": "i", "toolCallId": "d", "reason": "input", "responseSchema": {"type": "object"}}
AGUI = [
    agui.started("r"),
    agui.event("REASONING_MESSAGE_CHUNK", messageId="t", delta="想"),
    *agui.text("m", "A", "B"),
    *agui.call("c", "f", '{"k": 1}', parentMessageId="m"),
    agui.result("c", "ok"),
    agui.event("TOOL_CALL_CHUNK", toolCallId="d", toolCallName="g", delta="{}"),
    agui.event("SUBAGENT_STARTED", subagentRunId="s", name="n"),
    agui.event("SUBAGENT_FINISHED", subagentRunId="s"),
    agui.event("STATE_SNAPSHOT", snapshot={"a": [1]}),
    agui.event("STATE_DELTA", delta=[{"op": "move", "from": "/a/0", "path": "/b"}]),
    agui.event("ACTIVITY_SNAPSHOT", messageId="a", activityType="PLAN", content={"a": 1}),
    agui.event(
        "MESSAGES_SNAPSHOT",
        messages=[
            {"id": "m", "role": "assistant", "content": "AB", "toolCalls": [CALL]},
            {"id": "of-c", "role": "tool", "toolCallId": "c", "content": "ok"},
        ],
    ),
]
AGUI_ENDINGS = [
    agui.finished(usage=[{"inputTokens": 1, "outputTokens": 2}]),
    agui.finished(outcome=agui.interrupted(INTERRUPT)),
    agui.event("RUN_ERROR", message="No", code="429"),
]
DIFF = {"type": "diff", "path": "a", "old_text": "b", "new_text": "c"}
CHAT = [
    ["thinking", {"content": "hm", "agent": {"id": "a", "name": "n"}}],
    ["text", {"content": "A"}],
    ["tool_use", {"id": "c", "name": "f", "kind": "edit", "status": "pending", "input": {"a": 1}}],
    ["permission_request", {"id": "c", "name": "f", "paths": ["a"], "diffs": [DIFF]}],
    ["tool_result", {"id": "c", "status": "completed", "blocks": [DIFF, {"type": "text"} | DIFF]}],
    ["plan", {"entries": [{"content": "x", "status": "pending"}]}],
    ["state", {"state": {}}],
    ["text", {"content": "B"}],
]
USAGE = {"input_tokens": 1, "output_tokens": 2, "estimated_cost": 0.1}
CHAT_ENDINGS = [
    ["done", {"usage": USAGE, "stop_reason": "end_turn", "num_turns": 1, "denied": [CHAT[3][1]]}],
    ["error", {"message": "No", "error": "RateLimitError", "code": 429, "usage": USAGE}],
]
HISTORY = {"messages": [{"role": "user", "content": [{"type": "text", "text": "Go"}]}]}


@contextmanager
def typed_errors_only(case):
    try:
        yield
    except IFlowError as error:
        assert not isinstance(error, AgentTimeoutError), case


def stream(events, encode, chance):
    if chance.random() < 0.15:
        return garbled(b"".join(map(encode, events)), chance)
    return b"".join(map(encode, one_damaged(events, chance)))


def test_agui_events():
    chance = random.Random(0)
    with agui.serving() as server:
        for _ in range(100 * ROUNDS):
            data = stream([*AGUI, chance.choice(AGUI_ENDINGS)], agui.frame, chance)
            with server.client([data], **ASKING) as client:
                with typed_errors_only(data):
                    use(client)
                server.runs.clear()
                assert client.chat("And now?") == "More."


def test_chat_events():
    def encode(event):
        name, data = event if isinstance(event, list) and len(event) == 2 else ("text", event)
        return f"event: {name!a}\ndata: {json.dumps(data)}\n\n".replace("'", "", 2).encode()

    def handle(request):
        if request.route == "POST /chat":
            request.begin_stream()
            request.chunk(data)
            request.chunk(b"")
        else:
            request.answer(damaged(HISTORY, chance) if "history" in request.route else {})

    chance = random.Random(0)
    with closing(Server(handle)) as server:
        for _ in range(100 * ROUNDS):
            data = stream([*CHAT, *[chance.choice(CHAT_ENDINGS)] * 2], encode, chance)
            client = Client(url=server.url, protocol="chat", idle_timeout=20, **ASKING)
            with typed_errors_only(data), client:
                use(client)


def test_recursive_events_and_bodies(monkeypatch):
    def sometimes(value, place):
        # Several threads write, so one generator for all would make each run different.
        counts[place] += 1
        chance = random.Random(f"{case} {place} {counts[place]}")
        is_hit = chance.random() < 0.15 and isinstance(value, dict)
        return damaged(value, chance, keep=["type"]) if is_hit else value

    def damaged_answer(request, body, *more):
        answer(request, sometimes(body, re.sub(r"\d", "", request.route)), *more)

    counts, answer, event = Counter(), Request.answer, Request.event
    monkeypatch.setattr(Request, "answer", damaged_answer)
    monkeypatch.setattr(Request, "event", lambda r, n, data: event(r, n, sometimes(data, n)))
    monkeypatch.setattr("iflow_sync._backends.recursive.exchange._DONE_GRACE", 0.1)
    with closing(RecursiveServer(["A", ToolCall("f", {"a": 1}, output="ok"), "B"])) as server:
        for case in range(30 * ROUNDS):
            counts.clear()
            with typed_errors_only(case), Client(**server.options, idle_timeout=20) as client:
                use(client)
                client.list_sessions()
                use(client)
