"""The Flask example's routes, on Flask's own server."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from iflow_sync.testing import Echo, Exit, Fail, Hang, ScriptedAgent, ToolCall

from .example_sites import Site, Visitor, events, first, text, until

FLASK_RUN = ("-m", "flask", "run", "--port", "0")


@pytest.fixture(scope="module")
def agent():
    when = {
        "write": ToolCall("write_file", kind="edit", allowed="Saved.", denied="Not saved."),
        "hang": ["Started.", Hang()],
        "fail": Fail("broken at /srv/private"),
        "crash": Exit(1, "died at /srv/private"),
    }
    with ScriptedAgent(Echo(), when=when) as agent:
        yield agent


@pytest.fixture(scope="module")
def site(agent, tmp_path_factory):
    site = Site("flask_app", tmp_path_factory.mktemp("flask"), agent, FLASK_MAX_CONVERSATIONS=30)
    with site.serve(*FLASK_RUN):
        yield site


def say(visitor, message):
    return text(events(visitor.post("/chat", message=message)))


def last_call(agent, method):
    return [frame["params"] for frame in agent.received if frame.get("method") == method][-1]


def test_each_visitor_has_a_conversation_and_a_folder(site, agent):
    one, other = Visitor(site), Visitor(site)
    sessions, folders = [], []
    for visitor, message in (one, "apples"), (other, "pears"), (one, "plums"):
        assert say(visitor, message) == message
        sessions.append(last_call(agent, "session/prompt")["sessionId"])
        folders.append(last_call(agent, "session/new")["cwd"])
    assert sessions[0] == sessions[2] != sessions[1]
    assert folders[0] != folders[1]
    assert "apples" in one.page() and "apples" not in other.page()
    one.post("/reset")
    assert "apples" not in one.page() and "pears" in other.page()


@pytest.mark.parametrize(("allow", "answer"), [("true", "Saved."), ("false", "Not saved.")])
def test_only_its_visitor_answers_a_request_or_stops_a_turn(site, allow, answer):
    owner, other = Visitor(site), Visitor(site)
    say(other, "hello")
    stream = events(owner.post("/chat", message="write"))
    asked = first(stream, "permission_request")["id"]
    assert other.post("/permission", id=asked, allow="true").status_code == 409
    assert other.post("/stop").status_code == other.post("/reset").status_code == 204
    assert owner.post("/permission", id=asked, allow=allow).status_code == 204
    assert text(stream) == answer
    assert owner.post("/permission", id=asked, allow=allow).status_code == 409


@pytest.mark.parametrize("path", ["/chat", "/permission", "/stop", "/reset"])
def test_a_post_needs_the_visitors_own_token(site, path):
    visitor = Visitor(site)
    for headers in {}, {"X-CSRF-Token": "é"}, Visitor(site).token:
        assert visitor.post(path, headers, message="hello").status_code == 403
    visitor.http.cookies.clear()
    assert visitor.post(path, {}, message="hello").status_code == 403


def test_bad_requests_are_refused(site):
    visitor = Visitor(site)
    assert visitor.post("/chat", message=" ").json() == {"message": "Type a message first."}
    assert visitor.post("/chat", message="x" * 100_001).status_code == 413
    assert visitor.http.get(site.url, headers={"Host": "other.example"}).status_code == 400


def test_a_busy_conversation_refuses_a_prompt_until_it_is_stopped(site):
    visitor = Visitor(site)
    stream = events(visitor.post("/chat", message="hang"))
    first(stream, "text")
    assert visitor.post("/chat", message="hello").status_code == 409
    visitor.post("/stop")
    assert first(stream, "done")["stop_reason"] == "cancelled"
    assert say(visitor, "hello") == "hello"


def test_failures_are_told_without_their_details(site):
    visitor = Visitor(site)
    for message in "fail", "crash":
        name, data = list(events(visitor.post("/chat", message=message)))[-1]
        assert name == "error" and "private" not in str(data)
    refused = visitor.post("/chat", message="hello")
    assert refused.status_code == 502 and "private" not in refused.text
    assert say(visitor, "hello") == "hello"


def test_conversations_are_bounded_and_expire(agent, tmp_path):
    limits = {"FLASK_MAX_CONVERSATIONS": 1, "FLASK_IDLE_SECONDS": 0.01}
    with Site("flask_app", tmp_path, agent, **limits).serve(*FLASK_RUN) as site:
        one, *others = (Visitor(site) for _ in range(4))
        stream = events(one.post("/chat", message="hang"))
        first(stream, "text")
        with ThreadPoolExecutor() as threads:
            for refused in threads.map(lambda other: other.post("/chat", message="hi"), others):
                assert (refused.status_code, refused.headers["Retry-After"]) == (503, "30")
        one.post("/stop")
        text(stream)
        until(lambda: not any(path.is_dir() for path in tmp_path.iterdir()))
        assert one.post("/chat", message="hello").status_code == 410
        assert say(one, "hello") == "hello"
