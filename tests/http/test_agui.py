"""What the client makes of scripted runs, and what it sends back."""

import pickle
import tracemalloc

import pytest

from iflow_sync import (
    AgentConnectionError,
    AgentError,
    AssistantMessage,
    IncompleteReplyError,
    ProtocolError,
    RateLimitError,
    StateMessage,
    ToolCallMessage,
    ToolResultMessage,
    UnknownMessage,
    UnsupportedOptionError,
    Usage,
)

from .agui_server import (
    HOLD,
    call,
    event,
    finished,
    interrupted,
    result,
    run,
    serving,
    started,
    text,
)


@pytest.fixture
def server():
    with serving() as server:
        yield server


def of(kind, messages):
    return [message for message in messages if isinstance(message, kind)]


def delta(*operations):
    return event("STATE_DELTA", delta=list(operations))


def double(n: int) -> int:
    """Double a number."""
    return n * 2


def test_the_request_has_the_options(server):
    options = {"session_id": "T", "state": {"a": 1}, "api_key": "key-123456789", "tools": [double]}
    with server.client(system_prompt="Be", append_system_prompt="brief", **options) as client:
        client.chat("One")
        client.chat("Two")
    first, second = server.requests
    assert (second["threadId"], second["state"]) == ("T", {"a": 1})
    assert first["runId"] != second["runId"]
    assert second["tools"][0]["parameters"]["required"] == ["n"]
    assert server.headers["Authorization"] == "Bearer key-123456789"
    said = [("user", "One"), ("assistant", "More."), ("user", "Two")]
    assert server.sent() == [("system", "Be\n\nbrief"), *said]


@pytest.mark.parametrize(
    "options",
    [
        {"model": "m"},
        {"allowed_tools": ["a"]},
        {"disallowed_tools": ["a"]},
        {"max_tokens": 5},
        {"permission_mode": "plan"},
    ],
)
def test_an_option_that_cannot_work_is_refused(server, options):
    with pytest.raises(UnsupportedOptionError, match=next(iter(options))):
        server.client(**options)


def test_a_state_that_is_not_json_is_refused(server):
    with pytest.raises(TypeError, match="state="):
        server.client(state={"a": object()})


def test_messages_are_paragraphs_and_a_split_character_is_mended(server):
    script = run(*text("a", "x\ud83d", "\ude00y", "", "z"), *text("b", "Next"))
    with server.client(script) as client:
        assert "".join(client.stream("Go")) == "x😀yz\n\nNext"
        client.chat("More")
    assert server.sent()[1:3] == [("assistant", "x😀yz"), ("assistant", "Next")]


def test_a_message_id_that_is_used_again_does_not_change_an_earlier_answer(server):
    with server.client(*[[started("r"), *text("m", word), finished()] for word in "AB"]) as client:
        assert [client.chat(prompt) for prompt in "123"] == ["A", "B", "More."]
    assert [content for _, content in server.sent()] == list("1A2B3")
    assert len({message["id"] for message in server.requests[-1]["messages"]}) == 5


def test_interleaved_calls_are_reported_whole_and_their_results_follow_them(server):
    a, b = call("a", "f", '{"x":', parentMessageId="m"), call("b", "g", "{}", parentMessageId="m")
    rest = event("TOOL_CALL_ARGS", toolCallId="a", delta="1}")
    script = run(a[0], b[0], a[1], b[1], rest, b[2], a[2], *text("n", "Hi"), result("a", "A"))
    with server.client(script) as client:
        messages = list(client.send("Go"))
        assert len(server.requests) == 1
        client.chat("Next")
    assert [(m.id, m.input) for m in of(ToolCallMessage, messages)] == [("b", {}), ("a", {"x": 1})]
    statuses = [(m.id, m.status) for m in of(ToolResultMessage, messages)]
    assert statuses == [("a", "completed"), ("b", "cancelled")]
    roles = ["user", "assistant", "tool", "tool", "assistant", "user"]
    assert [role for role, _ in server.sent()] == roles


def test_a_sub_agent_is_named_and_stays_out_of_the_reply(server):
    owner = {"subagentRunId": "s"}
    script = run(
        event("SUBAGENT_STARTED", name="helper", parentToolCallId="c", **owner),
        event("TEXT_MESSAGE_CHUNK", messageId="m", delta="Mi"),
        event("TEXT_MESSAGE_CHUNK", messageId="n", delta="Theirs", **owner),
        event("TEXT_MESSAGE_CHUNK", delta="ne"),
        *call("d", "f", **owner),
        event("SUBAGENT_FINISHED", **owner),
    )
    with server.client(script) as client:
        turn = client.send("Go")
        theirs = [message for message in turn if message.agent_id == "s"]
        assert turn.wait() == "Mine"
    assert [m.text for m in of(AssistantMessage, theirs)] == ["Theirs"]
    assert len(of(ToolCallMessage, theirs)) == 1
    assert {(m.agent_info.name, m.agent_info.task_id) for m in theirs} == {("helper", "c")}


