"""A pool bounds conversations, serves waiters in order and loses no slot."""

import gc
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest

from iflow_sync import AgentConnectionError, AgentError, AgentTimeoutError, Pool, query
from iflow_sync.testing import Delay, Echo, Fail, ScriptedAgent


def test_no_more_than_size_run_at_once_and_each_gets_its_own_answer(stage):
    running, most, lock = set(), [], threading.Lock()
    pool, is_full = Pool(3, **stage.script([Delay(0.01), Echo()]).options), threading.Event()

    def ask(number):
        with pool.client() as client:
            with lock:
                running.add(number)
                most.append(len(running))
                if len(running) == 3:
                    is_full.set()
            assert is_full.wait(60)
            reply = client.chat(f"p{number}")
            with lock:
                running.remove(number)
        return reply

    with pool, ThreadPoolExecutor(10) as threads:
        assert list(threads.map(ask, range(40))) == [f"p{number}" for number in range(40)]
    assert max(most) == 3


def test_waiters_are_served_in_order():
    pool, order, threads = Pool(1, agent="demo"), [], []
    first = pool.client()

    def wait(number):
        client = pool.client()
        order.append(number)
        client.close()

    for number in range(8):
        threads.append(threading.Thread(target=wait, args=[number]))
        threads[-1].start()
        while len(pool._slots._line) < number + 2:  # nothing public shows that it is in line
            threads[-1].join(0.001)
    first.close()
    for thread in threads:
        thread.join()
    assert order == list(range(8))


def test_a_full_pool_is_a_clear_error_and_no_ending_loses_a_slot(stage):
    pool = Pool(1, wait_timeout=0.05, **stage.script(Echo(), when={"fail": Fail("No")}).options)
    client = pool.client()
    for call in (lambda: pool.chat("a"), client.fork):
        with pytest.raises(AgentTimeoutError, match="wait_timeout") as caught:
            call()
        assert caught.value.phase == "pool"
    client.close()
    assert pool.client().chat("dropped") == "dropped"
    with pytest.raises(AgentError):
        pool.chat("fail")
    with pytest.raises(TypeError):
        pool.client(modle="x")
    assert pool.chat("b", model="other") == "b"


def test_warm_starts_the_agent_and_close_ends_only_the_pools():
    def children():
        return [child for child in psutil.Process().children() if child.cmdline() == agent.command]

    with ScriptedAgent() as agent:
        query("not the pool's", agent=agent.command)
        with Pool(4, agent=agent.command) as pool:
            assert len(children()) == 1
            pool.warm()
            assert len(children()) == 2
            client = pool.client()
            assert (client.chat("a"), len(children())) == ("a", 2)
        assert len(children()) == 1
        for call in (pool.chat, client.chat):
            with pytest.raises(AgentConnectionError, match="closed"):
                call("b")


@pytest.mark.parametrize("arguments", [{"size": 0}, {"wait_timeout": -1}, {"permission_mode": "x"}])
def test_bad_arguments_fail_at_once(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments))):
        Pool(**arguments)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_the_whole_pool():
    program = """
import os, iflow_sync
pool = iflow_sync.Pool(1, wait_timeout=0, agent="demo", auto_approve="execute")
held = pool.client()
held.connect()
if os.fork() == 0:
    print("child", pool.chat("a").ok, flush=True)
    pool.close()
    os._exit(0)
os.wait()
print("parent", held.chat("b").ok)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "child True\nparent True\n", result.stderr


def test_a_dropped_client_frees_its_slot_at_once_after_a_failure(stage):
    pool = Pool(1, wait_timeout=0, **stage.script(Echo(), when={"fail": Fail("No")}).options)
    gc.disable()
    try:
        with suppress(AgentError):
            pool.client().chat("fail")
        assert pool.chat("next") == "next"
    finally:
        gc.enable()


def test_a_turns_timeout_covers_the_wait_for_a_slot():
    pool = Pool(1, wait_timeout=None, agent="demo")
    with closing(pool.client()), pytest.raises(AgentTimeoutError, match="raise timeout=") as caught:
        pool.chat("Go", timeout=0.05)
    assert caught.value.phase == "pool"


def test_a_closed_pool_warms_nothing():
    pool = Pool(1, agent="demo")
    pool.close()
    with pytest.raises(AgentConnectionError, match="closed"):
        pool.warm()
