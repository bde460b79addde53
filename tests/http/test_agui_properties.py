"""What holds for any split of the bytes, any order of events and any patch."""

import copy
import itertools
import json

import jsonpatch
import jsonpointer
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from iflow_sync import IFlowError, StateMessage, ToolCallMessage, ToolResultMessage

from .agui_server import call, event, finished, interrupted, result, run, serving, started, text


@pytest.fixture(scope="module")
def server():
    with serving() as server:
        yield server


def echo(x: int = 0) -> int:
    """Echo."""
    return x


RICH = [
    started("r"),
    event("REASONING_MESSAGE_CHUNK", messageId="t", delta="想"),
    *text("m", "é\u2028", "😀"),
    *call("c", "f", '{"k": "値"}'),
    result("c", "ok"),
    event("STATE_SNAPSHOT", snapshot={"a": "ü"}),
    finished(),
]
BYTES = "".join(f"data: {json.dumps(e, ensure_ascii=False)}\r\n\r\n" for e in RICH).encode()


@settings(deadline=None, max_examples=50)
@given(cuts=st.sets(st.integers(1, len(BYTES) - 1)))
def test_any_split_of_the_bytes_gives_the_same_messages(server, cuts):
    pieces = [BYTES[a:b] for a, b in itertools.pairwise([0, *sorted(cuts), len(BYTES)])]
    with server.client([BYTES]) as client:
        whole = list(client.send("Go"))
    with server.client(pieces) as client:
        assert list(client.send("Go")) == whole
    assert len(whole) == 7


CALL = {"id": "c", "type": "function", "function": {"name": "echo", "arguments": "{}"}}
SNAPSHOTS = [
    [],
    [{"id": "m", "role": "assistant", "content": "S", "toolCalls": [CALL]}],
    [{"id": "of-c", "role": "tool", "toolCallId": "c", "content": "S"}],
    [{"id": "m", "role": "user", "content": "Go"}, {"id": "c", "role": "reasoning"}],
]
GROUPS = [
    text("m", "A", "B"),
    text("c", "C", subagentRunId="s"),
    call("c", "echo", parentMessageId="m"),
    call("c", "other"),
    call("d", "echo", '{"x": 1}'),
    [result("c", "R")],
    [event("TEXT_MESSAGE_CHUNK", messageId="n", delta="D")],
    [event("TOOL_CALL_CHUNK", toolCallId="e", toolCallName="echo", delta="{")],
    [event("STATE_DELTA", delta=[{"op": "remove", "path": "/a"}])],
    [
        event(kind, subagentRunId="s", name="n")
        for kind in ("SUBAGENT_STARTED", "SUBAGENT_FINISHED")
    ],
    [finished(), started("other")],
    [event("RUN_ERROR", message="No"), started()],
    *([event("MESSAGES_SNAPSHOT", messages=messages)] for messages in SNAPSHOTS),
]
OUTCOMES = [
    None,
    {"type": "success", "pendingToolCallIds": ["c", "z"]},
    interrupted({"id": "i", "toolCallId": "c"}, {"id": "j", "reason": "input"}),
]


@st.composite
def runs(draw):
    groups = [list(group) for group in draw(st.lists(st.sampled_from(GROUPS), max_size=6))]
    events = []
    while groups := [group for group in groups if group]:
        events.append(groups[draw(st.integers(0, len(groups) - 1))].pop(0))
    script = run(*events, outcome=draw(st.sampled_from(OUTCOMES)))
    return draw(st.just(script) | st.just(script) | st.permutations(script))


@settings(deadline=None, max_examples=200)
@given(scripts=st.lists(runs(), min_size=1, max_size=2))
def test_any_order_ends_well_and_leaves_a_history_that_a_server_accepts(server, scripts):
    seen = []
    with server.client(*scripts, tools=[echo], on_message=seen.append) as client:
        try:
            client.send("Go").wait()
        except IFlowError as error:
            assert "does not fit protocol" not in str(error)  # the wording of an unforeseen fault
        calls, results = (
            sorted(m.id for m in seen if isinstance(m, kind))
            for kind in (ToolCallMessage, ToolResultMessage)
        )
        assert calls == results == sorted(set(calls))
        server.runs.clear()
        # The first cancels any open interrupt, whose call is the server's to answer.
        assert client.chat("Next") == client.chat("Last") == "More."
    messages, waiting = server.requests[-1]["messages"], []
    for message in messages:
        if message["role"] == "tool":
            waiting.remove(message["toolCallId"])
        else:
            assert not waiting
            waiting = [call["id"] for call in message.get("toolCalls", [])]
    assert len({message["id"] for message in messages}) == len(messages)


PATHS = st.sampled_from(
    ["/a", "/a/0", "/a/1", "/a/-", "/a/1/x", "/b", "/b/x", "/b/y", "/c", "/c/0"]
)
OPERATIONS = st.fixed_dictionaries(
    {
        "op": st.sampled_from(["add", "remove", "replace", "move", "copy", "test"]),
        "path": PATHS,
        "from": PATHS,
        "value": st.sampled_from([2, [3], {"x": 4}]),
    }
).filter(lambda operation: not operation["path"].startswith(operation["from"] + "/"))


@settings(deadline=None, max_examples=100)
@given(patches=st.lists(st.lists(OPERATIONS, min_size=1, max_size=3), max_size=20))
def test_deltas_are_all_or_nothing(server, patches):
    states = [{"a": [2, {"x": 2}], "b": {"x": [2]}}]
    for patch in copy.deepcopy(patches):
        try:
            states.append(jsonpatch.apply_patch(states[-1], copy.deepcopy(patch)))
        except (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, TypeError):
            continue
    script = run(*(event("STATE_DELTA", delta=patch) for patch in patches))
    with server.client(script, state=states[0]) as client:
        reported = [m.state for m in client.send("Go") if isinstance(m, StateMessage)]
        assert (reported, client.state) == (states[1:], states[-1])
