import json
import threading

import pytest
import responses

from iflow_sync import (
    AgentError,
    AuthError,
    Client,
    IncompleteReplyError,
    PermissionRequest,
    RateLimitError,
    SessionNotFoundError,
    UnknownMessage,
    UnsupportedOptionError,
    Usage,
    query,
)
from iflow_sync._backends.recursive import api, exchange, session
from iflow_sync._turns import turn as _turn
from iflow_sync.testing import Echo, Fail, Hang, ToolCall

from .recursive_server import Finish, Propose, RecursiveServer
from .servers import eventually

LS = ToolCall("Bash", {"command": "ls"}, output="a.txt")
MOCKED = "http://recursive.invalid"


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(api, "REFILL_TIME", 0.02)


@pytest.fixture
def serve(running):
    return lambda *turns: running(RecursiveServer(*turns))


def test_query_creates_subscribes_posts_and_deletes(serve):
    server = serve([LS, "One file."])
    reply = query("Count", **server.options)
    assert [request.route for request in server.requests] == [
        "POST /sessions",
        "GET /sessions/s0/events",
        "POST /sessions/s0/messages",
        "GET /sessions/s0",
        "DELETE /sessions/s0",
    ]
    assert server.requests[0].body == {}
    assert (reply, reply.ok, reply.session_id) == ("One file.", True, "s0")
    assert (reply.status, reply.subtype) == ("finished", "success")
    assert (reply.finish_reason, reply.num_turns) == ("no_more_tool_calls", 2)
    assert (reply.usage, reply.tool_calls[0].kind) == (Usage(100, 7), "execute")


@pytest.mark.parametrize(
    ("options", "sent"),
    [
        ({"max_turns": 5, "session_name": "n"}, {"max_steps": 5, "session_name": "n"}),
        ({"append_system_prompt": "b"}, {"append_system_prompt": "b"}),
        ({"system_prompt": "a", "append_system_prompt": "b"}, {"system_prompt": "a\n\nb"}),
        ({"permission_mode": "strict"}, {"permission_mode": "strict"}),
        ({"permission_mode": "default"}, {"permission_mode": "default"}),
        ({"permission_mode": "yolo"}, {}),
    ],
)
def test_options_reach_the_server(serve, options, sent):
    server = serve()
    query("Hi", **server.options, **options)
    assert server.requests[0].body == sent


@pytest.mark.parametrize(
    "options",
    [
        {"max_budget_usd": 1},
        {"model": "m"},
        {"disallowed_tools": ["Bash"]},
        {"permission_mode": "auto_edit"},
        {"session_id": "s0", "max_turns": 3},
        {"session_id": "s0", "permission_mode": "strict"},
        {"session_id": "s0", "system_prompt": "a"},
    ],
)
def test_what_the_server_would_ignore_is_refused(serve, options):
    with pytest.raises(UnsupportedOptionError, match=list(options)[-1]):
        Client(**serve().options, **options)


@pytest.mark.parametrize(
    ("reason", "subtype"),
    [
        ("budget_exceeded", "error_max_turns"),
        ("transcript_limit:9/8", "error_max_turns"),
        ("provider_stop:length", "error_during_execution"),
        ("stuck:Bash:3", "error_during_execution"),
    ],
)
def test_a_turn_that_is_cut_short(serve, reason, subtype):
    with pytest.raises(IncompleteReplyError) as caught:
        query("Hi", **serve(["Half", Finish(reason)]).options)
    reply = caught.value.reply
    assert (reply, reply.subtype, reply.finish_reason) == ("Half", subtype, reason)


def test_resume_list_and_delete(serve):
    server = serve([LS, "One file."], Echo())
    with Client(**server.options) as first:
        first.chat("Count")
    with Client(**server.options, session_id=first.session_id, session_name="Files") as client:
        assert client.history() == first.history()
        assert client.chat("More").usage == Usage(100, 7)
        assert [(s.session_id, s.title) for s in client.list_sessions()] == [("s0", "Files")]
        assert client.request("GET /sessions")["total"] == 1
        client.delete_session("s0")
        with pytest.raises(SessionNotFoundError):
            client.chat("Gone")