def test_older_servers_forms(server):
    binary = {"type": "binary", "mimeType": "image/png", "data": "AA=="}
    script = run(
        event("THINKING_START", title="Plan"),
        event("THINKING_TEXT_MESSAGE_START"),
        *[event("THINKING_TEXT_MESSAGE_CONTENT", delta="Hm")] * 2,
        event("THINKING_TEXT_MESSAGE_END"),
        event("THINKING_END"),
        *call("c", "f", parentMessageId=None, rawEvent=None),
        result("c", [binary]),
        outcome=None,
        result=None,
    )
    with server.client(script) as client:
        messages = list(client.send("Go"))
    assert [m.thought for m in of(AssistantMessage, messages)] == ["Hm", "Hm"]
    source = {"type": "data", "value": "AA==", "mimeType": "image/png"}
    assert of(ToolResultMessage, messages)[0].content == ({"type": "image", "source": source},)


def test_encrypted_values_go_back_unchanged(server):
    secrets = [
        event("REASONING_ENCRYPTED_VALUE", subtype=subtype, entityId=entity, encryptedValue=entity)
        for subtype, entity in [("message", "r"), ("tool-call", "c"), ("message", "of-c")]
    ]
    thought = event("REASONING_MESSAGE_CHUNK", messageId="r", delta="Hm")
    with server.client(run(thought, *call("c", "f"), result("c", "ok"), *secrets)) as client:
        client.chat("Go")
        client.chat("Next")
    _, reasoning, asked, answered, _ = server.requests[-1]["messages"]
    holders = [reasoning, asked["toolCalls"][0], answered]
    assert [holder["encryptedValue"] for holder in holders] == ["r", "c", "of-c"]


def test_usage_is_summed_and_the_rest_is_unknown(server):
    usage = [{"inputTokens": 5, "cachedInputTokens": 2}, {"inputTokens": 1, "outputTokens": 3}]
    others = [event("CUSTOM", name="n", value=1), event("NEW")]
    frames = []
    script = run(*others, *text("m", "Hi"), usage=usage, result=7)
    with server.client(script, on_frame=frames.append) as client:
        unknown = [m.raw for m in of(UnknownMessage, client.send("Go"))]
        assert client.usage == Usage(6, 3, 2)
    assert unknown == [*others, script[-1]]
    assert frames[1:] == script[1:]


def test_an_answer_that_comes_only_in_a_snapshot(server):
    def script(request):
        earlier = [{"id": "0", "role": "user", "content": "Old"}]
        earlier += [{"id": "1", "role": "assistant", "content": "Older"}]
        answer = {"id": "2", "role": "assistant", "content": "New"}
        return run(event("MESSAGES_SNAPSHOT", messages=[*earlier, *request["messages"], answer]))

    with server.client(script) as client:
        assert client.chat("Go") == "New"
        client.chat("Next")
    assert [content for _, content in server.sent()] == ["Old", "Older", "Go", "New", "Next"]


def test_a_snapshot_in_the_middle_of_a_message_and_a_call_loses_neither(server):
    said, called = text("m", "A", "B"), call("c", "f", parentMessageId="m")
    snapshot = event("MESSAGES_SNAPSHOT", messages=[{"id": "m", "role": "user", "content": "Go"}])
    script = run(*said[:2], called[0], result("c", "R"), snapshot, *said[2:], *called[1:])
    with server.client(script) as client:
        client.chat("Go")
        client.chat("Next")
    assert server.sent() == [("user", "Go"), ("assistant", "AB"), ("tool", "R"), ("user", "Next")]


def test_replayed_runs_are_history_and_not_the_reply(server):
    prompt = {"messages": [{"id": "u", "role": "user", "content": "Old"}]}
    old = [started("old", input=prompt), *text("a", "Older"), finished()]

    def second(request):
        own = [started(server.requests[0]["runId"]), *text("b", "First"), finished()]
        return [*old, *own, *run(*text("c", "Second"))]

    with server.client([*old, *run(*text("b", "First"))], second, session_id="T") as client:
        assert [client.chat("1"), client.chat("2"), client.chat("3")] == [
            "First",
            "Second",
            "More.",
        ]
        expected = ["Old", "Older", "1", "First", "2", "Second", "3"]
        assert [entry.text for entry in client.history()][:-1] == expected
    assert [content for _, content in server.sent()] == expected


def test_a_resumed_thread_on_a_server_with_run_ids_of_its_own(server):
    with server.client([started("own"), *text("a", "Hi"), finished()], session_id="T") as client:
        assert client.chat("Go") == "Hi"


