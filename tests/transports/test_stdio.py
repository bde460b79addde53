import threading

from iflow_sync._base.errors import AgentConnectionError

from .support import WAIT, Inbox, eventually, is_gone, posix_only


def test_all_output_comes_before_the_exit_error(launch, attach):
    process = launch("""
        import sys
        sys.stdout.buffer.writelines(b"%d\\n" % n for n in range(50_000))
        sys.stdout.buffer.write(b"unfinished")
        sys.exit("it broke")
    """)
    inbox = Inbox(attach(process))
    assert [inbox.next() for _ in range(50_000)] == [b"%d" % n for n in range(50_000)]
    assert inbox.next() == b"unfinished"
    error = inbox.next()
    assert isinstance(error, AgentConnectionError)
    assert (error.exit_status, error.stderr.strip()) == (1, "it broke")


def test_death_is_noticed_while_a_grandchild_holds_stdout(launch, attach):
    process = launch("""
        import subprocess, sys
        print(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(99)"]).pid)
        sys.exit(3)
    """)
    assert process.wait(WAIT)
    inbox = Inbox(attach(process))
    grandchild = int(inbox.next())
    assert inbox.next().exit_status == 3
    eventually(lambda: is_gone(grandchild))


@posix_only
def test_an_agent_that_closes_a_pipe_is_ended(launch, attach):
    for descriptor in (0, 1):
        process = launch(f"import os, time; print('up'); os.close({descriptor}); time.sleep(99)")
        inbox = Inbox(attach(process))
        assert inbox.next() == b"up"
        assert "still running" in str(inbox.ask(b"x" * 1_000_000))
        assert process.wait(WAIT)


def test_close_ends_an_agent_that_does_not_read(launch, attach):
    process = launch("import time; time.sleep(99)")
    inbox = Inbox(attach(process))
    inbox.transport.send(b"x" * 1_000_000)
    inbox.transport.close()
    assert not process.alive
    assert "was closed" in str(inbox.next())


def test_close_flushes(launch, attach):
    deaf = "import signal, sys; signal.signal(signal.SIGTERM, signal.SIG_IGN)"
    process = launch(f"{deaf}; print('up'); sys.exit(sys.stdin.read())")
    inbox = Inbox(attach(process))
    inbox.next()
    inbox.transport.send(b"last words")
    inbox.transport.close()
    assert "last words" in process.exit_error().stderr


def test_close_from_an_exit_callback(launch, attach):
    process, closed = launch("input()"), threading.Event()
    transport = Inbox(attach(process)).transport
    process.on_exit(lambda: (transport.close(), closed.set()))
    transport.send(b"go")
    assert closed.wait(WAIT)
