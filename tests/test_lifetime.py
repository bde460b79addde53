"""Nothing is left behind, and agents are reused while conversations are not."""

import gc
import os
import subprocess
import sys
import textwrap
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from iflow_sync import AgentError, AgentNotFoundError, Client, Pool, query
from iflow_sync.testing import Echo, Exit, Fail, Hang, ScriptedAgent

PRELUDE = """
import gc, os, sys, threading, time, psutil
from iflow_sync import *
options = eval(sys.argv[1])

def footprint():
    me = psutil.Process()
    return threading.active_count(), me.num_fds(), len(me.children(recursive=True))

def settles_at(expected):
    for _ in range(1000):
        if footprint() == expected:
            return
        time.sleep(0.01)
    raise AssertionError((footprint(), expected, threading.enumerate()))
"""

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and descriptors")


def start(stage, program):
    options = {**stage.options, "cwd": str(stage.cwd)}
    command = [
        sys.executable,
        "-W",
        "ignore",
        "-c",
        PRELUDE + textwrap.dedent(program),
        repr(options),
    ]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def run(stage, program):
    with start(stage, program) as process:
        output, errors = process.communicate(timeout=60)
    assert (process.returncode, errors) == (0, "")
    return output


def are_gone(processes):
    deadline = time.monotonic() + 10
    while processes and time.monotonic() < deadline:
        _, processes = psutil.wait_procs(processes, timeout=0.05)
        try:
            processes = [p for p in processes if p.status() != psutil.STATUS_ZOMBIE]
        except psutil.NoSuchProcess:
            continue
    return not processes


@posix
def test_close_and_garbage_collection_release_everything(stage):
    stage.script(Echo(), when={"hang": Hang(), "die": Exit(1)})
    program = """
        before = footprint()
        options.update(keep_warm=0, timeout=60)
        with Client(**options) as client:
            client.send("hang")
        settles_at(before)
        reply = Client(**options).chat("kept")
        settles_at(before)
        client = Client(**options)
        try:
            client.chat("die")
        except AgentConnectionError:
            settles_at(before)
        options.update(keep_warm=0.05)
        query("warm", **options)
        settles_at(before)
        print(reply)
    """
    assert run(stage, program) == "kept\n"


def test_a_run_or_a_generator_keeps_its_client_and_a_reply_or_an_error_does_not(stage):
    stage.script(Echo(), when={"fail": Fail("No")})
    assert stage.client().send("a").wait() == "a"
    assert list(stage.client().stream("b")) == ["b"]

    class View:
        def __init__(self):
            self.client = stage.client(on_usage=self.note, on_permission_request=self.note)

        def note(self, value):
            pass

    view = View()
    reply = view.client.chat("c")
    with pytest.raises(AgentError):
        view.client.chat("fail")
    error, reference = view.client.error, weakref.ref(view.client)
    del view
    gc.collect()
    assert (reference(), reply, type(error)) == (None, "c", AgentError)


@pytest.mark.parametrize("stage", ["stdio"], indirect=True)
@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_no_agent_outlives_python(stage, ending):
    program = """
        busy = Client(**options)
        busy.send("hang")
        query("idle", env={"OTHER": "1"}, **options)
        print(*(child.pid for child in psutil.Process().children(recursive=True)), flush=True)
        os.kill(os.getpid(), 9) if ENDING == "kill" else None
    """
    with start(
        stage.script(Echo(), when={"hang": Hang()}), program.replace("ENDING", repr(ending))
    ) as process:
        pids = list(map(int, process.stdout.readline().split()))
        process.wait(30)
    assert len(pids) >= 2
    assert are_gone([process for process in psutil.process_iter() if process.pid in pids])


@posix
def test_a_forked_child_has_its_own_agents_and_leaves_the_parents_alone(stage):
    program = """
        live, unused = Client(**options), Client(**options)
        live.chat("before")
        query("warm", **options)
        if os.fork() == 0:
            try:
                live.chat("child")
            except AgentConnectionError as error:
                print("forked" in str(error), unused.chat("new"), query("own", **options))
            live.close()
            sys.exit()
        os.wait()
        print(live.chat("after"), query("still", **options))
    """
    assert run(stage.script(Echo()), program) == "True new own\nafter still\n"


