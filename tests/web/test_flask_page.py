"""The Flask example's page, in headless Chromium."""

import pytest
from playwright.sync_api import expect

from iflow_sync.testing import Echo, Fail, Hang, Plan, ScriptedAgent, Thought, ToolCall

from .example_sites import Site, chromium, until
from .test_flask import FLASK_RUN, last_call

MARKUP = "</script><img src=/loaded onerror=alert(1)> ![x](/loaded)"
EDIT = [
    Plan([("Read the code", "completed"), ("Fix the sum", "in_progress")]),
    ToolCall(
        "replace",
        kind="edit",
        diff=("sum.py", "def add(a, b):\n    return a - b\n", "def add(a, b):\n    return a + b\n"),
        allowed="**Fixed** `add`.",
        denied="Left alone.",
    ),
]
HOSTILE = [
    Thought(MARKUP),
    Plan([MARKUP]),
    ToolCall(
        MARKUP,
        {MARKUP: MARKUP + "\u202e"},
        title=MARKUP,
        output=MARKUP,
        diff=(MARKUP, None, MARKUP),
        ask=True,
    ),
    f"{MARKUP} **{MARKUP}** `{MARKUP}`\n```\n{MARKUP}\n```",
]


@pytest.fixture(scope="module")
def agent():
    when = {"edit": EDIT, "img": HOSTILE, "hang": ["Started.", Hang()], "fail": Fail("broken")}
    with ScriptedAgent(Echo(), when=when) as agent:
        yield agent


@pytest.fixture(scope="module")
def site(agent, tmp_path_factory):
    with Site("flask_app", tmp_path_factory.mktemp("flask"), agent).serve(*FLASK_RUN) as site:
        yield site


@pytest.fixture(scope="module")
def tabs():
    with chromium() as browser:
        yield browser.new_context()


@pytest.fixture
def page(tabs, site):
    tabs.clear_cookies()
    page, errors = tabs.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(site.url)
    yield page
    page.close()
    assert errors == []


def press(page, name):
    page.get_by_role("button", name=name).click()


def say(page, message):
    page.get_by_label("Message").fill(message)
    press(page, "Send")


def test_a_plan_and_a_diff_are_shown_and_the_call_is_denied_then_approved(page):
    say(page, "edit")
    expect(page.locator(".plan [data-status=in_progress]")).to_have_text("Fix the sum")
    expect(page.get_by_role("status")).to_have_text("Waiting for you")
    expect(page.locator(".diff del")).to_have_text("return a - b")
    expect(page.locator(".diff ins")).to_have_text("return a + b")
    press(page, "Deny")
    expect(page.locator(".text")).to_have_text("Left alone.")
    say(page, "edit")
    press(page, "Approve")
    expect(page.locator(".text strong")).to_have_text("Fixed")
    expect(page.locator(".badge")).to_have_text(["denied", "completed"])


def test_stop_and_failure_keep_the_conversation_and_reset_ends_it(page):
    say(page, "hang")
    expect(page.locator(".text")).to_have_text("Started.")  # while the turn is still running
    press(page, "Stop")
    expect(page.locator(".notice")).to_have_text("Stopped.")
    say(page, "fail")
    expect(page.locator(".error")).to_contain_text("The agent reported a failure.")
    say(page, "edit")
    expect(page.locator(".request")).to_be_visible()
    press(page, "Stop")
    expect(page.locator(".request")).to_have_count(0)
    expect(page.get_by_role("status")).to_have_text("Ready")
    page.reload()
    expect(page.locator(".user")).to_have_text(["hang", "fail", "edit"])
    press(page, "New chat")
    expect(page.locator(".user")).to_have_count(0)


def test_agent_text_stays_text(page):
    say(page, MARKUP)
    expect(page.locator(".call")).to_contain_text(MARKUP + r"\u{202e}")
    assert page.locator("img").count() == 0
    press(page, "Approve")
    for _ in "streamed", "from the history":
        expect(page.locator(".text :is(strong, code, pre)")).to_have_text([MARKUP] * 3)
        assert page.locator("img").count() == 0
        page.reload()


def test_closing_the_page_cancels_the_turn(page, agent):
    say(page, "hang")
    expect(page.locator(".text")).to_have_text("Started.")
    cancel = "session/cancel", {"sessionId": last_call(agent, "session/prompt")["sessionId"]}
    page.close()
    assert until(lambda: cancel in [(f.get("method"), f.get("params")) for f in agent.received])


def test_it_runs_as_it_is_on_the_demo_agent(page, tmp_path):
    with Site("flask_app", tmp_path).serve(*FLASK_RUN) as site:
        page.goto(site.url)
        say(page, "What is here?")
        press(page, "Approve")
        expect(page.locator(".text")).to_contain_text("was allowed, and it printed Python 3")
        expect(page.locator(".plan [data-status=completed]")).to_have_count(3)
