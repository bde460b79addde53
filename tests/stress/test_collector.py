"""The garbage collector runs on any thread, under any lock, so it must do no work of ours."""

import gc
import logging
import threading

from iflow_sync.testing import Hang


def test_a_collected_client_is_closed_on_another_thread(stage, caplog):
    caplog.set_level(logging.DEBUG, "iflow_sync")
    cycle = [stage.script(Hang()).client().send("Go")]
    cycle.append(cycle)
    stage.agent.wait_for("session/prompt")
    del cycle
    gc.collect()
    stage.agent.wait_for("session/close")
    (cancel,) = [record for record in caplog.records if "session/cancel" in record.getMessage()]
    assert cancel.thread != threading.get_ident()
