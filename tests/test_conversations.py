"""Resuming and managing conversations, and raw access."""

import pytest

from iflow_sync import AgentError, SessionNotFoundError, UnsupportedOptionError, query
from iflow_sync.testing import Echo, Fail, ToolCall


def test_a_replayed_history_goes_to_history_and_not_into_the_answer(stage):
    stage.script(["Look.", ToolCall("read", {"a": 1}), "One."], "Two.", "Three.")
    with stage.client() as first:
        first.chat("1")
        first.chat("/2")
    used = []
    second = stage.client(session_id=first.session_id, on_tool_use=used.append)
    assert [entry.text for entry in second.history()] == ["1", "Look.\n\nOne.", "/2", "Two."]
    assert second.history() == first.history()
    assert (second.chat("3"), used, len(second.history())) == ("Three.", [], 6)


def test_an_unknown_id_is_an_error(stage):
    with pytest.raises(SessionNotFoundError, match="nobody"):
        query("Go", session_id="nobody", **stage.script().options)


def test_list_fork_and_delete(stage):
    client = stage.script(Echo()).client()
    client.chat("shared")
    twin = client.fork()
    twin.chat("twin")
    assert [entry.text for entry in twin.history()] == ["shared", "shared", "twin", "twin"]
    assert len(client.history()) == 2
    manager = stage.client()
    assert {info.session_id for info in manager.list_sessions()} == {
        client.session_id,
        twin.session_id,
    }
    manager.delete_session(twin.session_id)
    assert [info.session_id for info in manager.list_sessions()] == [client.session_id]
    with pytest.raises(SessionNotFoundError):
        manager.delete_session("nobody")


def test_a_fork_before_the_first_prompt_is_a_new_conversation(stage):
    client = stage.script(Echo(), results={"session/fork": Fail("Not stored")}).client()
    twin = client.fork()
    assert twin.chat("twin") == "twin"
    assert twin.session_id != client.session_id


def test_what_the_agent_cannot_do_is_refused(stage):
    faults = {"initialize": {"agentCapabilities": {}}, "session/set_model": Fail("No", code=-32601)}
    client = stage.script(results=faults).client()
    calls = (
        client.fork,
        client.list_sessions,
        lambda: client.delete_session("a"),
        lambda: client.set_model("m"),
        stage.client(session_id="a").connect,
    )
    for call in calls:
        with pytest.raises(UnsupportedOptionError):
            call()


def test_set_mode_changes_the_gate_and_a_fork_keeps_it(stage):
    client = stage.script(ToolCall("t", {}, allowed="yes", denied="no")).client(
        permission_mode="yolo"
    )
    assert client.chat("Go") == "yes"
    client.set_mode("plan")
    assert client.chat("Go") == client.fork().chat("Go") == "no"
    with pytest.raises(ValueError, match="auto_edit"):
        client.set_mode("autoEdit")


def test_raw_requests_and_frames(stage):
    frames = []
    client = stage.script("Hi", results={"_vendor/ping": {"pong": 1}}).client(
        on_frame=frames.append
    )
    assert client.request("_vendor/ping", {"a": 1}) == {"pong": 1}
    assert frames[0]["result"]["protocolVersion"] == 1
    assert frames[-1]["result"] == {"pong": 1}
    with pytest.raises(AgentError) as caught:
        client.request("no/such")
    assert caught.value.code == -32601
    client.chat("Go")
    assert frames[-1]["result"]["stopReason"] == "end_turn"


def test_a_failed_connection_is_tried_afresh(stage, tmp_path):
    client = stage.script().client(hooks={"SetUpEnvironment": "cd ready"})
    with pytest.raises(AgentError, match="SetUpEnvironment"):
        client.chat("Go")
    (tmp_path / "ready").mkdir()
    assert client.chat("Go") == "Go"
