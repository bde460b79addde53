import gc
import signal

import pytest

import iflow_sync
from iflow_sync import Client
from iflow_sync.testing import ScriptedAgent


def pytest_configure():
    """A shell's background job ignores Ctrl-C, and so would every program that a test starts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    """Walking the large libraries that the tests import would stall every thread for long."""
    gc.freeze()


@pytest.fixture(autouse=True)
def _own_settings(monkeypatch):
    """Keep the developer's choice of agent out, and each test's warm agents to itself."""
    for name in ("IFLOW_SYNC_URL", "IFLOW_SYNC_AGENT", "IFLOW_SYNC_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    yield
    iflow_sync.close_idle_agents()


class Stage:
    """Makes scripted agents, and clients that reach them over one transport."""

    def __init__(self, transport, cwd):
        self.transport = transport
        self.cwd = cwd
        self.agents = []

    def script(self, *turns, **faults):
        self.agent = ScriptedAgent(*turns, **faults)
        self.agents.append(self.agent)
        return self

    @property
    def options(self):
        if self.transport == "stdio":
            return {"agent": self.agent.command, "cwd": self.cwd}
        return {"url": self.agent.url, "cwd": self.cwd}

    def client(self, **options):
        return Client(**{**self.options, **options})


@pytest.fixture(params=["websocket", "stdio"])
def stage(request, tmp_path):
    stage = Stage(request.param, tmp_path)
    yield stage
    gc.collect()
    iflow_sync.close_idle_agents()
    for agent in stage.agents:
        agent.close()
