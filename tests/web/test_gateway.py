import http.client
import json
import threading
from contextlib import closing

import pytest
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.test import Client as Browser

from iflow_sync import (
    AgentConnectionError,
    AgentError,
    AuthError,
    ContextWindowError,
    IncompleteReplyError,
    RateLimitError,
    UnsupportedOptionError,
)
from iflow_sync import SessionNotFoundError as Unknown
from iflow_sync.testing import (
    Echo,
    Exit,
    Fail,
    Hang,
    Plan,
    Request,
    ScriptedAgent,
    Thought,
    Tokens,
    ToolCall,
)
from iflow_sync.web import Gateway

from ..http.recursive_server import RecursiveServer
from ..http.servers import ChatServer
from . import sse_support
from .sse_support import RUN, TOKEN, run_input, until

serve = sse_support.serve

both = pytest.mark.parametrize("protocol", ["chat", "agui"])
EDIT = ToolCall(
    "write", {"path": "a"}, kind="edit", locations=["a"], allowed="Saved.", denied="No."
)


@both
def test_a_client_gets_the_whole_turn(serve, protocol):
    read = ToolCall("read", {"path": "a"}, kind="read", output="text")
    site = serve(["One", Thought("hm"), " é.", Plan(["p"]), read, "Two.", Tokens(9, 4)], Echo())
    client = site.client(protocol)
    reply = client.chat("go")
    assert (reply, reply.final, reply.usage.input_tokens) == ("One é.\n\nTwo.", "Two.", 9)
    assert [(c.tool_name, c.input, c.text) for c in reply.tool_calls] == [
        ("read", {"path": "a"}, "text")
    ]
    assert [client.chat(word) for word in "abc"] == list("abc")
    assert site.client(protocol).chat("go") == reply


@both
def test_the_caller_answers_what_is_left_to_ask(serve, protocol):
    site, asked = serve([EDIT, RUN], permission_mode="auto_edit"), []
    allowing = site.client(protocol, on_permission_request=lambda r: not asked.append(r.input))
    assert allowing.chat("go") == "Saved.\n\nRan."
    assert asked == [{"command": "ls"}]
    reply = site.client(protocol).chat("go")
    assert (reply, [r.tool_name for r in reply.denied]) == ("Saved.\n\nNo.", ["shell"])


@both
@pytest.mark.parametrize(
    "limit",
    [
        {"permission_mode": "plan"},
        {"ask_callers": False},
        {"on_permission_request": lambda request: False},
    ],
)
def test_a_caller_cannot_widen_permissions(serve, protocol, limit):
    assert serve(RUN, **limit).client(protocol, permission_mode="yolo").chat("go") == "No."


@both
@pytest.mark.parametrize("step", [Hang(), RUN])
def test_a_conversation_goes_on_after_an_abort(serve, protocol, step):
    site = serve(["a", step], Echo())
    client = site.client(protocol, permission_mode="manual")
    run = client.send("go")
    next(m for m in run if m.type == ("permission_request" if step is RUN else "assistant"))
    client.abort()
    assert run.wait().status == "cancelled"
    assert client.send("next").wait() == "next"


@both
def test_errors_keep_their_kind(serve, protocol):
    kinds = {"rate limit": RateLimitError, "context length": ContextWindowError}
    kinds |= {"invalid api key": AuthError, "boom": AgentError}
    site = serve(when={words: Fail(f"{words} at /srv/private") for words in kinds})
    for words, kind in kinds.items():
        with pytest.raises(kind) as caught:
            site.client(protocol).chat(words)
        assert "private" not in str(caught.value)


@both
def test_a_lost_agent_is_a_connection_error(serve, protocol):
    with pytest.raises(AgentConnectionError, match="lost its agent"):
        serve(Exit(1)).client(protocol).chat("go")


def test_the_plain_api(serve):
    site = serve(["Hi", Tokens(1, 2)], when={"fail": Fail("boom"), "crash": Exit(1)})
    assert site.get("/history").json() == {"messages": []}
    assert site.post("/abort").status_code == 200
    assert site.post("/chat", message="go").json()["content"] == "Hi"
    assert until(site.stream(message="go", model="m-2"), "done")["usage"]["output_tokens"] == 2
    assert site.agent.wait_for("session/set_model")["params"]["modelId"] == "m-2"
    roles = [message["role"] for message in site.get("/history").json()["messages"]]
    assert roles == ["user", "assistant"] * 2
    assert site.post("/chat", message="fail").status_code == 502
    status = site.get("/status").json()
    assert status["type"] == "error" and "failure" in status["message"]
    assert site.post("/chat", message="crash").json()["error"] == "AgentConnectionError"
    lost = site.post("/chat", message="go")
    assert (lost.status_code, lost.json()["error"]) == (410, "SessionNotFoundError")
    assert site.post("/chat", message="go").json()["content"] == "Hi"


