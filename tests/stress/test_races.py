"""Races that a stress run meets rarely, with their windows held open."""

import os
import threading

import pytest

from iflow_sync import AgentConnectionError, AgentError, Client, Pool, Run
from iflow_sync._backends.acp.link import Link
from iflow_sync._base.threads import Latch
from iflow_sync.testing import Fail, Hang, ScriptedAgent, ToolCall


def test_a_batch_whose_pool_closes_does_not_end_as_if_whole(monkeypatch):
    def close():
        agent.wait_for("session/prompt")
        pool.close()

    def set_late(event):
        if threading.current_thread() is closer:
            over.wait(10)
        set_now(event)

    over, set_now, closer = threading.Event(), Latch.set, threading.Thread(target=close)
    with ScriptedAgent(Hang()) as agent:
        pool = Pool(1, url=agent.url)
        replies = pool.map(["a", "b"], progress=False)
        (crew,) = pool._crews
        monkeypatch.setattr(crew._stopped, "set", lambda: set_late(crew._stopped))
        closer.start()
        try:
            with pytest.raises(AgentConnectionError, match="closed"):
                list(replies)
        finally:
            over.set()
            closer.join()


def test_a_variable_that_another_thread_removes_breaks_nothing(monkeypatch):
    listing = type(os.environ).__iter__
    monkeypatch.setattr(type(os.environ), "__iter__", lambda env: iter([*listing(env), "GONE_KEY"]))
    with ScriptedAgent("Hello", Fail("No")) as agent, Client(agent=agent.command) as client:
        assert client.chat("Hi") == "Hello"
        with pytest.raises(AgentError, match="No"):
            client.chat("Again")


def test_a_close_that_crosses_the_new_sessions_id_is_reported_as_a_close(monkeypatch):
    def release_late(link, **how):
        if threading.current_thread() is closer:
            is_closing.set()
            over.wait(10)
        release_now(link, **how)

    def close_meanwhile():
        closer.start()
        return str(is_closing.wait(10))

    is_closing, over, release_now = threading.Event(), threading.Event(), Link.release
    monkeypatch.setattr(Link, "release", release_late)
    with ScriptedAgent(results={"session/new": ToolCall("t", output=close_meanwhile)}) as agent:
        client = Client(url=agent.url)
        closer = threading.Thread(target=client.close)
        try:
            with pytest.raises(AgentConnectionError, match="closed"):
                client.chat("Go")
        finally:
            over.set()
            closer.join()


def test_ctrl_c_just_after_the_prompt_has_gone_cancels_the_turn(monkeypatch):
    def interrupt(run):
        raise KeyboardInterrupt

    monkeypatch.setattr(Run, "wait", interrupt)
    with ScriptedAgent(Hang()) as agent, Client(url=agent.url) as client:
        with pytest.raises(KeyboardInterrupt):
            client.chat("Go")
        assert agent.wait_for("session/cancel")["params"] == {"sessionId": "session-1"}
