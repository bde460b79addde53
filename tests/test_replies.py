"""A reply is whole and its own."""

import asyncio
import json
import pickle
from pathlib import Path

import pytest

from iflow_sync import (
    AgentError,
    AssistantMessage,
    Diff,
    IncompleteReplyError,
    MessageType,
    PlanEntry,
    ProtocolError,
    StopReason,
    ToolCallStatus,
    UnknownMessage,
    Usage,
    query,
)
from iflow_sync.testing import (
    Delay,
    Echo,
    Fail,
    Hang,
    Plan,
    Raw,
    Stop,
    Text,
    Thought,
    Tokens,
    ToolCall,
    Update,
)

EDIT = ToolCall("edit", {"file_path": "a"}, kind="edit", output="ok", diff=("a", "x\n", "y\n"))


def chunk_frame(text):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    params = {"sessionId": "session-1", "update": update}
    return Raw(json.dumps({"jsonrpc": "2.0", "method": "session/update", "params": params}))


def test_a_reply_has_the_facts_of_its_turn_and_pickles(stage):
    turn = [
        Thought("hm"),
        "Let me ",
        "look.",
        Plan(["Look"]),
        EDIT,
        "Done.",
        Tokens(100, 20, cached=30),
    ]
    reply = query("Go", **stage.script(turn).options)
    for reply in (reply, pickle.loads(pickle.dumps(reply))):  # noqa: B020
        assert reply == reply.text == "Let me look.\n\nDone."
        assert type(reply.text) is str
        assert reply.final == "Done."
        assert (reply.ok, reply.status, reply.subtype) == (True, "finished", "success")
        assert reply.stop_reason is StopReason.END_TURN
        assert reply.usage == Usage(100, 20, 30, None)
        assert reply.plan[0] == PlanEntry("Look", "pending", "medium")
        assert reply.session_id == "session-1"
        [call] = reply.tool_calls
        assert (call.tool_name, call.input, call.text) == ("edit", {"file_path": "a"}, "ok")
        assert call.diffs == (Diff("a", "x\n", "y\n"),)


def test_messages_and_callbacks_come_in_order_and_once(stage):
    seen = []
    callbacks = {
        name: lambda value, name=name: seen.append(name)
        for name in ("on_tool_use", "on_tool_result", "on_usage")
    }
    stage.script([Thought("hm"), EDIT, "Done.", Tokens(1, 2)])
    echoed = []
    client = stage.client(on_message=echoed.append, **callbacks)
    assert list(client.messages()) == []
    client.send("Go")
    messages = list(client.messages())
    kinds = ["assistant", "tool_call", "tool_result", "assistant", "usage", "task_finish"]
    assert [message.type for message in messages] == kinds
    assert (messages[0].chunk.thought, messages[3].chunk.text) == ("hm", "Done.")
    assert echoed == messages
    assert seen == ["on_tool_use", "on_tool_result", "on_usage"]
    assert list(client.messages()) == []


@pytest.mark.parametrize(
    ("before", "after"), [("a", "b"), ("a\n", "b"), ("a\n\n", "b"), ("a", "\nb")]
)
def test_every_view_has_one_blank_line_at_a_tool_call(stage, before, after):
    client = stage.script([before, EDIT, EDIT, after]).client()
    assert client.chat("Go") == "".join(client.stream("Go")) == "a\n\nb"
    assert client.history()[-1].text == "a\n\nb"


def test_fifty_thousand_chunks_wait_for_a_slow_reader(stage):
    pieces = [f"{number} " for number in range(50_000)]
    client = stage.script(pieces, "Next").client()
    run = client.send("Go")
    assert client.chat("The turn before must finish first") == "Next"
    assert [message.text for message in run if message.type == MessageType.ASSISTANT] == pieces


def test_a_large_message_passes_and_a_larger_one_is_refused(stage):
    text = "文" * 7_000_000
    assert stage.script(text).client().chat("Go") == text
    with pytest.raises(ProtocolError, match="max_message_size"):
        stage.client(max_message_size=1 << 20).chat("Go")


