"""`to_dict`, and its inverse for replies."""

import dataclasses
import datetime
import decimal
import enum
import json
import uuid

import attrs
import pydantic
import pytest

import iflow_sync
from iflow_sync import (
    AgentInfo,
    AssistantMessage,
    Client,
    Diff,
    ErrorMessage,
    IFlowError,
    IncompleteReplyError,
    MessageType,
    PermissionRequest,
    PlanEntry,
    PlanMessage,
    Reply,
    StateMessage,
    TaskFinishMessage,
    ToolCallMessage,
    ToolResultMessage,
    UnknownMessage,
    Usage,
    UsageMessage,
    UserMessage,
    to_dict,
)
from iflow_sync._data.serialise import reply_from_dict
from iflow_sync.testing import Plan, ScriptedAgent, Stop, Tokens, ToolCall

HELPER = AgentInfo("a-1", 0, "task", 5, "explorer")
DIFF = Diff("a.txt", None, "new\n")
LOOKALIKE = {"type": "text", "text": "a block, not a string"}
RESULT = ToolResultMessage(
    "1", "write", "Write", "new-kind", "failed", {"a": [1]}, ("text", DIFF, LOOKALIKE)
)
REQUEST = PermissionRequest("1", "write", "edit", "Write", {}, ("a",), (DIFF,), agent_info=HELPER)
MESSAGES = [
    AssistantMessage("text"),
    ToolCallMessage("1", "read"),
    RESULT,
    attrs.evolve(REQUEST, decide=bool),
    PlanMessage((PlanEntry("step"),)),
    UsageMessage(Usage(1, 2)),
    UserMessage("hello"),
    StateMessage({"a": (1, 2)}),
    ErrorMessage(IFlowError("bad")),
    TaskFinishMessage(iflow_sync.StopReason.END_TURN),
    UnknownMessage({"new": True}),
]
ERRORS = [getattr(iflow_sync, name) for name in iflow_sync.__all__ if name.endswith("Error")]


def stored(value):
    data = to_dict(value)
    copy = json.loads(json.dumps(data))
    assert repr(copy) == repr(data)
    return copy


def test_every_kind_of_message_has_its_type():
    assert [stored(message)["type"] for message in MESSAGES] == list(MessageType)


def test_a_sub_agents_text_has_the_same_keys():
    plain = stored(AssistantMessage("a"))
    assert plain == {"type": "assistant", "agent_info": None, "text": "a", "thought": ""}
    assert stored(AssistantMessage("a", agent_info=HELPER)) == {
        **plain,
        "agent_info": attrs.asdict(HELPER),
    }


def test_a_real_reply_and_its_history():
    write = ToolCall("write", {"path": "a"}, kind="edit", diff=("a", "1", "2"), ask=True)
    turn = [Plan(["step"]), "Before", write, "After", Tokens(5, 2), Stop("max_tokens")]
    with ScriptedAgent(turn) as agent, Client(url=agent.url) as client:
        with pytest.raises(IncompleteReplyError) as caught:
            client.chat("Go")
        assert [stored(entry)["role"] for entry in client.history()] == ["user", "assistant"]
    reply = caught.value.reply
    data = stored(reply)
    assert (data["text"], data["final"], data["ok"]) == ("Before\n\nAfter", "After", False)
    assert data["denied"][0]["diff"].endswith("-1\n+2")
    assert stored(caught.value)["reply"] == data
    copy = reply_from_dict(data)
    assert copy == reply
    assert {**vars(copy), "error": None} == {**vars(reply), "error": None}


def test_calls_and_requests_come_back_equal():
    copy = reply_from_dict(stored(Reply("", tool_calls=(RESULT,), denied=(REQUEST,))))
    assert (copy.tool_calls, copy.denied, copy.ok) == ((RESULT,), (REQUEST,), True)


@pytest.mark.parametrize("kind", ERRORS)
def test_errors_come_back_with_their_details(kind):
    details = {"partial": "so", "code": 7, "data": {"a": [1]}, "exit_status": 2, "stderr": "oh"}
    error = kind("It failed.", **details, phase="turn", retry_after=1.5, reply=Reply(""))
    copy = reply_from_dict(stored(Reply("so", error=error))).error
    assert (type(copy), str(copy), vars(copy)) == (kind, "It failed.", vars(error))


def test_an_error_may_point_back_at_its_reply():
    reply = Reply("text", error=IFlowError("bad"))
    reply.error.reply = reply
    copy = reply_from_dict(stored(reply))
    assert copy.error.reply is copy
    assert stored(reply.error)["reply"]["text"] == "text"


def test_another_exception_has_the_same_keys_and_no_secret(monkeypatch):
    monkeypatch.setenv("SOME_KEY", "sk-0123456789")
    data = stored(ValueError("bad sk-0123456789"))
    assert (data["name"], data["message"]) == ("ValueError", "bad ***")
    assert data.keys() == stored(IFlowError()).keys()


class Level(enum.Enum):
    HIGH = "high"


class Model(pydantic.BaseModel):
    day: datetime.date


@dataclasses.dataclass
class Finding:
    level: Level
    tags: set[str]
    day: datetime.date
    price: decimal.Decimal
    model: Model


DAY = datetime.date(2024, 2, 29)


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        ([Model(day=DAY)], [{"day": "2024-02-29"}]),
        ({1: uuid.UUID(int=0)}, {"1": "00000000-0000-0000-0000-000000000000"}),
        (attrs.make_class("Point", ["x"])(2**70), {"x": 2**70}),
        (
            Finding(Level.HIGH, {"a"}, DAY, decimal.Decimal("1.10"), Model(day=DAY)),
            {
                "level": "high",
                "tags": ["a"],
                "day": "2024-02-29",
                "price": "1.10",
                "model": {"day": "2024-02-29"},
            },
        ),
    ],
)
def test_a_value_becomes_plain_data(value, plain):
    assert reply_from_dict(stored(Reply("", value=value))).value == plain


def test_other_input_is_refused():
    with pytest.raises(TypeError, match="not str"):
        to_dict("text")
    with pytest.raises(ValueError, match="not what to_dict"):
        reply_from_dict({"text": "a"})