def test_conversations_are_resumed_and_deleted(serve):
    site = serve("First", "Second")
    first = site.client()
    first.chat("go")
    again = site.client(session_id=first.session_id)
    assert [entry.text for entry in again.history()] == ["go", "First"]
    assert again.chat("on") == "Second"
    again.delete_session(first.session_id)
    with pytest.raises(Unknown):
        first.chat("on")


def test_an_idle_conversation_expires(serve):
    site = serve("Hi", expire_after=0.05, max_conversations=1)
    client = site.client()
    client.chat("go")
    site.agent.wait_for("session/close")
    with pytest.raises(Unknown):
        client.chat("on")
    assert site.client().chat("go") == "Hi"


def test_a_full_gateway_still_takes_answers_and_aborts(serve):
    site, names = serve([RUN, Hang()], max_conversations=12), list(map(str, range(12)))
    streams = [
        site.stream(message="go", conversation=n, create=True, can_answer=True) for n in names
    ]
    asked = [until(stream, "permission_request")["id"] for stream in streams]
    full = site.post("/chat", message="go")
    assert (full.status_code, full.headers["Retry-After"]) == (503, "5")
    assert site.post("/chat", message="go", conversation="0").status_code == 409
    for name, stream, request in zip(names, streams, asked, strict=True):
        assert site.get("/status", conversation=name).json()["type"] == "waiting_for_permission"
        answer = {"conversation": name, "id": request, "allow": True}
        assert [site.post("/permission", **answer).status_code for _ in "12"] == [200, 409]
        assert until(stream, "text") == {"content": "Ran."}
        assert site.post("/abort", conversation=name).ok
        assert until(stream, "done")["stop_reason"] == "cancelled"


@pytest.mark.parametrize("stream", [True, False])
def test_hanging_up_cancels_the_turn(serve, stream):
    site = serve(Hang(), "Next")
    connection = http.client.HTTPConnection(site.url.removeprefix("http://"))
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    connection.request("POST", "/chat", json.dumps({"message": "go", "stream": stream}), headers)
    site.agent.wait_for("session/prompt")
    connection.close()
    site.agent.wait_for("session/cancel")
    assert site.post("/chat", message="on").json()["content"] == "Next"


def test_concurrent_callers_get_their_own_answers(serve):
    site, answers = serve(), {}
    clients = {str(n): site.client("chat" if n % 2 else "agui") for n in range(12)}
    threads = [
        threading.Thread(target=lambda n=name: answers.update({n: clients[n].chat(n)}))
        for name in clients
    ]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert answers == {name: name for name in clients}


def test_bad_requests_get_a_status_and_a_message(serve):
    site = serve(max_body_size=1000)
    image = [{"id": "1", "role": "user", "content": [{"type": "image"}]}]
    resume = [{"interruptId": "i", "status": "resolved", "payload": True}]
    as_json = {"Content-Type": "application/json"}
    chats = [{}, [], {"message": " "}, {"message": 1}]
    extras = {
        "cwd": "/",
        "permission_mode": "yolo",
        "stream": 1,
        "model": "--yolo",
        "conversation": "",
    }
    chats += [{"message": "a", name: value} for name, value in extras.items()]
    runs = [{}, run_input(), run_input("a", "b"), run_input(None), run_input("a", thread=1)]
    runs += [run_input(messages=m) for m in (image, [1], [{"id": "1"}], "a")]
    cases = [
        *(("POST /chat", {"json": body}, 400) for body in chats),
        *(("POST /agui", {"json": body}, 400) for body in runs),
        *(
            ("GET /status", {"headers": {"Authorization": a}}, 401)
            for a in (None, "Bearer é", TOKEN)
        ),
        ("POST /agui", {"json": run_input("a", "b", resume=resume)}, 404),
        ("POST /agui", {"json": run_input("a", resume=resume)}, 409),
        ("POST /chat", {"data": b"{\xff", "headers": as_json}, 400),
        ("POST /chat", {"data": {"message": "a"}}, 415),
        ("POST /chat", {"json": {"message": "a" * 1000}}, 413),
        ("POST /chat", {"data": iter([b" " * 2000]), "headers": as_json}, 413),
        ("POST /chat", {"headers": {"Content-Length": str(1 << 30)}}, 413),
        ("POST /chat", {"json": {"message": "a", "conversation": "x"}}, 404),
        ("POST /abort?conversation=x", {}, 404),
        ("POST /permission", {"json": {"id": "a", "allow": "yes"}}, 400),
        ("GET /chat", {}, 405),
        ("GET /", {}, 404),
    ]
    for route, request, status in cases:
        method, path = route.split()
        response = site.http.request(method, site.url + path, timeout=30, **request)
        assert response.status_code == status, (route, request, response.text)
        assert response.json()["message"]
    assert site.agent.prompts == []


