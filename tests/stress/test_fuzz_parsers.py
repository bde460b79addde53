"""Damaged input to the parsers that need no connection, and to the server of Python tools."""

import json
import random

import pytest
import requests
from websocket import ABNF

from iflow_sync import Client, IFlowError, ProtocolError
from iflow_sync._agents.completions import Reading, failure
from iflow_sync._schemas.json_in_text import candidates
from iflow_sync._transports.framing import Frames, Lines
from iflow_sync._transports.sse import Parser
from iflow_sync.testing import ScriptedAgent, ToolCall

from .mutation import ROUNDS, damaged, garbled, one_damaged, pieces

PARTS = [(1, 1, b"{}"), (0, 1, b"a" * 200), (1, 9, b"ping"), (1, 0, b"b"), (1, 2, b"c" * 130)]
WEBSOCKET = b"".join(ABNF(fin, 0, 0, 0, opcode, 0, body).format() for fin, opcode, body in PARTS)
SSE = b'\xef\xbb\xbfevent: a\ndata: {"x": 1}\n\n: hi\r\n\r\nevent: a\ndata: 1\ndata:2\n\n' * 3


@pytest.mark.parametrize(
    ("make", "sample"),
    [
        (lambda: Frames(300, lambda *_: None), WEBSOCKET),
        (lambda: Lines(40), SSE),
        (lambda: Parser(1000), SSE),
    ],
    ids=["frames", "lines", "sse"],
)
def test_damaged_bytes_have_one_outcome_however_they_are_split(make, sample):
    def outcome(parts):
        parser, messages = make(), []
        try:
            for part in parts:
                messages.extend(parser.feed(part))
        except ProtocolError:
            messages.append("refused")
        return messages

    chance = random.Random(0)
    for _ in range(3000 * ROUNDS):
        data = garbled(sample, chance)
        assert outcome(pieces(data, chance)) == outcome([data]), data


CALL = {"index": 0, "id": "c", "function": {"name": "f", "arguments": '{"a": 1}'}}
COUNTS = {"prompt_tokens": 3, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 1}}
COMPLETION = [
    {"choices": [{"delta": {"content": "A", "tool_calls": [CALL]}}]},
    {"choices": [{"delta": {}, "finish_reason": "length"}], "usage": COUNTS},
    {"error": {"message": "No", "code": 429, "status": "429"}},
]


def test_the_relay_reads_damaged_completions():
    chance = random.Random(0)
    for _ in range(1500 * ROUNDS):
        bodies = [json.dumps(event).encode() for event in one_damaged(COMPLETION, chance)]
        events = b"".join(b"data: %b\n\n" % body for body in bodies)
        reading = Reading()
        for piece in pieces(chance.choice([events, garbled(events, chance), *bodies]), chance):
            reading.feed(piece)
        reading.end()
        assert isinstance(reading.outcome, (IFlowError, str, type(None)))
        assert all(isinstance(given, dict) for given in reading.arguments().values())
        assert isinstance(failure(chance.choice((200, 401, 500)), bodies[-1]), IFlowError)


ANSWER = """For example {"a": [1]} or `[x]`. <think>{</think>
```python
x = {"b": 2}
```
The answer is:
```json
{"c": ["]", {"d": "\\""}], "e": -1.5e3}
```
true"""


def test_json_is_sought_in_damaged_text():
    chance = random.Random(0)
    for _ in range(2000 * ROUNDS):
        text = garbled(ANSWER.encode(), chance).decode(errors="replace")
        for candidate in candidates(text):
            assert candidate.problem is None or candidate.value is None, text


def add(a: int, b: list[int]) -> int:
    """Add."""
    return a + sum(b)


MCP = [
    ("initialize", {"protocolVersion": "2025-06-18", "clientInfo": {"name": "x"}}),
    ("tools/list", {}),
    ("notifications/cancelled", {"requestId": 1}),
    ("tools/call", {"name": "add", "arguments": {"a": 1, "b": [2]}, "_meta": {"progressToken": 1}}),
]


def test_damaged_mcp_requests_are_answered(monkeypatch):
    def post(body):
        return session.post(server["url"], body, headers=headers, timeout=20)

    def play():
        try:
            for _ in range(300 * ROUNDS):
                method, params = chance.choice(MCP + MCP[-1:] * 3)
                frame = damaged({"id": 1, "method": method, "params": params}, chance)
                body = json.dumps(frame).encode()
                body = garbled(body, chance) if chance.random() < 0.2 else body
                statuses[body] = None
                statuses[body] = post(body).status_code
            sound = {"id": 1, "method": "tools/call", "params": MCP[-1][1]}
            return post(json.dumps(sound)).json()["result"]["content"][0]["text"]
        finally:
            session.close()

    # No call is reported over ACP here, and each would wait for its report.
    monkeypatch.setattr("iflow_sync._backends.acp.updates._REPORT_PATIENCE", 0)
    chance, statuses, session = random.Random(0), {}, requests.Session()
    session.trust_env = False
    with (
        ScriptedAgent(ToolCall("fuzz", output=play)) as agent,
        Client(url=agent.url, tools=[add]) as client,
    ):
        (server,) = agent.wait_for("session/new")["params"]["mcpServers"]
        headers = {header["name"]: header["value"] for header in server["headers"]}
        try:
            reply = client.chat("Go")
        finally:
            assert {b: s for b, s in statuses.items() if s not in (200, 202, 400)} == {}
    assert "3" in [call.text for call in reply.tool_calls]
