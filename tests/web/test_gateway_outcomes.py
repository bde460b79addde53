"""What the library's own client learns through the gateway, and what it leaves there."""

from contextlib import suppress

import pytest

from iflow_sync import AgentError, AuthError, Client, RateLimitError, UnsupportedOptionError
from iflow_sync.testing import Echo, Fail, Hang, Stop, ToolCall, Update

from . import sse_support
from .sse_support import RUN, run_input

serve = sse_support.serve

both = pytest.mark.parametrize("protocol", ["chat", "agui"])


def sessions(site):
    """The session of each prompt that the agent got."""
    frames = [frame for frame in site.agent.received if frame.get("method") == "session/prompt"]
    return [frame["params"]["sessionId"] for frame in frames]


def test_a_call_that_runs_beside_interrupts_keeps_its_result(serve):
    slow = {"toolCallId": "slow", "title": "slow", "kind": "read", "rawInput": {"a": 1}}
    output = [{"type": "content", "content": {"type": "text", "text": "Real"}}]
    begin = Update({"sessionUpdate": "tool_call", **slow, "status": "in_progress"})
    end = {"sessionUpdate": "tool_call_update", **slow, "status": "completed", "content": output}
    client = serve([begin, RUN, RUN, Update(end)]).client("agui", permission_mode="yolo")
    calls = [(call.kind, call.status, call.text) for call in client.chat("go").tool_calls]
    assert calls == [("read", "completed", "Real"), *[("execute", "completed", "a")] * 2]


@both
@pytest.mark.parametrize("limit", [{}, {"permission_mode": "plan"}])
def test_a_denied_call_has_failed_and_is_listed_once(serve, protocol, limit):
    reply = serve(RUN, **limit).client(protocol).chat("go")
    [call], [request] = reply.tool_calls, reply.denied
    assert (call.status, request.id, request.kind) == ("failed", call.id, "execute")


@both
def test_a_request_has_its_kind_and_its_diff(serve, protocol):
    edit, asked = ToolCall("write", kind="edit", diff=("a", "x", "y"), denied="No."), []
    client = serve([RUN, edit]).client(
        protocol, auto_approve=["execute"], on_permission_request=asked.append
    )
    assert client.chat("go") == "Ran.\n\nNo."
    assert [(r.kind, [diff.new_text for diff in r.diffs]) for r in asked] == [("edit", ["y"])]


@both
def test_a_cut_answer_keeps_its_stop_reason(serve, protocol):
    reply = serve(["Half", Stop("max_tokens")]).client(protocol).send("go").wait()
    assert (reply, reply.ok, reply.stop_reason) == ("Half", False, "max_tokens")


def test_the_advice_for_a_missing_token_holds_on_agui(serve):
    client = Client(url=f"{serve().url}/agui", protocol="agui")
    with client, pytest.raises(AuthError, match="api_key=") as caught:
        client.chat("go")
    assert "IFLOW_SYNC_TOKEN" not in str(caught.value)


@pytest.mark.parametrize("step", [Hang(), Fail("400 bad image")])
def test_a_prompt_that_the_client_withdrew_does_not_stay_in_the_agent(serve, step):
    site = serve(when={"withdrawn": step})
    client = site.client("agui")
    run = client.send("withdrawn")
    site.agent.wait_for("session/prompt")
    client.abort()
    with suppress(AgentError):
        run.wait()
    assert [client.chat("a"), client.chat("b")] == ["a", "b"]
    withdrawn, first, second = sessions(site)
    assert withdrawn != first == second


def test_a_prompt_that_is_tried_again_is_not_in_the_agent_twice(serve):
    site = serve(Fail("boom"))
    for _ in "12":
        list(site.stream("/agui", **run_input("go")))
    assert len(set(sessions(site))) == 2


def test_a_thread_cannot_be_joined_without_its_history(serve):
    site = serve(Echo())
    first = site.client("agui", session_id="chosen")
    first.chat("I am Ann")
    with pytest.raises(UnsupportedOptionError, match="whole history"):
        site.client("agui", session_id="chosen").chat("Who am I?")
    assert first.chat("And now?") == "And now?"
    assert len(set(sessions(site))) == 1


def test_a_client_that_closes_at_an_interrupt_frees_its_place(serve):
    site = serve(RUN, when={"other": "Hi"}, max_conversations=1)
    leaving, other = site.client("agui", permission_mode="manual"), site.client("agui")
    next(message for message in leaving.send("go") if message.type == "permission_request")
    with pytest.raises(RateLimitError):
        other.chat("other")
    leaving.abort()
    leaving.close()
    site.agent.wait_for("session/cancel")
    assert other.chat("other") == "Hi"