def test_an_agent_that_cannot_start_holds_no_place(serve):
    site = serve(results={"session/new": Fail("boom")}, max_conversations=1)
    for name in "ab":
        assert site.post("/chat", message="go", conversation=name, create=True).status_code == 502


def test_an_unknown_or_edited_thread_is_told_its_history(serve):
    site = serve("Hi", max_conversations=1)
    context = [{"description": "page", "value": "home"}]
    for given in (
        run_input("I am Ada", "Hello", "Who?", context=context),
        run_input("I am Ada", "Hello", "Who?", "Hi", "Sure?"),
        run_input("I am Bea", "Hello", "Who?"),
        run_input("Other", thread="takes the place"),
    ):
        assert list(site.stream("/agui", **given))[-1][0] == "RUN_FINISHED"
    unknown, known, edited, other = site.agent.prompts
    assert "user: I am Ada\n\nassistant: Hello" in unknown and "page: home" in unknown
    assert unknown.endswith("Who?") and "I am Bea" in edited
    assert (known, other) == ("Sure?", "Other")
    assert sum(frame.get("method") == "session/new" for frame in site.agent.received) == 3


def asks(command):
    """A request whose call id is always the same."""
    call = {"toolCallId": "c", "kind": "execute", "rawInput": {"command": command}}
    options = [{"optionId": k, "name": k, "kind": k} for k in ("allow_once", "reject_once")]
    return Request("session/request_permission", {"toolCall": call, "options": options})


def approval(stream):
    (interrupt,) = until(stream, "RUN_FINISHED")["outcome"]["interrupts"]
    return [{"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": True}}]


def test_a_stale_approval_allows_no_later_call(serve):
    site = serve(asks("ls"), asks("rm"))
    stream = site.stream(message="go", can_answer=True)
    stale = until(stream, "permission_request")
    site.post("/abort")
    until(stream, "done")
    stream = site.stream(message="go", can_answer=True)
    fresh = until(stream, "permission_request")
    assert stale["call_id"] == fresh["call_id"] == "c"
    answers = [site.post("/permission", id=i, allow=True) for i in (stale["id"], "c", fresh["id"])]
    assert [answer.status_code for answer in answers] == [409, 409, 200]


def test_a_repeated_resume_allows_no_later_call(serve):
    site = serve([asks("ls"), asks("rm"), "End."])
    first = run_input("go", resume=approval(site.stream("/agui", **run_input("go"))))
    second = run_input("go", resume=approval(site.stream("/agui", **first)))
    assert site.post("/agui", **first).status_code == 400
    assert until(site.stream("/agui", **second), "TEXT_MESSAGE_CONTENT")["delta"] == "End."


def test_a_turn_that_produced_nothing_is_an_error(serve, caplog):
    site = serve([], when={"ask": ToolCall("shell", kind="execute", denied=Thought("hm"))})
    whole = site.post("/chat", message="go")
    assert (whole.status_code, whole.json()["error"]) == (502, "IncompleteReplyError")
    assert [name for name, _ in site.stream(message="go")] == ["error"]
    assert caplog.text.count("produced nothing") == 2
    with pytest.raises(IncompleteReplyError) as caught:
        site.client().chat("ask")
    assert [request.tool_name for request in caught.value.reply.denied] == ["shell"]


def test_closed_clients_give_way_longest_idle_first_and_open_ones_stay(serve):
    site = serve(max_conversations=3)
    kept, older, newer = clients = [site.client() for _ in range(3)]
    for client in clients:
        client.chat("go")
    site.client(session_id=kept.session_id).close()
    newer.close()
    older.close()
    assert site.client().chat("new") == "new"
    with pytest.raises(Unknown):
        site.client(session_id=older.session_id)
    resumed = site.client(session_id=newer.session_id)
    with pytest.raises(RateLimitError):
        site.client().chat("no room")
    assert [kept.chat("a"), resumed.chat("b")] == ["a", "b"]


def test_an_abandoned_interrupt_cancels_its_turn_and_gives_way(serve):
    site = serve(RUN, when={"other": "Hi"}, max_conversations=1, permission_timeout=1)
    resume = approval(site.stream("/agui", **run_input("go")))
    site.agent.wait_for("session/cancel")
    late = site.post("/agui", **run_input("go", resume=resume))
    assert late.status_code == 409 and "in time" in late.json()["message"]
    assert site.client("agui").chat("other") == "Hi"


