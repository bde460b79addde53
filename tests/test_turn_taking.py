"""One turn at a time, and user code on the caller's thread."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from iflow_sync import AgentConnectionError, AgentTimeoutError, IFlowError, PermissionRequest
from iflow_sync.testing import Delay, Echo, Hang, Text, Tokens, ToolCall

SLOW = {"slow": ["Partial", Hang()]}


def in_background(function, *arguments):
    executor = ThreadPoolExecutor(1)
    future = executor.submit(function, *arguments)
    executor.shutdown(wait=False)
    return future


def test_threads_on_one_client_each_get_their_own_answer(stage):
    client = stage.script([Delay(0.001), Echo()]).client()

    def ask(number):
        if number % 2:
            return client.chat(f"p{number}")
        client.send(f"p{number}")
        return "".join(message.text for message in client.messages() if message.type == "assistant")

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(ask, range(100))) == [f"p{number}" for number in range(100)]


def test_a_half_read_run_is_cancelled_by_the_next_prompt(stage):
    client = stage.script(Echo(), when=SLOW).client()
    run = client.send("slow")
    for _ in client.messages():
        break
    assert client.status == "running"
    assert [client.chat("one"), client.chat("two")] == ["one", "two"]
    assert (run.wait(), run.wait().status) == ("Partial", "cancelled")


def test_an_unread_run_finishes_first_with_its_callbacks(stage):
    stage.script(ToolCall("write", {}, allowed="Written"), "Second")
    client = stage.client(on_permission_request=lambda request: True)
    first = client.send("one")
    assert client.chat("two") == "Second"
    assert [message.type for message in first][-2:] == ["assistant", "task_finish"]
    assert first.wait() == "Written"


@pytest.mark.parametrize("pieces_read", [0, 1])
def test_closing_a_stream_cancels_its_turn(stage, pieces_read):
    client = stage.script(Echo(), when=SLOW).client()
    stream = client.stream("slow")
    assert [next(stream) for _ in range(pieces_read)] == ["Partial"][:pieces_read]
    stream.close()
    stage.agent.wait_for("session/cancel")
    assert client.chat("next") == "next"


def test_abort_from_another_thread_returns_the_reply_so_far(stage):
    heard = threading.Event()
    client = stage.script(Echo(), when=SLOW).client(on_message=lambda message: heard.set())
    client.abort()
    call = in_background(client.chat, "slow")
    assert heard.wait(10)
    client.abort()
    reply = call.result(10)
    assert (reply, reply.status, reply.subtype, reply.ok) == (
        "Partial",
        "cancelled",
        "cancelled",
        False,
    )
    assert client.chat("next") == "next"


def test_abort_while_connecting_sends_no_prompt(stage):
    client = stage.script(results={"session/new": Delay(0.3)}).client()
    call = in_background(client.chat, "never")
    stage.agent.wait_for("session/new")
    client.abort()
    assert call.result(10).status == "cancelled" or stage.agent.prompts == ["never"]
    assert client.chat("next") == "next"


def test_cancelling_an_old_run_leaves_the_new_one_alone(stage):
    client = stage.script([Delay(0.05), Echo()]).client()
    old = client.send("old")
    old.wait()
    new = client.send("new")
    old.cancel()
    assert new.wait().ok


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_cancels_the_turn_and_keeps_the_conversation(stage):
    def interrupt_soon(message):
        if message.type == "assistant" and message.text == "Partial":
            threading.Timer(
                0.1, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]
            ).start()

    client = stage.script(Echo(), when=SLOW).client(on_message=interrupt_soon)
    with pytest.raises(KeyboardInterrupt):
        client.chat("slow")
    stage.agent.wait_for("session/cancel")
    reply = client.chat("next")
    assert (reply, reply.session_id) == ("next", "session-1")


def test_an_agent_that_ignores_a_cancel_retires_the_conversation(stage):
    # The first hang makes sure that the cancel arrives before the second has begun.
    client = stage.script(["Partial", Hang(), Hang(ignore_cancel=True)]).client()
    run = client.send("Go")
    next(iter(run))
    client.abort()
    assert run.wait().status == "cancelled"
    assert client.status == "error"
    with pytest.raises(AgentConnectionError, match="ignored a cancel"):
        client.chat("next")


def test_callbacks_run_on_the_callers_thread(stage):
    threads = {}

    def note(name):
        return lambda value: threads.setdefault(name, set()).add(threading.get_ident()) or True

    names = "message tool_use tool_result permission_request usage frame"
    callbacks = {f"on_{name}": note(name) for name in names.split()}
    stage.script([ToolCall("write", {"a": 1}, ask=True), "Done", Tokens(1, 1)])
    stage.client(**callbacks).chat("Go")
    assert threads == {name: {threading.get_ident()} for name in names.split()}


def test_an_exception_in_a_callback_cancels_the_turn_and_reaches_the_caller(stage):
    stage.script([ToolCall("read", {"a": 1}), Hang()], "Next")
    client = stage.client(on_tool_use=lambda call: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        client.chat("Go")
    stage.agent.wait_for("session/cancel")
    assert client.chat("Again") == "Next"


@pytest.mark.parametrize(
    "call", [lambda c: c.chat("inner"), lambda c: list(c.messages()), lambda c: c.fork()]
)
def test_waiting_for_a_conversation_from_its_own_callback_is_an_error(stage, call):
    client = stage.script(Echo()).client(on_message=lambda message: call(client))
    with pytest.raises(IFlowError, match="its own conversation"):
        client.chat("outer")


def test_a_callback_may_abort_and_look_at_the_client(stage):
    seen = []

    def stop(call):
        seen.append((client.status, client.history()[0].text))
        client.abort()

    client = stage.script([ToolCall("read", {"a": 1}), Hang()]).client(on_tool_use=stop)
    assert client.chat("Go").status == "cancelled"
    assert seen == [("running", "Go")]


@pytest.mark.parametrize("method", ["initialize", "session/new", "session/prompt"])
def test_close_returns_and_the_blocked_call_raises(stage, method):
    hang = Hang(ignore_cancel=True)
    client = stage.script(
        hang, results={method: hang} if method != "session/prompt" else {}
    ).client()
    call = in_background(client.chat, "Go")
    stage.agent.wait_for(method)
    client.close()
    with pytest.raises(AgentConnectionError, match="closed"):
        call.result(10)
    with pytest.raises(AgentConnectionError, match="closed"):
        client.chat("Again")


def test_close_cancels_an_unread_turn_at_the_agent(stage):
    with stage.script(Hang()).client() as client:
        client.send("Go")
    assert stage.agent.wait_for("session/cancel")["params"] == {"sessionId": "session-1"}


@pytest.mark.parametrize("method", ["initialize", "session/new"])
def test_connect_timeout_names_the_phase(stage, method):
    stage.script(results={method: Hang()})
    with pytest.raises(AgentTimeoutError, match="connect_timeout") as caught:
        stage.client(connect_timeout=2).chat("Go")
    assert caught.value.phase == method
    assert isinstance(caught.value, TimeoutError)


def test_silence_mid_turn_times_out_and_cancels(stage):
    client = stage.script(Echo(), when=SLOW).client(idle_timeout=1.5)
    with pytest.raises(AgentTimeoutError, match="idle_timeout") as caught:
        client.chat("slow")
    assert (caught.value.phase, caught.value.partial) == ("idle", "Partial")
    assert client.chat("next") == "next"


def test_timeout_ends_a_busy_turn_even_when_nobody_reads(stage):
    with stage.script([Text("."), Delay(0.01)] * 5000).client() as client:
        run = client.send("Go", timeout=1)
        stage.agent.wait_for("session/cancel")
        with pytest.raises(AgentTimeoutError, match="timeout=") as caught:
            run.wait()
    assert caught.value.phase == "turn"


def test_the_idle_clock_stops_while_a_person_decides(stage):
    stage.script(ToolCall("write", {}, allowed="Written"))
    client = stage.client(
        idle_timeout=1.5, on_permission_request=lambda r: not threading.Event().wait(2.5)
    )
    assert client.chat("Go") == "Written"


def test_waiting_for_another_threads_turn_is_bounded(stage):
    with stage.script(Echo(), when=SLOW).client(idle_timeout=2) as client:
        client.send("slow")
        with pytest.raises(AgentTimeoutError) as caught:
            in_background(lambda: client.chat("soon", timeout=0.05)).result(10)
        assert caught.value.phase == "previous turn"
        assert in_background(client.chat, "later").result(20) == "later"


def test_a_run_that_a_living_thread_never_reads_finishes_for_the_next_caller(stage):
    stage.script(ToolCall("write", {}, allowed="Written"), "Second")
    client = stage.client(on_permission_request=lambda request: True)
    first = client.send("one")
    assert in_background(client.chat, "two").result(30) == "Second"
    assert first.wait() == "Written"


def test_a_run_that_a_living_thread_left_half_read_finishes_for_the_next_caller(stage):
    stage.script(["Looking", ToolCall("write", {}, allowed="Written")], "Second")
    client = stage.client(on_permission_request=lambda request: True)
    first = client.send("one")
    next(iter(first))
    assert in_background(client.chat, "two").result(30) == "Second"
    assert first.wait().final == "Written"


def test_a_prompt_does_not_wait_for_ever_behind_a_reader_that_is_stuck(stage):
    client = stage.script(Echo(), when=SLOW).client(idle_timeout=2)
    stuck = iter(client.send("slow"))
    next(stuck)
    assert in_background(client.chat, "next").result(30) == "next"
    with pytest.raises(AgentTimeoutError):
        list(stuck)


def until_asked(messages):
    return next(message for message in messages if isinstance(message, PermissionRequest))


def test_another_worker_reads_on_where_a_living_one_left_off(stage):
    client = stage.script(ToolCall("write", {}, allowed="Written")).client(permission_mode="manual")
    client.send("Go")
    until_asked(client.messages()).allow()
    rest = in_background(list, client.messages()).result(30)
    assert [message.type for message in rest][-2:] == ["assistant", "task_finish"]


def test_a_turn_that_another_thread_is_reading_is_not_shared(stage):
    with stage.script(when=SLOW).client() as client:
        reading = iter(client.send("slow"))
        next(reading)
        assert in_background(list, client.messages()).result(30) == []


def test_a_reader_that_comes_back_takes_its_turn_over_from_a_waiting_thread(stage):
    taken_over, here = threading.Event(), threading.current_thread()

    def note(message):
        if threading.current_thread() is not here:
            taken_over.set()

    write = ToolCall("write", {}, allowed="Written")
    client = stage.script([write, write], "Second").client(
        permission_mode="manual", on_message=note
    )
    first = client.send("one")
    until_asked(first).allow()
    second = in_background(client.send, "two")
    assert taken_over.wait(30)
    until_asked(first).allow()
    assert (first.wait().denied, second.result(30).wait()) == ((), "Second")


def test_a_command_in_manual_mode_does_not_wait_for_an_answer_that_nobody_can_give(stage):
    client = stage.script(ToolCall("write", {}, denied="No")).client(permission_mode="manual")
    assert client.command("init", timeout=30) == "No"


def test_the_usage_of_a_turn_that_was_left_is_reported_once_on_closing(stage):
    spent = []
    with stage.script([Tokens(3, 4, cost=0.5), "Partial", Hang()]).client(
        on_usage=spent.append
    ) as client:
        run = client.send("Go")
        next(iter(run))
    assert [usage.estimated_cost for usage in spent] == [0.5]
    with pytest.raises(AgentConnectionError):
        run.wait()
    assert len(spent) == 1
