"""Which agent a set of options means, and starting one on a port."""

import json
import os
import socket
import sys

import pytest

from iflow_sync import (
    AgentConnectionError,
    AgentNotFoundError,
    AgentTimeoutError,
    Client,
    UnsupportedOptionError,
    query,
)
from iflow_sync.testing import ScriptedAgent

from .ports import quiet_port

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the stand-in programs are scripts")

# Notes how it was started, then passes stdio or a port on to the scripted agent.
STAND_IN = """#!{python}
import json, os, socket, sys, threading
with open({log!r}, "a") as log:
    print(json.dumps([os.path.basename(sys.argv[0]), sys.argv[1:], dict(os.environ)]), file=log)
if "--port" not in sys.argv:
    os.execv({command!r}[0], {command!r})
{before_listening}
def pump(source, target):
    while data := source.recv(65536):
        target.sendall(data)
    target.shutdown(socket.SHUT_WR)
server = socket.create_server(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])))
while True:
    ends = server.accept()[0], socket.create_connection(("127.0.0.1", {port}))
    for pair in (ends, ends[::-1]):
        threading.Thread(target=pump, args=pair).start()
"""


class Machine:
    """A PATH and a HOME that hold only what a test puts there."""

    def __init__(self, folder, agent):
        self.folder, self.agent, self.log = folder, agent, folder / "starts"

    def install(self, *programs, before_listening=""):
        for program in programs:
            (path := self.folder / program).write_text(
                STAND_IN.format(
                    python=sys.executable,
                    log=str(self.log),
                    command=self.agent.command,
                    port=self.agent.url.split(":")[2].split("/")[0],
                    before_listening=before_listening,
                )
            )
            path.chmod(0o755)

    @property
    def starts(self):
        return list(map(json.loads, self.log.read_text().splitlines())) if self.log.exists() else []

    @property
    def programs(self):
        return [start[0] for start in self.starts]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    (folder := tmp_path / "程序 bin").mkdir()
    for name in list(os.environ):
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    with ScriptedAgent("Hello") as agent:
        yield Machine(folder, agent)


def test_with_nothing_installed_the_error_says_how_to_install(machine):
    with pytest.raises(AgentNotFoundError, match=r"npm install -g @qwen-code/qwen-code"):
        Client().chat("Hi")
    with pytest.raises(AgentNotFoundError, match="opencode-ai"):
        Client(agent="opencode").connect()
    with pytest.raises(AgentNotFoundError, match="qodercli"):
        Client(agent=["qodercli", "--acp"]).connect()
    with pytest.raises(ValueError, match="qwen"):
        Client(agent="qodercli --acp").connect()


def test_the_first_installed_is_started_but_not_an_iflow_without_an_endpoint(machine):
    machine.install("iflow", "qwen", "gemini")
    assert Client().chat("Hi") == "Hello"
    Client(base_url="http://127.0.0.1:9/v1", api_key="sk-123456", model="m").connect()
    assert machine.programs == ["qwen", "iflow"]
    assert not any("--port" in arguments for _, arguments, _ in machine.starts)


def test_the_environment_chooses_unless_the_program_does(machine, monkeypatch):
    machine.install("qwen", "other")
    monkeypatch.setenv("IFLOW_SYNC_AGENT", "other --acp")
    query("Hi")
    monkeypatch.setenv("IFLOW_SYNC_URL", machine.agent.url)
    query("Hi")
    query("Hi", agent="qwen")
    assert machine.programs == ["other", "qwen"]
    assert len(machine.agent.prompts) == 3


def test_a_key_by_itself_goes_to_no_other_agent(machine, monkeypatch):
    machine.install("qwen")
    with pytest.raises(AgentNotFoundError, match="iflow"):
        query("Hi", api_key="sk-123456")
    monkeypatch.setenv("IFLOW_SYNC_AGENT", "qwen")
    with pytest.raises(UnsupportedOptionError, match="api_key"):
        query("Hi", api_key="sk-123456")
    assert machine.starts == []


def test_the_agent_gets_the_environment_that_was_asked_for_and_no_key_in_its_arguments(
    machine, monkeypatch
):
    machine.install("qwen")
    monkeypatch.setenv("INHERITED", "1")
    query("Hi", agent="qwen", env={"GIVEN": "2"}, api_key="sk-123456")
    query("Hi", agent="qwen", env={"GIVEN": "2"}, inherit_env=False)
    (_, arguments, full), (_, _, bare) = machine.starts
    assert (full["INHERITED"], full["GIVEN"], bare["GIVEN"]) == ("1", "2", "2")
    assert "INHERITED" not in bare
    assert bare["QWEN_USAGE_STATISTICS_ENABLED"] == "false"
    assert "sk-123456" not in " ".join(arguments)


def test_a_busy_port_is_passed_over_and_its_owner_never_spoken_to(machine):
    machine.install("qwen")
    with socket.create_server(("127.0.0.1", quiet_port())) as busy:
        with Client(process_start_port=busy.getsockname()[1]) as client:
            assert client.chat("Hi") == "Hello"
        busy.setblocking(False)
        with pytest.raises(BlockingIOError):
            busy.accept()


def test_a_loopback_url_starts_an_agent_only_when_asked_to_and_nothing_listens(machine):
    machine.install("qwen")
    port = quiet_port()
    url = f"ws://127.0.0.1:{port}/acp"
    with pytest.raises(AgentConnectionError):
        query("Hi", url=url)
    query("Hi", url=machine.agent.url, auto_start_process=True)
    assert machine.starts == []
    assert query("Hi", url=url, auto_start_process=True) == "Hello"
    assert str(port) in machine.starts[0][1]
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_an_agent_that_dies_or_never_listens_is_reported(machine):
    machine.install("qwen", before_listening="sys.exit('no licence')")
    with pytest.raises(AgentConnectionError, match="no licence") as caught:
        query("Hi", process_start_port=0)
    assert caught.value.exit_status == 1
    machine.install("qwen", before_listening="threading.Event().wait()")
    with pytest.raises(AgentTimeoutError) as caught:
        query("Hi", process_start_port=0, connect_timeout=0.5)
    assert caught.value.phase == "start"


@pytest.mark.parametrize(
    ("options", "error", "wording"),
    [
        ({"url": "http://127.0.0.1:9"}, ValueError, "protocol="),
        ({"url": "ws://127.0.0.1:9", "agent": "qwen"}, UnsupportedOptionError, "agent="),
        ({"auto_start_process": False, "agent": "qwen"}, UnsupportedOptionError, "localhost:8090"),
        ({"agent": "demo", "process_start_port": 0}, UnsupportedOptionError, "port"),
        ({"agent": "demo", "headers": {"A": "b"}}, UnsupportedOptionError, "url="),
    ],
)
def test_options_that_contradict_each_other_are_refused(machine, options, error, wording):
    with pytest.raises(error, match=wording):
        query("Hi", **options)


def test_the_demo_does_not_import_from_the_working_folder(machine, tmp_path):
    (tmp_path / "attrs.py").write_text("raise SystemExit(9)")
    reply = query("Hi", agent="demo")
    assert "scripted" in reply
    assert "attrs.py" in reply
    assert (len(reply.denied), bool(reply.plan), reply.usage) == (1, True, None)