@pytest.mark.parametrize("session_id", ["nothing", "..", "s0/fork"])
def test_an_unknown_session(serve, session_id):
    server = serve()
    with Client(**server.options), pytest.raises(SessionNotFoundError):
        Client(**server.options, session_id=session_id).connect()


def test_usage_is_unknown_when_another_client_took_a_turn(serve):
    server = serve()
    with Client(**server.options) as client:
        query("Theirs", **server.options, session_id=client.session_id)
        reply = client.chat("Ours")
    assert (reply, reply.usage) == ("Ours", None)


def test_tools_are_noticed_live_and_todos_are_the_plan(serve):
    go_on = threading.Event()

    def think(session):
        session.todos = [{"content": "Count", "status": "completed"}]
        go_on.wait(10)

    with Client(**serve([LS, think, "Done"]).options) as client:
        run = client.send("Count")
        assert next(iter(run)) == UnknownMessage({"type": "tool_call", "name": "Bash", "step": 1})
        go_on.set()
        assert [entry.content for entry in run.wait().plan] == ["Count"]


@pytest.mark.parametrize("kept", [("done",), ()])
def test_lost_events_are_made_good(serve, monkeypatch, kept):
    monkeypatch.setattr(exchange, "_DONE_GRACE", 0.2)
    server = serve(["First.", LS, ToolCall("Read", {}, output="ERROR: no"), "Last."])
    server.loses = lambda event: event["type"] not in kept
    reply = query("Count", **server.options)
    assert reply == "First.\n\nLast."
    assert [call.status for call in reply.tool_calls] == ["completed", "failed"]


def test_a_cut_event_stream_is_opened_again(serve):
    server = serve([lambda _: server.seen("/events")[0].cut(), Propose("Do it"), "Done"])
    assert query("Plan", **server.options, on_permission_request=lambda _: True) == "Done"
    assert len(server.seen("/confirm")) == 1


@pytest.mark.parametrize("more", [[], [Propose("Do it")], [Propose("Do more")]])
def test_a_plan_that_was_looked_up_is_not_asked_about_again_at_its_event(serve, more):
    def propose_with_a_late_event(session):
        session.plan = "Do it"
        server.seen("/events")[0].cut()
        eventually(lambda: session.plan is None)
        server.publish(session, "plan_proposed", plan="Do it")

    def allow(request):
        asked.append(request.input["plan"])
        return True

    server, asked = serve([propose_with_a_late_event, *more, "Done"]), []
    assert query("Plan", **server.options, on_permission_request=allow) == "Done"
    assert asked == ["Do it", *(step.plan for step in more)]


def test_a_failed_prompt_is_never_run_again(serve):
    server = serve("Fine", [LS, Fail("Slow down", code=429)], Echo())
    with Client(**server.options, system_prompt="Be brief") as client:
        client.chat("First")
        with pytest.raises(RateLimitError) as caught:
            client.chat("Second")
        assert caught.value.retry_after == 7
        with pytest.raises(AgentError, match=r"fork\(\), where it stays in the history"):
            client.chat("Third")
        with client.fork() as copy:
            assert copy.chat("Third") == "Third"
            assert [entry.text for entry in copy.history()][:3] == ["First", "Fine", "Second"]
    with pytest.raises(AgentError, match=r"fork\(\)"):
        query("Third", **server.options, session_id=client.session_id)
    assert server.prompts == ["First", "Second", "Third"]


@pytest.mark.parametrize("limit", [{"max_turns": 3}, {"permission_mode": "strict"}])
def test_a_fork_cannot_lose_a_limit(serve, limit):
    server = serve()
    refusal = pytest.raises(UnsupportedOptionError, match=next(iter(limit)))
    with Client(**server.options, **limit) as client, refusal:
        client.fork()
    assert not server.seen("/fork")


