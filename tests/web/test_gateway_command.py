import os
import shlex
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import psutil
import pytest
from waitress.trigger import trigger

from iflow_sync import AgentConnectionError, AuthError, Client
from iflow_sync.testing import Hang, ScriptedAgent
from iflow_sync.web import Gateway
from iflow_sync.web._server import Server

from ..real.support import is_alive
from .example_sites import until

SERVE = [sys.executable, "-m", "iflow_sync", "serve", "--port", "0"]


@contextmanager
def serving(*flags, **variables):
    environment = {**os.environ, **variables}
    with subprocess.Popen(
        [*SERVE, *flags], stdout=-1, stderr=-1, text=True, env=environment
    ) as process:
        try:
            url, token = (process.stdout.readline().split()[-1] for _ in range(2))
            yield process, url, token
        finally:
            process.kill()


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGTERM to catch")
def test_sigterm_ends_the_streams_and_the_agents():
    with (
        ScriptedAgent(["a", Hang()]) as agent,
        serving("--agent", shlex.join(agent.command)) as (process, url, token),
        Client(url=url, protocol="chat", api_key=token) as client,
    ):
        assert url.startswith("http://127.0.0.1:")
        with pytest.raises(AuthError):
            Client(url=url, protocol="chat").connect()
        pieces = client.stream("go")
        assert next(pieces) == "a"
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGTERM)
        with pytest.raises(AgentConnectionError, match="lost its agent"):
            list(pieces)
        assert process.wait(20) == 0
        assert "Traceback" not in process.stderr.read()
        assert children and until(lambda: not any(map(is_alive, children)))


def test_a_given_token_is_not_printed_nor_passed_to_the_agent():
    with serving("--agent", "demo", IFLOW_SYNC_TOKEN="given-token") as (process, url, printed):
        assert printed == "IFLOW_SYNC_TOKEN"
        with Client(url=f"{url}/agui", protocol="agui", api_key="given-token") as client:
            assert "hello" in client.chat("hello")
            children = psutil.Process(process.pid).children(recursive=True)
            (demo,) = (c for c in children if "iflow_sync.testing.demo" in c.cmdline())
            assert "given-token" not in demo.environ().values()


def test_a_missing_agent_is_reported_before_serving():
    result = subprocess.run([*SERVE, "--agent", "./absent"], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (3, "")


def test_closing_writes_to_no_closed_pipe(monkeypatch):
    def pull_after_a_requests_own(self):
        pull(self)
        closed.wait(0.2)  # which only a server that closes too soon ends early
        pull(self)
        pulls.append(closed.is_set())

    pull, close, closed, pulls = trigger._physical_pull, trigger._close, threading.Event(), []
    monkeypatch.setattr(trigger, "_physical_pull", pull_after_a_requests_own)
    monkeypatch.setattr(trigger, "_close", lambda self: (close(self), closed.set()))
    Server(Gateway(agent="demo"), "127.0.0.1", 0).close()
    assert pulls == [False]
