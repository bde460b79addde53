import gc
import subprocess
import sys
import threading
from contextlib import closing

import jsonpatch
import pytest

from iflow_sync import Client, Pool
from iflow_sync.testing import Exit, Fail, Hang, Plan, ScriptedAgent, Stop, Thought, Tokens
from iflow_sync.web import sse

from ..http.recursive_server import RecursiveServer
from .sse_support import RUN, events, run_input, until

both = pytest.mark.parametrize("protocol", ["chat", "agui"])


def test_a_turn_is_the_chat_apis_events_and_callbacks_run_on_the_reader():
    threads = []
    with ScriptedAgent([Thought("hm"), "a\u2028\n\n", RUN, Tokens(3, 4)]) as agent:
        client = Client(
            url=agent.url, on_permission_request=lambda _: not threads.append(threading.get_ident())
        )
        body, found = sse(client.send("go"), close_client=True), []
        reader = threading.Thread(target=lambda: found.extend(events(body)))
        reader.start()
        reader.join()
    names = ["thinking", "text", "tool_use", "tool_result", "text", "done"]
    assert list(dict.fromkeys(name for name, _ in found)) == list(dict.fromkeys(names))
    assert [data["content"] for name, data in found if name == "text"] == ["a\u2028\n\n", "Ran."]
    assert found[-1][1]["usage"]["output_tokens"] == 4
    assert threads == [reader.ident]


@both
@pytest.mark.parametrize("leave", ["unread", "mid-turn", "dropped"])
def test_leaving_cancels_the_turn_and_frees_the_slot(protocol, leave):
    with (
        ScriptedAgent(Hang(), when={"next": "Free."}) as agent,
        Pool(1, wait_timeout=10, url=agent.url) as pool,
    ):
        client = pool.client()
        body = sse(client.send("go"), protocol=protocol, heartbeat=0.01, close_client=True)
        agent.wait_for("session/prompt")
        if leave == "mid-turn":
            assert [next(body), next(body), next(body)][1:] == [b": heartbeat\n\n"] * 2
        if leave == "dropped":
            del body
            gc.collect()
        else:
            body.close()
            assert list(body) == []
        agent.wait_for("session/cancel")
        assert pool.chat("next") == "Free."


def test_a_pools_slot_is_freed_however_the_call_ends():
    with ScriptedAgent("Hi") as agent, Pool(1, wait_timeout=0, url=agent.url) as pool:
        kept = []  # as a logger may keep them, with their frames
        for prompt, options in ("", {}), (5, {}), ("go", {"heartbeat": 0}):
            with pytest.raises((TypeError, ValueError)) as caught:
                sse(pool, prompt, **options)
            kept.append(caught)
        for _ in "12":
            kept.append(body := sse(pool, "go", timeout=30))
            assert [name for name, _ in events(body)] == ["text", "done"]


def test_the_conversation_goes_on_after_a_closed_stream():
    with ScriptedAgent(["a", Hang()], "b") as agent, Client(url=agent.url) as client:
        body = sse(client.send("go"))
        until(events(body), "text")
        body.close()
        assert client.chat("again") == "b"


@both
@pytest.mark.parametrize("step", [Exit(1, "at /srv/private"), Fail("at /srv/private")])
def test_a_failure_is_one_last_event_and_its_words_stay_in_the_log(protocol, step, caplog):
    with ScriptedAgent(["a", step]) as agent, Client(agent=agent.command) as client:
        body = b"".join(sse(client.send("go"), protocol=protocol))
    names = [name for name, _ in events([body])]
    assert names[-1] in ("error", "RUN_ERROR")
    assert names.count(names[-1]) == 1 and not {"done", "RUN_FINISHED"} & set(names)
    assert b"private" not in body and "/srv/private" in caplog.text


@both
def test_an_exception_in_a_callback_ends_the_stream_with_an_error(protocol, caplog):
    def fail(call):
        raise RuntimeError("private")

    with ScriptedAgent(RUN) as agent, Client(url=agent.url, on_tool_use=fail) as client:
        last = list(events(sse(client.send("go"), protocol=protocol)))[-1][1]
    assert last["message"].startswith("The server failed") and "RuntimeError" in caplog.text


