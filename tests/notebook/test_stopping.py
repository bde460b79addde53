"""The stop button, when it strikes in the user's own code."""

import pytest

from iflow_sync.testing import Hang, ScriptedAgent


@pytest.mark.parametrize("source", ["client.send('Go')", "(kept := client.stream('Go'))"])
def test_stop_in_a_loops_body_cancels_the_turn_and_a_break_does_not(kernel, source):
    with ScriptedAgent(["One", "Two", Hang()]) as agent:
        kernel.run(f"from iflow_sync import Client; client = Client(url={agent.url!r})")
        kernel.run(f"turn = {source}\nfor _ in turn: break")
        assert kernel.value("client.status") == "running"
        kernel.run("client.abort()")
        agent.wait_for("session/cancel")
        kernel.run(f"for _ in {source}: raise KeyboardInterrupt")
        kernel.run("for _ in client.messages(): pass")
        assert kernel.value("client.status") == "idle"
        kernel.run("client.close()")