@posix
@pytest.mark.parametrize("module", ["iflow_sync._backends.acp.link", "iflow_sync._agents.demo"])
def test_a_fork_in_the_middle_of_another_threads_first_call_does_not_hang(stage, module):
    program = """
        import signal
        parent, reached, go_on = os.getpid(), threading.Event(), threading.Event()

        def hold(event, arguments):
            is_it = event == "exec" and FILE in getattr(arguments[0], "co_filename", "")
            if is_it and os.getpid() == parent:
                reached.set()
                go_on.wait()

        sys.addaudithook(hold)
        first = threading.Thread(target=lambda: print(query("parent", **options)))
        first.start()
        reached.wait()
        if os.fork() == 0:
            signal.alarm(30)
            print(query("child", **options, keep_warm=0), flush=True)
            os._exit(0)
        os.wait()
        go_on.set()
        first.join()
    """.replace("FILE", repr(module.replace(".", "/")))
    assert run(stage.script(Echo()), program) == "child\nparent\n"


@pytest.fixture
def agent():
    with ScriptedAgent(Echo(), when={"die": Exit(1)}) as agent:
        yield agent


def starts(agent):
    return sum(frame.get("method") == "initialize" for frame in agent.received)


def test_later_calls_reuse_the_agent_in_new_conversations(agent):
    replies = [query("a", agent=agent.command), Client(agent=agent.command).chat("b")]
    assert (starts(agent), len({reply.session_id for reply in replies})) == (1, 2)
    assert agent.wait_for("session/close", count=2)


def test_concurrent_conversations_share_a_warm_agent(agent):
    query("warm", agent=agent.command)
    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda n: query(f"p{n}", agent=agent.command), range(40)))
    assert (replies, starts(agent)) == ([f"p{n}" for n in range(40)], 1)


def test_other_settings_get_another_agent(agent, tmp_path, monkeypatch):
    query("a", agent=agent.command)
    query("a", agent=agent.command, env={"TENANT": "b"})
    query("a", agent=agent.command, cwd=tmp_path)
    query("a", agent=agent.command, keep_warm=0)
    monkeypatch.setenv("TENANT", "c")
    query("a", agent=agent.command)
    assert starts(agent) == 5


def test_an_unknown_agent_is_never_shared():
    with ScriptedAgent(results={"initialize": {"agentInfo": None}}) as agent:
        assert [query(prompt, agent=agent.command) for prompt in "ab"] == ["a", "b"]
        assert starts(agent) == 2


def test_a_dead_agent_is_replaced(agent):
    before = set(psutil.Process().children())
    query("a", agent=agent.command)
    for child in set(psutil.Process().children()) - before:
        if child.cmdline() == agent.command:
            child.kill()
    assert (query("b", agent=agent.command), starts(agent)) == ("b", 2)


def test_an_agent_is_recycled_after_many_conversations(agent):
    for _ in range(501):
        query("a", agent=agent.command)
    assert starts(agent) == 2


def test_a_conversation_is_not_resumed_where_a_stale_copy_is_held():
    capabilities = {"agentCapabilities": {"loadSession": True}}
    with ScriptedAgent(results={"initialize": capabilities}) as agent:
        session_id = query("a", agent=agent.command).session_id
        assert query("b", agent=agent.command, session_id=session_id) == "b"
        assert starts(agent) == 2


def test_a_command_runs_in_an_agent_that_nobody_else_has_or_will_have(agent):
    with Client(agent=agent.command) as first, Client(agent=agent.command) as second:
        session_id = second.chat("before").session_id
        assert starts(agent) == 1
        assert second.command("model", "other").session_id == session_id
        assert [entry.text for entry in second.history()][::2] == ["before", "/model other"]
        assert (first.command("model"), starts(agent)) == ("/model", 2)
    assert (query("later", agent=agent.command), starts(agent)) == ("later", 3)


def test_a_with_block_that_cannot_connect_gives_its_slot_back():
    pool = Pool(1, wait_timeout=0, agent=["no-such-agent"])
    for client in (pool.client() for _ in range(2)):
        with pytest.raises(AgentNotFoundError), client:
            pass


def test_history_keeps_no_second_copy_of_an_old_reply(stage):
    client = stage.script(Echo()).client()
    first = weakref.ref(client.chat("one"))
    client.chat("two")
    gc.collect()
    assert first() is None
    assert [entry.text for entry in client.history()] == ["one", "one", "two", "two"]
