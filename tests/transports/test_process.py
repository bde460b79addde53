import os
import queue
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from iflow_sync._base.errors import AgentConnectionError, AgentNotFoundError
from iflow_sync._transports.process import Process
from iflow_sync._transports.programs import find_on_windows, quote_for_cmd

from .support import WAIT, Inbox, bare_env, eventually, is_gone, posix_only, python

# Prints the ids of a family that ignores SIGTERM: itself, a child in another group, a child with
# neither our session nor our environment, and a daemon that has lost its parent.
FAMILY = """
import os, signal, subprocess, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sleep = ["/bin/sleep", "99"]
daemon = "sleep 99 >/dev/null & echo $!"
pids = [
    os.getpid(),
    subprocess.Popen(sleep, preexec_fn=os.setpgrp).pid,
    subprocess.Popen(sleep, start_new_session=True, env={}).pid,
    int(subprocess.check_output(daemon, shell=True, start_new_session=True)),
]
print(*pids)
time.sleep(99)
"""
OWNER = """
import os, sys
from iflow_sync._transports.process import Process
agent = Process([sys.executable, "-uc", sys.argv[1]], env=os.environ, cwd=".", scratch=sys.argv[2])
line = b""
while not line.endswith(b"\\n"):
    line += agent.stdout.read(999)
if not os.fork():
    os.read(int(sys.argv[3]), 1)
    os._exit(0)
os.write(1, line)
sys.stdin.read()
"""


@pytest.fixture
def scratch(tmp_path):
    folder = tmp_path / "草稿 $HOME 'folder'"
    folder.mkdir()
    (folder / "settings").touch()
    return folder


@posix_only
def test_close_ends_the_whole_tree_and_no_other(launch, attach, scratch):
    process, bystander = launch(FAMILY, scratch=str(scratch)), launch("input()")
    pids = [int(pid) for pid in Inbox(attach(process)).next().split()]
    assert process.memory() > psutil.Process(process.pid).memory_info().rss
    assert os.getsid(process.pid) == process.pid
    process.close(grace=0.1)
    assert [is_gone(pid) for pid in pids] == [True] * 4
    assert not psutil.pid_exists(process.pid)
    assert not scratch.exists()
    assert "SIGKILL" in str(process.exit_error())
    assert process.memory() == 0
    assert bystander.alive


@posix_only
@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_nothing_outlives_the_owner_even_if_its_fork_does(scratch, cleanup, ending):
    hold, release = os.pipe()
    cleanup.callback(os.close, hold)
    cleanup.callback(os.close, release)
    command = [*python(OWNER), FAMILY, str(scratch), str(hold)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "pass_fds": [hold]}
    with subprocess.Popen(command, env=bare_env(), start_new_session=True, **pipes) as owner:
        pids = [int(pid) for pid in owner.stdout.readline().split()]
        assert len(pids) == 4
        pids += [c.pid for c in psutil.Process(owner.pid).children() if OWNER not in c.cmdline()]
        if ending == "kill":
            owner.send_signal(signal.SIGKILL)
    eventually(lambda: all(map(is_gone, pids)) and not scratch.exists())


def test_the_agent_outlives_the_thread_that_started_it(launch, attach):
    with ThreadPoolExecutor() as pool:
        process = pool.submit(launch, "print(input())").result()
    assert Inbox(attach(process)).ask(b"still here").strip() == b"still here"


def test_exit_callbacks_run_once_whenever_they_are_added(launch):
    process, calls = launch("input()"), queue.SimpleQueue()
    process.on_exit(lambda: calls.put("early"))
    assert process.alive
    assert not process.wait(0)
    process.close()
    process.on_exit(lambda: calls.put("late"))
    assert [calls.get_nowait() for _ in range(calls.qsize())] == ["early", "late"]


def test_the_tail_is_bounded_and_starts_at_a_line(launch):
    code = "import sys\nfor n in range(30_000): print('line', n)\nsys.exit('the end')"
    process = launch(code, pipes=False)
    assert process.wait(WAIT)
    error = process.exit_error()
    assert error.stderr.startswith("line ")
    assert len(error.stderr) <= 16 * 1024
    assert "exited with status 1" in str(error)
    assert str(error).endswith("line 29999\nthe end")


@posix_only
def test_the_program_comes_from_the_given_path_and_sees_only_the_given_variables(
    scratch, cleanup, monkeypatch
):
    monkeypatch.setenv("OURS", "leaked")
    program = scratch / "代理 one"
    program.write_text('#!/bin/sh\necho "$OURS|$1"')
    program.chmod(0o755)
    process = Process([program.name, "$x; y"], env={"PATH": str(scratch)}, cwd="/", pipes=False)
    cleanup.callback(process.close)
    assert process.wait(WAIT)
    assert process.exit_error().stderr == "|$x; y\n"


def test_a_missing_program_leaves_no_scratch(scratch):
    with pytest.raises(AgentNotFoundError, match="no-such-agent"):
        Process(["no-such-agent"], env=bare_env(), cwd=".", scratch=str(scratch))
    assert not scratch.exists()


@posix_only
def test_a_missing_interpreter(tmp_path):
    program = tmp_path / "agent"
    program.write_text("#!/no/such/interpreter\n")
    program.chmod(0o755)
    with pytest.raises(AgentNotFoundError, match="interpreter"):
        Process([str(program)], env={}, cwd=".")


def test_a_missing_folder(tmp_path):
    with pytest.raises(AgentConnectionError, match="no such folder"):
        Process([sys.executable], env={}, cwd=str(tmp_path / "missing"))


def test_windows_finds_the_cmd_shim_and_not_the_shell_script(scratch):
    for name in ("qwen", "qwen.cmd"):
        (scratch / name).touch()
    assert find_on_windows("qwen", ["", f'"{scratch}"']) == str(scratch / "qwen.cmd")
    assert find_on_windows(str(scratch / "qwen"), []) == str(scratch / "qwen.cmd")


def test_arguments_stay_text_under_cmd():
    assert quote_for_cmd(["代理 a.cmd", "a&b", "", "C:\\"]) == '"代理 a.cmd" "a&b" "" "C:\\\\"'
    for word in ('a"b', "%PATH%", "a\nb"):
        with pytest.raises(ValueError, match="would interpret"):
            quote_for_cmd(["a.cmd", word])
