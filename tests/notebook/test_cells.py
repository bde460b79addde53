"""Watching, stopping, approving and the magics, in a real kernel."""

import pytest

from iflow_sync import Client, Question
from iflow_sync.notebook import answer, watch
from iflow_sync.testing import CallTool, Fail, Hang, ScriptedAgent, Text, Thought, ToolCall

from .page import Page

IMPORTS = "from iflow_sync import *; from iflow_sync.notebook import *"
WRITE = ToolCall(
    "write_file",
    kind="edit",
    title="<img src=x> $a$",
    diff=("a.txt", "old\n", "new\n" * 500 + "rm\u202e"),
    allowed="Saved.",
    denied="Not saved.",
)


@pytest.fixture
def connect(kernel):
    """Makes `client` in the kernel, for an agent with this script."""
    agents = []

    def connect(*turns, options=""):
        agents.append(agent := ScriptedAgent(*turns))
        cell = kernel.run(f"{IMPORTS}; client = Client(url={agent.url!r}, {options})")
        assert cell.status == "ok", cell.complaints
        return agent

    yield connect
    kernel.run("client.close()")
    for agent in agents:
        agent.close()


def once_shown(words, action):
    pending = [action]
    return lambda html: words in html and pending and pending.pop()()


def test_a_reply_renders_with_no_set_up(kernel):
    cell = kernel.run("import iflow_sync; iflow_sync.Reply('**Hi**')")
    assert Page(cell.html).inside("strong") == ["Hi"]


@pytest.mark.parametrize("code", ["{}", "reply = {}", "{};"])
def test_a_watched_reply_is_shown_once(kernel, connect, code):
    connect("The answer")
    cell = kernel.run(code.format("watch(client.send('Go'))"))
    assert cell.html.count("The answer") == 1
    assert "Working" not in cell.html


def test_stop_cancels_the_turn_and_keeps_the_conversation(kernel, connect):
    agent = connect([Text("word ", repeat=500), "last", Hang()], "Second")
    stop = once_shown("last", kernel.interrupt)
    cell = kernel.run("watch(client.send('Go')); print('went on')", on_frame=stop)
    assert (cell.status, cell.printed) == ("error", "")
    assert cell.complaints == "Stopped. The conversation is kept."
    assert "last\nStopped" in Page(cell.html).text
    assert kernel.value("client.chat('Again')") == "Second"
    assert agent.wait_for("session/cancel")["params"]["sessionId"] == "session-1"


def test_stop_keeps_the_conversation_of_a_plain_chat(kernel, connect):
    show = "on_message=lambda message: display({'text/html': 'Reading'}, raw=True)"
    connect(["First", Hang()], "Second", options=show)
    stop = once_shown("Reading", kernel.interrupt)
    assert "KeyboardInterrupt" in kernel.run("client.chat('Go')", on_frame=stop).complaints
    assert kernel.value("client.chat('Again')") == "Second"


def test_thoughts_show_while_they_last(kernel, connect):
    connect([Thought("<img src=x> pondering"), Hang()])
    cell = kernel.run("watch(client.send('Go'))", on_frame=once_shown("ponder", kernel.interrupt))
    assert "pondering" not in cell.html
    for frame in cell.frames:
        Page(frame).assert_inert()


def test_a_long_turn_takes_few_frames(kernel, connect):
    connect([Text("word ", repeat=50_000), *[ToolCall("read")] * 1_000, "End"])
    cell = kernel.run("reply = watch(client.send('Go'))")
    seconds = float(kernel.value("reply.duration_ms / 1000"))
    assert len(cell.frames) < 100 + 20 * seconds
    assert max(map(len, cell.frames)) < 100_000
    assert kernel.value("len(reply.split()), len(reply.tool_calls)") == "50001 1000"


SLOW_TOOL = """
import time
from iflow_sync._backends.acp import updates

updates._REPORT_PATIENCE = 60  # the call is shown first, however late its frame is read

def slow() -> str:
    "Wait."
    display({"text/html": "Inside the tool"}, raw=True)
    while True:
        time.sleep(0.01)
"""


def test_stop_reaches_a_python_tool_on_the_cells_thread(kernel, connect):
    kernel.run(SLOW_TOOL)
    connect(CallTool("slow", {}), "Second", options="tools=[slow]")
    stop = once_shown("Inside the tool", kernel.interrupt)
    cell = kernel.run("watch(client.send('Go'))", on_frame=stop)
    assert "slow" in Page(cell.frames[cell.frames.index("Inside the tool") - 1]).text
    assert "Stopped" in cell.html
    assert kernel.value("client.chat('Again')") == "Second"


def test_a_failure_is_shown_with_the_text_so_far_and_raised(kernel, connect):
    connect(["So far", Fail("It broke")])
    cell = kernel.run("watch(client.send('Go'))")
    assert "So far" in cell.html and "It broke" in cell.html
    assert "AgentError" in cell.complaints


