"""The Django example, on a threaded server and its real database."""

import html
import re
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from playwright.sync_api import expect

from iflow_sync.testing import CallTool, Echo, Fail, Hang, ScriptedAgent, ToolCall

from .example_sites import Site, Visitor, chromium, events, first, text, until

WAITRESS = ("-m", "waitress", "--listen=127.0.0.1:0", "mysite.wsgi:application")
paused, resumed = threading.Event(), threading.Event()


def pause():
    paused.set()
    resumed.wait(30)
    return "Resumed."


@pytest.fixture(scope="module")
def agent():
    add, read = CallTool("add_note", {"text": "Buy tea"}), CallTool("list_notes", {})
    when = {
        "pause": [add, ToolCall("wait", output=pause), read, Echo("tool")],
        "fail": [add, Echo("tool"), Fail("broken at /srv/private")],
        "add": [add, Echo("tool")],
        "blank": [CallTool("add_note", {"text": ""}), add, Echo("tool")],
        "list": [read, Echo("tool")],
        "hang": ["Started.", Hang()],
    }
    with ScriptedAgent(Echo(), when=when) as agent:
        yield agent


@pytest.fixture(scope="module")
def site(agent, tmp_path_factory):
    folder = tmp_path_factory.mktemp("django")
    site = Site("django_app", folder, agent, NOTES_POOL_SIZE=1, NOTES_POOL_WAIT=2)
    site.manage("migrate")
    with site.serve(*WAITRESS):
        yield site


def committed(site):
    with closing(sqlite3.connect(site.folder / "notes.sqlite3")) as database:
        return [text for (text,) in database.execute("SELECT text FROM notes_note ORDER BY id")]


def answer(response):
    assert response.status_code == 200, response.text
    return html.unescape(re.search(r'id="answer">(.*?)</p>', response.text, re.S)[1])


def test_a_tool_sees_the_requests_uncommitted_rows(site):
    before = committed(site)
    with ThreadPoolExecutor() as threads:
        response = threads.submit(Visitor(site).post, "/ask", question="pause")
        assert paused.wait(30)
        meanwhile = committed(site)
        resumed.set()
    assert meanwhile == before
    assert "Asked: pause" in answer(response.result())
    assert committed(site) == [*before, "Asked: pause", "Buy tea"]


def test_a_failed_turn_rolls_back_what_the_tool_wrote(site):
    before, visitor = committed(site), Visitor(site)
    assert answer(visitor.post("/ask", question="add")) == "Saved."
    assert committed(site) == (before := [*before, "Asked: add", "Buy tea"])
    response = visitor.post("/ask", question="fail")
    assert response.status_code == 502 and "private" not in response.text
    assert committed(site) == before


def test_a_tools_error_leaves_the_transaction_usable(site):
    before = committed(site)
    assert answer(Visitor(site).post("/ask", question="blank")) == "Saved."
    assert committed(site) == [*before, "Asked: blank", "Buy tea"]


def test_the_stream_reads_its_own_visitors_notes_and_writes_none(site):
    owner, other = Visitor(site), Visitor(site)
    answer(owner.post("/ask", question="add"))
    before = committed(site)
    assert "Buy tea" in text(events(owner.post("/stream", question="list")))
    assert "Buy tea" not in text(events(other.post("/stream", question="list")))
    assert "Buy tea" not in other.page()
    whole = list(events(owner.post("/stream", question="add")))
    assert first(whole, "tool_result")["status"] == "failed"
    assert committed(site) == before


@pytest.mark.parametrize("path", ["/ask", "/stream"])
def test_bad_requests_are_refused(site, path):
    visitor = Visitor(site)
    assert visitor.post(path, {}, question="hello").status_code == 403
    for question in " ", "x" * 1001, "\0":
        assert visitor.post(path, question=question).status_code == 400
    assert visitor.http.get(site.url + path).status_code == 405


def test_a_full_pool_is_refused_until_a_reader_hangs_up(site, agent):
    visitor = Visitor(site)
    response = visitor.post("/stream", question="hang")
    first(stream := events(response), "text")
    with ThreadPoolExecutor() as threads:
        for refused in threads.map(lambda to: visitor.post(to, question="hi"), ["/ask", "/stream"]):
            assert (refused.status_code, refused.headers["Retry-After"]) == (503, "10")
    stream.close()
    response.close()
    agent.wait_for("session/cancel", timeout=30)
    assert (
        answer(until(lambda: visitor.post("/ask", question="hello"))) == "hello"
    )  # a 503 is false


def test_the_page_runs_as_it_is_on_the_demo_agent_and_keeps_text_as_text(tmp_path):
    markup = "<img src=/loaded onerror=alert(1)>"
    demo = Site("django_app", tmp_path)
    demo.manage("migrate")
    with demo.serve(*WAITRESS), chromium() as browser:
        page = browser.new_page()
        page.goto(demo.url)
        for button in "Ask", "Stream":
            page.get_by_label("Question").fill(button + markup)
            page.get_by_role("button", name=button).click()
            expect(page.locator("#answer")).to_contain_text(button + markup)
            expect(page.locator("#stream")).to_be_enabled()
            expect(page.locator("#error")).to_be_empty()
            assert page.locator("img").count() == 0