def test_each_state_message_keeps_its_moment(server):
    changes = [delta({"op": "add", "path": "/list/-", "value": {"n": n}}) for n in range(3)]
    changes += [delta({"op": "replace", "path": "/list/0/n", "value": 9})]
    given = {"list": []}
    with server.client(run(*changes), state=given) as client:
        messages = of(StateMessage, client.send("Go"))
        client.state["list"].clear()
        assert client.state == {"list": [{"n": 9}, {"n": 1}, {"n": 2}]}
    numbers = [[item["n"] for item in messages[at].state["list"]] for at in (2, 0, 3, 1)]
    assert numbers == [[0, 1, 2], [0], [9, 1, 2], [0, 1]]
    assert pickle.loads(pickle.dumps(messages[0])) == StateMessage({"list": [{"n": 0}]})
    assert given == {"list": []}


def test_the_memory_of_many_deltas_does_not_grow_with_the_state(server):
    changes = [delta({"op": "add", "path": "/-", "value": n}) for n in range(1000)]
    with server.client(run(*changes), state=[0] * 50_000) as client:
        tracemalloc.start()
        try:
            messages = of(StateMessage, client.send("Go"))
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert [len(messages[at].state) for at in (0, -1)] == [50_001, 51_000]
    assert peak < 40e6  # a copy for each message would take 400 MB


def test_a_state_that_doubles_itself_is_refused(server):
    copies = [{"op": "copy", "from": "", "path": f"/{n}"} for n in range(60)]
    with server.client(run(delta(*copies)), max_message_size=100_000) as client:
        with pytest.raises(ProtocolError, match="max_message_size"):
            client.chat("Go")
        assert client.state == {}


def test_frontend_calls_are_answered_even_if_they_are_wrong(server):
    calls = [*call("a", "double", '{"n": 2}'), *call("b", "double", "{"), *call("c", "nothing")]
    script = run(*calls, outcome={"type": "success", "pendingToolCallIds": list("abc")})
    with server.client(script, tools=[double]) as client:
        reply = client.chat("Go")
    assert [call.status for call in reply.tool_calls] == ["completed", "failed", "failed"]
    results = [m for m in server.requests[-1]["messages"] if m["role"] == "tool"]
    assert [m["toolCallId"] for m in results] == list("abc")
    assert (results[0]["content"], ["error" in m for m in results]) == ("4", [False, True, True])


@pytest.mark.parametrize(("options", "runs"), [({"max_turns": 3}, 3), ({}, 100)])
def test_follow_up_runs_are_bounded(server, options, runs):
    again = run(*call("same", "double", '{"n": 1}'))
    client = server.client(*[again] * 101, tools=[double], **options)
    with client, pytest.raises(IncompleteReplyError, match="max_turns") as caught:
        client.chat("Go")
    statuses = [call.status for call in caught.value.reply.tool_calls]
    assert statuses == ["completed"] * (runs - 1) + ["cancelled"]
    assert len(server.requests) == runs


def test_a_server_that_insists_on_what_was_denied_is_given_up(server):
    again = run(outcome=interrupted({"id": "i", "reason": "approval"}))
    with server.client(*[again] * 9) as client, pytest.raises(IncompleteReplyError, match="denied"):
        client.chat("Go")
    assert len(server.requests) == 4


FORM = {
    "type": "object",
    "properties": {"size": {"type": "integer"}, "tags": {"type": "array", "items": {"enum": [1]}}},
    "required": ["size"],
}


@pytest.mark.parametrize(
    ("keys", "answers", "payload"),
    [
        ({}, ["Blue"], {"payload": "Blue"}),
        ({"responseSchema": FORM}, ["3", ["1"]], {"payload": {"size": 3, "tags": [1]}}),
        ({"responseSchema": FORM}, [None, ["1"]], {}),
        ({"responseSchema": {"type": "boolean"}}, [], {"payload": True}),
        ({"reason": "confirmation"}, [], {"payload": {"approved": True}}),
        ({"expiresAt": "2020-01-01T00:00:00Z"}, [], {}),
    ],
)
def test_an_interrupt_is_answered_in_the_shape_that_it_asks_for(server, keys, answers, payload):
    script = run(outcome=interrupted({"id": "i", "reason": "input", "message": "Which?", **keys}))
    given = iter(answers)
    user = {"on_question": lambda _: next(given), "on_permission_request": lambda _: True}
    with server.client(script, **user) as client:
        assert client.chat("Go") == "More."
        client.chat("Next")
    entry = {"interruptId": "i", "status": "resolved" if payload else "cancelled", **payload}
    assert [request.get("resume") for request in server.requests] == [None, [entry], None]


