"""Races that a stress run meets rarely, with their windows held open."""

import os
import threading

import pytest

from iflow_sync import AgentConnectionError, AgentError, Client, Pool
from iflow_sync._base.threads import Latch
from iflow_sync.testing import Fail, Hang, ScriptedAgent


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