def test_a_turn_that_outgrows_its_buffer_fails_alone(stage):
    client = stage.script([Text("x" * 1000, repeat=200), Hang()], "Next").client(
        max_buffer_size=50_000
    )
    run = client.send("Go")
    stage.agent.wait_for("session/cancel")
    with pytest.raises(ProtocolError, match="max_buffer_size"):
        run.wait()
    assert client.chat("Again") == "Next"


def test_noise_among_the_frames_is_skipped_and_logged(stage, caplog):
    noise = ["a log line", "42", "[]", "null", '{"broken', b"\xff\xfe", "{}", '{"id": [1]}']
    noise += [
        '{"method": "session/update"}',
        '{"method": "session/update", "params": {"sessionId": []}}',
    ]
    noise += ['{"method": 7, "params": 1}', '{"id": 999, "result": {}}', "[" * 100_000]
    client = stage.script(["a", *map(Raw, noise), "b"], greeting=["//ready"]).client()
    with caplog.at_level("INFO", logger="iflow_sync"):
        assert [client.chat("Go"), client.chat("Go")] == ["ab", "ab"]
    assert "a log line" in caplog.text


def test_what_is_new_on_the_wire_reaches_the_user_raw(stage):
    new = {"sessionUpdate": "weather", "sky": "blue"}
    odd = [
        {"sessionUpdate": "agent_message_chunk", "content": {"type": "image", "data": "AA=="}},
        {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": 5}},
        {"sessionUpdate": "plan", "entries": None},
        {"sessionUpdate": "tool_call"},
    ]
    stage.script(
        [*map(Update, [new, *odd]), ToolCall("t", {"a": 1}, status="paused"), "a", Stop("nap")]
    )
    run = stage.client().send("Go")
    messages = list(run)
    assert [message.raw for message in messages if isinstance(message, UnknownMessage)] == [
        new,
        *odd,
    ]
    assert "paused" in [getattr(message, "status", None) for message in messages]
    assert messages[-1].stop_reason == run.wait().stop_reason == "nap"
    assert run.wait().ok


def test_halves_of_a_character_are_joined_or_replaced(stage):
    stage.script([chunk_frame("a\ud83d"), chunk_frame("\ude00b\udc00c")])
    assert stage.client().chat("Go") == "a😀b\ufffdc"


@pytest.mark.parametrize(
    ("turn", "subtype"),
    [
        (["Part", Stop("max_tokens")], "error_during_execution"),
        (["Part", Stop("max_turn_requests")], "error_max_turns"),
        (["Part", Stop("refusal")], "error_during_execution"),
        (["Part", Stop("cancelled")], "error_during_execution"),
        ([Thought("hm"), " \n"], "error_during_execution"),
    ],
)
def test_a_cut_or_empty_turn_is_not_passed_off_as_an_answer(stage, turn, subtype):
    client = stage.script(turn).client()
    with pytest.raises(IncompleteReplyError) as caught:
        client.chat("Go")
    with pytest.raises(IncompleteReplyError):
        list(client.stream("Go"))
    reply = client.send("Go").wait()
    assert (reply.ok, reply.subtype) == (False, subtype)
    assert pickle.loads(pickle.dumps(caught.value)).reply == reply == caught.value.partial


def test_a_finished_tool_call_is_an_answer(stage):
    assert stage.script(EDIT).client().chat("Go").tool_calls[0].status is ToolCallStatus.COMPLETED


def test_an_error_reply_is_yielded_reported_and_raised_and_the_next_turn_works(stage):
    errors, messages = [], []
    stage.script(["Half", Fail("It broke", code=-32603, data={"a": 1})], "Fine")
    client = stage.client(on_error=errors.append)
    client.send("Go")
    with pytest.raises(AgentError, match="It broke") as caught:
        messages.extend(client.messages())
    assert (caught.value.code, caught.value.data, caught.value.partial) == (
        -32603,
        {"a": 1},
        "Half",
    )
    assert (messages[-1].type, messages[-1].code, len(errors)) == ("error", -32603, 1)
    assert (client.status, type(client.error)) == ("error", AgentError)
    assert client.chat("Again") == "Fine"
    assert (client.status, client.error) == ("idle", None)


def test_late_text_stays_with_its_own_turn(stage, monkeypatch):
    # The agent's answer ends the wait, so a long window costs nothing and survives a slow machine.
    monkeypatch.setattr("iflow_sync._backends.acp.session._LATE_TEXT_WINDOW", 60)
    client = stage.script(["First", Stop(), Delay(0.02), " and late"], "Second").client()
    client.chat("One")
    assert client.chat("Two") == "Second"
    assert [entry.text for entry in client.history()] == ["One", "First and late", "Two", "Second"]


def test_history_has_roles_and_blocks(stage):
    client = stage.script(["Look.", EDIT, "Done."]).client()
    client.chat("Go")
    user, assistant = client.history()
    assert (user.role, user.content) == ("user", ({"type": "text", "text": "Go"},))
    assert [block["type"] for block in assistant.content] == [
        "text",
        "tool_use",
        "tool_result",
        "text",
    ]


def test_usage_adds_up_and_is_none_when_unknown(stage):
    seen = []
    stage.script("None", ["a", Tokens(10, 1, cost=0.25)], ["b", Tokens(20, 2, cost=0.5)])
    client = stage.client(on_usage=seen.append)
    assert (client.chat("Go").usage, client.usage, seen) == (None, None, [])
    client.chat("Go")
    client.chat("Go")
    assert [(usage.input_tokens, usage.estimated_cost) for usage in seen] == [(10, 0.25), (20, 0.5)]
    assert (client.usage.output_tokens, client.usage.estimated_cost) == (3, 0.75)


def test_prices_give_a_cost_and_a_spent_budget_sends_nothing(stage):
    stage.script(["a", Tokens(1_000_000, 1_000_000, cached=500_000)])
    client = stage.client(prices={"input": 2, "output": 10, "cache_read": 1}, max_budget_usd=5)
    assert client.chat("Go").usage.estimated_cost == 11.5
    with pytest.raises(IncompleteReplyError, match="max_budget_usd"):
        client.chat("More")
    assert stage.agent.prompts == ["Go"]


def test_it_works_inside_a_running_event_loop(stage):
    async def cell():
        return stage.script(Echo()).client().chat("Hello")

    assert asyncio.run(cell()) == "Hello"


def test_messages_cannot_be_changed():
    with pytest.raises(AttributeError):
        AssistantMessage("a").text = "b"


def test_batches_hold_every_message_and_are_empty_during_a_silence(stage):
    shown = []
    stage.script([Text("a", repeat=3000), ToolCall("t", {"a": 1}, ask=True), Hang()])
    client = stage.client(on_permission_request=lambda request: len(shown) == 3001)
    run = client.send("Go")
    for batch in run.batches(0.02):
        shown += batch
        if not batch and len(shown) == 3002:
            run.cancel()
    assert (run.wait(), run.wait().denied, shown[-1].stop_reason) == ("a" * 3000, (), "cancelled")


def test_batches_keep_the_idle_deadline_and_yield_the_error(stage):
    shown = []
    with pytest.raises(TimeoutError):
        for batch in stage.script(Hang()).client(idle_timeout=0.2).send("Go").batches(0.01):
            shown += batch
    assert [message.type for message in shown] == ["error"]


def test_calls_that_reuse_an_id_stay_apart(stage):
    def read(path):
        call = {"toolCallId": "call_0", "title": "Read", "rawInput": {"path": path}}
        done = {"sessionUpdate": "tool_call_update", "toolCallId": "call_0", "status": "completed"}
        return [Update({"sessionUpdate": "tool_call", **call}), Update(done), Update(done)]

    used = []
    reply = stage.script([*read("a"), *read("b")]).client(on_tool_use=used.append).chat("Go")
    assert [call.input["path"] for call in reply.tool_calls] == ["a", "b"]
    assert [call.id for call in used] == [call.id for call in reply.tool_calls]


def test_a_reply_that_an_earlier_release_pickled_opens_whole():
    reply = pickle.loads((Path(__file__).parent / "data" / "reply.pickle").read_bytes())
    assert (reply, reply.usage, reply.plan[0].content) == ("你好", Usage(10, 2), "Edit")
    assert reply.tool_calls[0].diffs == (Diff("a.py", "x\n", "y\n"),)
    assert reply.denied[0].input == {"command": "ls"}
    assert (type(reply.error), reply.stop_reason) == (IncompleteReplyError, "max_tokens")