def test_a_resumed_session_is_not_forked_since_its_limits_are_unknown(serve):
    server = serve()
    with Client(**server.options, permission_mode="strict") as first:
        resumed = Client(**server.options, session_id=first.session_id)
    with resumed, pytest.raises(UnsupportedOptionError, match="permission_mode"):
        resumed.fork()
    assert not server.seen("/fork")


def test_a_deletion_waits_for_the_limiter_longer_than_for_an_answer(serve, monkeypatch):
    monkeypatch.setattr(api, "REFILL_TIME", session._CLOSE_GRACE / 2)
    server = serve()
    server.limited = ["DELETE /sessions/s0"] * 3
    query("Hi", **server.options)
    assert server.sessions == {}


def test_a_deletion_gives_up_and_names_the_session(serve, monkeypatch, caplog):
    monkeypatch.setattr(session, "_LIMITER_PATIENCE", 0.1)
    server = serve()
    server.limited = ["DELETE /sessions/s0"] * 1000
    assert query("Hi", **server.options) == "Hi"
    assert "s0 stays on the server" in caplog.text
    assert "429" in caplog.text


def test_the_servers_own_limiter_is_waited_out(serve):
    server = serve([Propose("Do it"), "Done"])
    server.limited = ["/sessions", "/events", "/messages", "/messages", "/confirm"]
    assert query("Plan", **server.options, auto_approve=["exit_plan_mode"]) == "Done"
    assert (server.limited, server.prompts, server.sessions) == ([], ["Plan"], {})


def test_a_plan_with_nobody_to_ask_is_rejected(serve):
    server = serve([Propose("# Steps\n1. Edit"), "Left alone."])
    (denied,) = query("Plan", **server.options).denied
    assert (denied.title, denied.input) == ("# Steps", {"plan": "# Steps\n1. Edit"})
    assert len(server.seen("/reject")) == 1


@pytest.mark.parametrize("stop", [Client.abort, Client.close])
def test_a_pending_plan_is_rejected_after_the_interrupt(serve, stop):
    server = serve([Propose("Do it"), "Never"])
    with Client(**server.options, permission_mode="manual") as client:
        assert isinstance(next(iter(client.send("Plan"))), PermissionRequest)
        stop(client)
        eventually(lambda: server.seen("/reject"))
    routes = [request.route.rpartition("/")[2] for request in server.requests]
    assert routes[3:5] == ["interrupt", "reject"]
    assert server.sessions["s0"].queued == []


def test_an_interrupt_waits_until_the_turn_has_begun(serve):
    server = serve("Earlier", Hang())
    with Client(**server.options) as client:
        client.chat("First")
        server.slot.clear()
        run = client.send("Second")
        eventually(lambda: len(server.seen("/messages")) == 2)
        run.cancel()
        server.slot.set()
        reply = run.wait()
    assert (reply, reply.status, reply.finish_reason) == ("", "cancelled", "cancelled")


def test_a_long_step_outlasts_the_cancel_but_not_the_conversation(serve, monkeypatch):
    monkeypatch.setattr(_turn, "CANCEL_GRACE", 0.1)
    step_ends = threading.Event()
    server = serve([lambda _: step_ends.wait(10)], "Next")
    with Client(**server.options) as client:
        run = client.send("Slow")
        eventually(lambda: server.prompts)
        run.cancel()
        assert run.wait().status == "cancelled"
        step_ends.set()
        assert client.chat("Again") == "Next"
    assert server.prompts == ["Slow", "Again"]


@pytest.fixture
def mock():
    with responses.RequestsMock(assert_all_requests_are_fired=False) as mock:
        mock.post(f"{MOCKED}/sessions", json={"id": "s"}, status=201)
        # A mocked stream ends at once, so a slow turn subscribes again and looks for a plan.
        mock.get(f"{MOCKED}/sessions/s", json={"messages": []})
        yield mock