@pytest.mark.parametrize("is_streamed_again", [False, True])
@pytest.mark.parametrize(
    ("keys", "decisions", "runs"),
    [
        ({}, [True], 1),
        ({}, [False], 0),
        ({}, [False, True], 1),
        ({"expiresAt": "2001-01-01T00:00:00Z"}, [True], 0),
        ({"responseSchema": {"type": "string"}}, [True], 0),
    ],
)
def test_an_interrupted_frontend_tool_runs_only_if_allowed(
    server, keys, decisions, runs, is_streamed_again
):
    ran, given = [], iter(decisions)

    def wipe():
        ran.append(1)

    asking = interrupted({"id": "i", "toolCallId": "c", **keys})
    again = call("c", "wipe", "{}") if is_streamed_again else []
    script = [run(*call("c", "wipe", "{}"), outcome=asking) for _ in decisions] + [run(*again)]
    with server.client(*script, tools=[wipe], on_permission_request=lambda _: next(given)) as c:
        [reported] = c.chat("Go").tool_calls
    assert (len(ran), reported.status) == (runs, "completed" if runs else "failed")
    sent = server.requests[-1]["messages"][-1]
    assert (sent["toolCallId"], "denied" in sent.get("error", "")) == ("c", not runs)


def test_an_approval_that_did_not_get_through_is_not_sent_again(server):
    script = run(*call("c", "pay"), outcome=interrupted({"id": "i", "toolCallId": "c"}))
    with server.client(script, 503, 404, permission_mode="yolo") as client:
        for prompt in ("Pay", "Hello"):
            with pytest.raises((AgentError, AgentConnectionError, ProtocolError)):
                client.chat(prompt)
        client.chat("Again")
    statuses = [[entry["status"] for entry in r.get("resume", [])] for r in server.requests]
    assert statuses == [[], ["resolved"], ["cancelled"], []]


def test_a_call_that_was_given_up_does_not_take_that_for_its_result(server):
    def echo(request):
        snapshot = event("MESSAGES_SNAPSHOT", messages=request["messages"])
        return run(snapshot, result("theirs", "Real"))

    first = run(*call("theirs", "f"), *call("ours", "double", '{"n": 1}'))
    with server.client(first, echo, tools=[double]) as client:
        calls = client.chat("Go").tool_calls
    assert [(c.status, c.text) for c in calls] == [("completed", "Real"), ("completed", "2")]


@pytest.mark.parametrize("value", [1, "other", [1], {"a": 1}])
def test_another_servers_metadata_is_passed_over(server, value):
    keys = "kind", "status", "denied", "call_id", "stop_reason", "retry_after"
    told = {"metadata": dict.fromkeys(keys, value)}
    asking = interrupted({"id": "i", "toolCallId": "c", **told})
    failed = [started(), event("RUN_ERROR", message="No", code="IncompleteReplyError", **told)]
    script = run(*call("c", "f", **told), outcome=asking), run(result("c", "R") | told, **told)
    with server.client(*script, failed, auto_approve=["f"]) as client:
        reply = client.chat("Go")
        with pytest.raises(IncompleteReplyError, match="No"):
            client.chat("Next")
    assert ([(c.kind, c.status) for c in reply.tool_calls], reply.denied) == (
        [("other", "completed")],
        (),
    )


def test_half_a_call_and_its_prompt_are_not_sent_after_an_abort(server):
    script = [started(), *call("c", "f", '{"x')[:2], event("CUSTOM", name="n"), HOLD]
    with server.client(script) as client:
        turn = client.send("Go")
        next(iter(turn))
        client.abort()
        assert turn.wait().status == "cancelled"
        client.chat("Next")
    assert server.sent() == [("user", "Next")]


def test_a_stream_that_stays_open_after_its_run_ends_the_turn(server):
    with server.client([*run(*text("m", "Hi")), HOLD]) as client:
        assert client.chat("Go") == "Hi"


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ([], AgentConnectionError),
        ([started(), *text("m", "Hi")], AgentConnectionError),
        ([event("RunStarted"), event("RunFinished")], AgentConnectionError),
        ([started(), event("RUN_ERROR", message="Rate limit reached")], RateLimitError),
        (run(*text("m", "Hi"), outcome={"type": "error"}), AgentError),
        (run(*text("m", "Hi"), outcome={"type": "cancelled"}), IncompleteReplyError),
        (run(outcome=interrupted()), ProtocolError),
        (run(b"data: [DONE]\n\n"), ProtocolError),
        (run([]), ProtocolError),
        (run(*text("m", "Hi", 5)), ProtocolError),
        (run(started()), ProtocolError),
        (run(*text("m", "Hi")[1:]), ProtocolError),
        (run(event("STEP_STARTED", stepName="s")), ProtocolError),
        (run(text("m")[0], {**text("m")[1], "subagentRunId": "s"}), ProtocolError),
    ],
)
def test_a_bad_run_is_a_typed_error_and_the_next_one_works(server, script, error):
    with server.client(script) as client:
        with pytest.raises(error):
            client.chat("Go")
        assert client.chat("Next") == "More."