@pytest.mark.parametrize("options", ["on_permission_request=approve", "permission_mode='manual'"])
@pytest.mark.parametrize(
    ("typed", "outcome"), [(["what?", "Y"], "Saved."), ([""], "Not saved."), (None, "Not saved.")]
)
def test_approval_is_typed_in_the_cell(kernel, connect, options, typed, outcome):
    connect(WRITE, options=options)
    cell = kernel.run("print(watch(client.send('Go')), end='')", typed)
    assert cell.printed == outcome
    assert cell.prompts == ["Allow write_file? [y/N] "] * len(typed or ())
    assert ("takes no input" in cell.html) == (typed is None)
    request = Page(next(frame for frame in cell.frames if "asks to use" in frame))
    assert request.inside("ins") == ["+new"] * 500 + ["+rm\\u202e"]
    request.assert_inert()
    assert cell.html.index("asks to use") < cell.html.index(outcome)


def test_stop_at_an_approval_allows_nothing(kernel, connect):
    connect(WRITE, "Second", options="on_permission_request=approve")
    cell = kernel.run("watch(client.send('Go'))", typed=[...])
    assert "Stopped" in cell.html and "Saved" not in cell.html
    assert kernel.value("client.chat('Again')") == "Second"


@pytest.mark.parametrize(
    ("typed", "expected"), [(["2, 1"], ["Blue", "Red"]), (["Green"], ["Green"]), (None, None)]
)
def test_a_question_is_answered_in_the_cell(kernel, typed, expected):
    question = Question("Which?", options=("Red", "Blue"), multi_select=True)
    cell = kernel.run(f"{IMPORTS}; print(answer({question!r}), end='')", typed)
    assert cell.printed == str(expected)
    assert "2. Blue" in cell.html


def test_the_magic_holds_one_conversation_until_told_otherwise(kernel, connect):
    agent = connect("First", "Second")
    kernel.run("%reload_ext iflow_sync")  # another test may have chosen a conversation
    default = kernel.run("%%iflow\nHi", typed=["n"])
    assert "scripted demo" in default.html and default.prompts

    def say(line=""):
        assert kernel.run(f"%%iflow {line}\nCosts $HOME {{client}}").status == "ok"
        return kernel.value("_")

    kernel.run(f"%iflow new url={agent.url!r}")
    assert [say(), say("timeout=30")] == ["First", "Second"]
    kernel.run("%iflow new")
    assert say() == "First"
    kernel.run("client.chat('Mine')\n%iflow use client")
    assert say() == "Second"
    assert kernel.run("current = %iflow\nprint(current is client)").printed == "True\n"
    assert "options are not known" in kernel.run("%iflow new").complaints
    kernel.run("%iflow new agent='demo'")
    assert kernel.value("client.chat('Still open?')") == "Second"
    assert agent.prompts[0] == "Costs $HOME {client}"


def test_the_magic_starts_anew_after_resuming(kernel, connect):
    agent = connect("First", "Second")
    kernel.run("%load_ext iflow_sync\nclient.chat('Old')\nold = client.session_id\nclient.close()")
    for options, is_resumed in ((f"url={agent.url!r}, session_id=old", True), ("", False)):
        kernel.run(f"%iflow new {options}")
        assert kernel.run("%%iflow\nHi").status == "ok"
        assert kernel.value("_.session_id == old") == str(is_resumed)


def test_the_magic_sends_a_pasted_session_as_typed(kernel, connect):
    agent, prompt = connect("Fine"), "Why?\n    >>> f(1,\n    ...   2)\nIn [1]: 3\n!ls\nwhat?"
    kernel.run("%load_ext iflow_sync\n%iflow use client")
    kernel.run(f"\n%%iflow\n{prompt}")
    assert agent.prompts == [prompt]


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("%iflow hello there", "%iflow new"),
        ("%iflow use 7", "takes a Client, not int"),
        ("%iflow new qwen", "Expected Python keywords"),
        ("%iflow new agnet='demo'", "Did you mean 'agent'"),
        ("%%iflow Fix the bug\nplease", "on the lines below"),
    ],
)
def test_a_mistaken_magic_gets_advice(kernel, code, advice):
    kernel.run("%load_ext iflow_sync")
    assert advice in kernel.run(code).complaints


def test_the_same_code_runs_outside_a_notebook(capsys, monkeypatch):
    with ScriptedAgent("Hi") as agent, Client(url=agent.url) as client:
        assert watch(client.send("Go")) == "Hi"
        with pytest.raises(TypeError, match=r"client\.send"):
            watch(client.chat("Go"))
    monkeypatch.setattr("builtins.input", lambda prompt: "Ada")
    assert answer(Question("Who?")) == "Ada"
    assert capsys.readouterr().out == "The agent asks: Who?\n"