def test_a_request_is_answered_through_the_body():
    with ScriptedAgent(RUN) as agent, Client(url=agent.url, permission_mode="manual") as client:
        body = sse(client.send("go"))
        stream = events(body)
        asked = until(stream, "permission_request")["id"]
        assert [body.answer(asked, True), body.answer(asked, True)] == [True, False]
        assert until(stream, "text") == {"content": "Ran."}


@pytest.mark.parametrize(
    ("payload", "text"), [({"approved": True}, "Ran."), ({"approved": "yes"}, "No."), (None, "No.")]
)
def test_an_interrupt_is_resumed_and_only_true_approves(payload, text):
    with ScriptedAgent(RUN) as agent:
        client = Client(url=agent.url, permission_mode="manual")
        body = sse(client.send("go"), protocol="agui", close_client=True)
        (interrupt,) = list(events(body))[-1][1]["outcome"]["interrupts"]
        body.close()
        assert body.is_interrupted and interrupt["metadata"]["input"] == {"command": "ls"}
        answer = {"interruptId": interrupt["id"], "status": "resolved", "payload": payload}
        with pytest.raises(ValueError, match="each of the open interrupts"):
            body.resume({"resume": [{**answer, "interruptId": "other"}]})
        found = dict(events(body.resume({"resume": [answer]})))
    assert found["TEXT_MESSAGE_CONTENT"]["delta"] == text
    assert found["RUN_FINISHED"]["outcome"] == {"type": "success"}
    assert "MESSAGES_SNAPSHOT" not in found


def test_the_plan_is_a_snapshot_and_then_deltas_beside_the_clients_state():
    plans = [["a"], [("a", "completed"), "b", "c"], ["c"], []]
    with ScriptedAgent([*map(Plan, plans), "ok"]) as agent, Client(url=agent.url) as client:
        given = run_input("go", state={"own": 1})
        stream = events(sse(client.send("go"), protocol="agui", run_input=given))
        states = [until(stream, "STATE_SNAPSHOT")["snapshot"]]
        for patch in [data["delta"] for name, data in stream if name == "STATE_DELTA"]:
            states.append(jsonpatch.apply_patch(states[-1], patch))
    assert ["".join(e["content"] for e in s["plan"]) for s in states] == ["a", "abc", "c", ""]
    assert states[1]["plan"][0]["status"] == "completed" and states[-1]["own"] == 1


def test_a_cut_answer_is_no_success_in_agui():
    with ScriptedAgent(["a", Stop("max_tokens")]) as agent, Client(url=agent.url) as client:
        last = list(events(sse(client.send("go"), protocol="agui")))[-1][1]
    assert (last["type"], last["code"]) == ("RUN_ERROR", "IncompleteReplyError")


BAD_ARGUMENTS = [
    {"heartbeat": 0},
    {"protocol": "x"},
    {"run_input": {}},
    {"protocol": "agui", "run_input": []},
]


@pytest.mark.parametrize("options", BAD_ARGUMENTS)
def test_a_bad_argument_raises_and_cancels_the_turn(options):
    with ScriptedAgent(Hang()) as agent, Client(url=agent.url) as client:
        run = client.send("go")
        with pytest.raises(ValueError):
            sse(run, **options)
        assert run.wait().status == "cancelled"


@pytest.mark.parametrize("options", BAD_ARGUMENTS)
def test_a_bad_argument_with_a_pool_sends_nothing(options):
    with ScriptedAgent() as agent, Pool(1, url=agent.url) as pool:
        with pytest.raises(ValueError):
            sse(pool, "go", **options)
        assert agent.received == []


def test_a_pools_turn_leaves_no_session_and_a_clients_own_stays():
    with closing(RecursiveServer()) as server, Pool(1, **server.options) as pool:
        assert list(events(sse(pool, "go")))[-1][0] == "done"
        assert server.sessions == {}
        list(sse(pool.client().send("go"), close_client=True))
        assert len(server.sessions) == 1


def test_sse_needs_no_extra():
    code = "import sys; sys.modules['werkzeug'] = None; from iflow_sync.web import sse, Gateway"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stderr.endswith("The gateway needs: pip install 'iflow_sync[serve]'\n")