def mock_events(mock, *events):
    body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    mock.get(f"{MOCKED}/sessions/s/events", body=body, content_type="text/event-stream")


def said(role, text):
    return {"type": "message", "role": role, "content": [{"type": "text", "text": text}]}


def test_events_stand_in_for_a_transcript_that_another_turn_hides(mock):
    done = {"type": "done", "finish_reason": "no_more_tool_calls", "total_steps": 1}
    theirs = said("user", "Theirs"), said("assistant", "Not ours"), {**done, "total_steps": 9}
    mock_events(mock, *theirs, said("user", "Hi"), said("assistant", "Hello"), done, *theirs)
    mock.post(f"{MOCKED}/sessions/s/messages", json={"role": "assistant", "content": "Hello"})
    with Client(url=MOCKED, protocol="recursive") as client:
        reply = client.chat("Hi")
    assert (reply, reply.num_turns) == ("Hello", 1)


@pytest.mark.parametrize(
    ("status", "body", "kind", "is_queued"),
    [
        (401, "unauthorized", AuthError, False),
        (413, "length limit exceeded", AgentError, False),
        (503, "auth not configured; set a key", AuthError, False),
        (403, '{"error": "permission denied"}', AgentError, True),
        (503, '{"error": "agent run cancelled"}', AgentError, True),
    ],
)
def test_only_a_failure_in_a_run_blocks_the_next_prompt(mock, status, body, kind, is_queued):
    mock_events(mock)
    posted = mock.post(f"{MOCKED}/sessions/s/messages", body=body, status=status)
    with Client(url=MOCKED, protocol="recursive") as client:
        for _ in range(2):
            with pytest.raises(kind):
                client.chat("Hi")
    assert posted.call_count == (1 if is_queued else 2)


@pytest.mark.parametrize(
    ("url", "named", "key"),
    [
        (None, MOCKED, "from-the-shell"),
        (MOCKED, MOCKED + "/", "from-the-shell"),
        (MOCKED, MOCKED + ":81", None),
        (MOCKED, "", None),
    ],
)
def test_the_shells_key_goes_only_to_the_named_server(mock, monkeypatch, url, named, key):
    monkeypatch.setenv("RECURSIVE_API_KEY", "from-the-shell")
    monkeypatch.setenv("RECURSIVE_BASE_URL", named)
    with Client(url=url, protocol="recursive"):
        assert mock.calls[0].request.headers.get("X-API-Key") == key


def test_the_shells_key_goes_to_loopback(serve, monkeypatch):
    monkeypatch.setenv("RECURSIVE_API_KEY", "from-the-shell")
    server = serve()
    query("Hi", **server.options)
    assert {request.headers["X-API-Key"] for request in server.requests} == {"from-the-shell"}


def test_a_reply_stops_where_the_next_callers_turn_begins(mock):
    mock_events(mock)
    mock.post(f"{MOCKED}/sessions/s/messages", json={"role": "assistant", "content": "Ours"})
    texts = zip(["user", "assistant"] * 2, ["Hi", "Ours", "Other", "Theirs"], strict=True)
    messages = [{"role": role, "content": text} for role, text in texts]
    detail = {"messages": messages, "prompt_tokens": 9, "completion_tokens": 9}
    mock.replace("GET", f"{MOCKED}/sessions/s", json=detail)
    with Client(url=MOCKED, protocol="recursive") as client:
        reply = client.chat("Hi")
    assert (reply, reply.usage) == ("Ours", None)


def test_a_history_that_a_running_turn_hid_comes_with_the_first_reply(serve):
    go = threading.Event()
    server = serve([lambda session: go.wait(60), "one"], "two")
    with Client(**server.options) as first:
        run = first.send("1")
        eventually(lambda: server.prompts)
        with Client(**server.options, session_id=first.session_id) as second:
            go.set()
            run.wait()
            second.chat("2")
            assert [entry.text for entry in second.history()] == ["1", "one", "2", "two"]