def test_a_prompt_that_was_stopped_and_edited_is_forgotten(serve):
    site = serve("Hi", when={"withdrawn": RUN})
    for text in "withdrawn", "edited":
        list(site.stream("/agui", **run_input(text)))
    sent = [f["params"] for f in site.agent.received if f.get("method") == "session/prompt"]
    assert sent[0]["sessionId"] != sent[1]["sessionId"] and site.agent.prompts[1] == "edited"


def test_a_system_message_is_told_once_and_its_edit_starts_anew(serve):
    site, texts = serve("Hi"), []
    for words in None, "French", "French", "Dutch":
        given = run_input(*texts, "go")
        if words:
            given["messages"].insert(1, {"id": "s", "role": "system", "content": words})
        list(site.stream("/agui", **given))
        texts += ["go", "Hi"]
    _, added, same, edited = site.agent.prompts
    assert "French" in added and "<history>" not in added and same == "go"
    assert "Dutch" in edited and "<history>" in edited


def test_an_unknown_model_is_the_callers_fault(serve):
    site = serve(results={"session/set_model": Fail("Unknown", code=-32602)})
    for _ in "new", "under way":
        refused = site.post("/chat", message="go", model="nope")
        assert refused.status_code == 400 and "'nope'" in refused.json()["message"]
        assert site.post("/chat", message="go").json()["content"] == "go"


@pytest.mark.parametrize(("key", "sent"), [(None, None), ("theirs", "Bearer theirs")])
def test_its_own_token_is_not_sent_to_the_server_behind(monkeypatch, key, sent):
    monkeypatch.setenv("IFLOW_SYNC_TOKEN", TOKEN)
    with closing(ChatServer()) as server, Gateway(**server.options, api_key=key) as gateway:
        headers = {"Authorization": f"Bearer {TOKEN}"}
        assert Browser(gateway).post("/chat", json={"message": "go"}, headers=headers).json
        assert {request.headers["Authorization"] for request in server.requests} == {sent}


def test_a_server_with_one_conversation_gives_no_caller_one_of_its_own():
    with closing(ChatServer()) as server, Gateway(**server.options, token=False) as gateway:
        with pytest.raises(UnsupportedOptionError, match="one conversation"):
            gateway.check()
        named = {"message": "secret", "conversation": "a", "create": True}
        for path, body in ("/chat", named), ("/agui", run_input("secret")):
            refused = Browser(gateway).post(path, json=body)
            assert (refused.status_code, refused.json["error"]) == (400, "UnsupportedOptionError")
        assert Browser(gateway).get("/history?conversation=a").status_code == 404
        assert server.prompts == []


def test_no_session_stays_on_the_server_behind():
    with closing(RecursiveServer("Hi")) as server:
        with Gateway(**server.options, token=False, max_conversations=1) as gateway:
            browser = Browser(gateway)
            browser.post("/chat", json={"message": "go", "conversation": "a", "create": True})
            assert len(server.sessions) == 1
            browser.delete("/history?conversation=a")
            assert server.sessions == {}
            for given in run_input("go"), run_input("edited"), run_input("go", thread="other"):
                assert b"RUN_FINISHED" in browser.post("/agui", json=given).data
                assert len(server.sessions) == 1
        assert server.sessions == {}


def test_a_model_is_for_the_request_that_names_it(serve):
    site = serve(model="cheap")
    for model in None, "dear", None, None:
        assert site.post("/chat", message="go", model=model).json()["content"] == "go"
    frames = [f for f in site.agent.received if f.get("method", "").endswith(("model", "prompt"))]
    told = [frame["params"].get("modelId", "go") for frame in frames]
    assert told == ["cheap", "go", "dear", "go", "cheap", "go", "go"]


def test_it_mounts_in_another_app_with_a_token_by_default():
    with ScriptedAgent("Hi") as agent, Gateway(url=agent.url) as gateway:
        browser = Browser(DispatcherMiddleware(None, {"/agent": gateway}))
        assert browser.post("/agent/chat", json={"message": "go"}).status_code == 401
        headers = {"Authorization": f"Bearer {gateway.token}"}
        assert (
            browser.post("/agent/chat", json={"message": "go"}, headers=headers).json["content"]
            == "Hi"
        )
        gateway.close()
        assert (
            browser.post("/agent/chat", json={"message": "go"}, headers=headers).status_code == 503
        )
    with Gateway(agent="demo", token=False) as gateway:
        assert Browser(gateway).get("/status").json["type"] == "idle"


@pytest.mark.parametrize(
    "options", [{"token": ""}, {"max_conversations": 0}, {"expire_after": 0}, {"session_id": "a"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}="):
        Gateway(agent="demo", **options)
