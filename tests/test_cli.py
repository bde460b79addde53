"""`iflow-sync`, as a subprocess and on a terminal."""

import json
import os
import select
import shlex
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from iflow_sync.testing import (
    Echo,
    Exit,
    Fail,
    Hang,
    Plan,
    Request,
    ScriptedAgent,
    Stop,
    Text,
    Thought,
    Tokens,
    ToolCall,
)
from tests.http.servers import Server

COMMAND = [sys.executable, "-m", "iflow_sync"]
ESCAPES = "a\x1b]0;title\x07\x9b2Jb"
SHELL = ToolCall(
    "shell", {"command": "make all"}, kind="execute", allowed="Ran.", denied="Did not."
)

posix = pytest.mark.skipif(sys.platform == "win32", reason="Needs signals, a pty or a shell.")


@pytest.fixture(autouse=True)
def bare_environment(tmp_path, monkeypatch):
    for name in os.environ.keys() - {"SYSTEMROOT", "PYTHONPATH", "LD_LIBRARY_PATH"}:
        monkeypatch.delenv(name)
    (tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def script(stack):
    return lambda *turns, **keywords: stack.enter_context(ScriptedAgent(*turns, **keywords))


@pytest.fixture
def start(stack):
    def start(*arguments, command=COMMAND, **streams):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        child = stack.enter_context(subprocess.Popen([*command, *arguments], **pipes | streams))
        stack.callback(child.kill)
        return child

    return start


def run(*arguments, input=""):
    return subprocess.run(
        [*COMMAND, *arguments], input=input, capture_output=True, encoding="utf-8", timeout=60
    )


def test_the_demo_answers():
    result = run("chat", "--agent", "demo", "Hello")
    assert (result.returncode, "scripted demo" in result.stdout) == (0, True)


def test_start_up_loads_nothing_heavy():
    code = "import sys, iflow_sync._cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"requests", "cattrs", "psutil", "websocket", "asyncio"}.intersection(loaded)


def test_the_answer_is_on_stdout_and_activity_on_stderr(script):
    agent = script([Thought("hm"), Plan(["Build"]), "好", SHELL, Tokens(1200, 3)])
    result = run("chat", "--url", agent.url, "Go")
    assert (result.returncode, result.stdout) == (0, "好\n\nDid not.\n")
    for expected in ("[ ] Build", "* shell: make all", "--auto-approve shell", "1,200 tokens in"):
        assert expected in result.stderr
    result = run("chat", "--url", agent.url, "--auto-approve", "edit,execute", "-q", "Go")
    assert (result.stdout, result.stderr) == ("好\n\nRan.\n", "")


@pytest.mark.parametrize(
    ("arguments", "prompt"), [([], "data 好"), (["-"], "data 好"), (["Read"], "Read\n\ndata 好")]
)
def test_piped_input(script, arguments, prompt):
    assert run("chat", "--url", script().url, *arguments, input="data 好").stdout == prompt + "\n"


def test_a_silent_stdin_does_not_hang(script, start):
    child = start("chat", "--url", script().url, "Alone")
    assert child.wait(60) == 0
    assert child.stdout.read().strip() == b"Alone"
    assert b"--stdin" in child.stderr.read()


@pytest.mark.parametrize(("unit", "times", "why"), [(b"\xff", 1, b"UTF-8"), (b"y", 2**26, b"MiB")])
def test_bad_piped_input_is_refused(start, unit, times, why):
    child = start("chat", "--agent", "demo", "Read")
    assert why in child.communicate(unit * times)[1]
    assert child.returncode == 2


def test_json_files_and_resuming(script, tmp_path):
    agent = script("First", "Second")
    (tmp_path / "notes.txt").write_text("Remember this")
    first = json.loads(run("chat", "--url", agent.url, "--json", "-f", "notes.txt", "Go").stdout)
    assert (first["text"], first["ok"]) == ("First", True)
    assert "Remember this" in json.dumps(agent.wait_for("session/prompt"))
    resumed = run("chat", "--url", agent.url, "--resume", first["session_id"], "More")
    assert resumed.stdout == "Second\n"


@pytest.mark.parametrize(
    ("step", "code", "name"),
    [
        (Fail("It broke\nin two lines"), 1, "AgentError"),
        (Exit(), 4, "AgentConnectionError"),
        (Fail("Authentication required", code=-32000), 5, "AuthError"),
        (Fail("429 Too Many Requests"), 6, "RateLimitError"),
        (Hang(), 7, "AgentTimeoutError"),
        (Stop("max_tokens"), 8, "IncompleteReplyError"),
    ],
)
def test_a_failure_has_its_code_and_one_line(script, step, code, name):
    result = run("chat", "--url", script(["So far", step]).url, "--idle-timeout=2", "--json", "Go")
    reply = json.loads(result.stdout)
    assert (result.returncode, reply["text"], reply["error"]["name"]) == (code, "So far", name)
    assert result.stderr.startswith("iflow-sync: ")
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "code", "advice"),
    [
        ("", 2, "--help"),
        ("chat --agent qwen Go", 3, "npm install"),
        ("chat --agent nobody Go", 2, "no agent 'nobody'"),
        ("chat --agent demo", 2, "empty"),
        ("chat --agent demo --timeout 0 Go", 2, "--timeout"),
        ("chat --agent demo --cwd nowhere Go", 2, "--cwd names"),
        ("chat --agent demo --file nothing Go", 2, "nothing"),
        ("chat --agent demo --resume nothing Go", 2, "nothing"),
        ("chat --ssh=-v --agent qwen Go", 2, "--ssh"),
        ("chat --api-key sk-0123456789 Go", 2, "--api-key-env"),
        ("chat --api-key-env sk-0123456789 Go", 2, "environment variable"),
    ],
)
def test_a_mistake_gets_one_line_of_advice(arguments, code, advice):
    result = run(*arguments.split())
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (code, "", 1)
    assert advice in result.stderr
    assert "sk-0" not in result.stderr


def test_a_header_comes_from_the_environment(script, monkeypatch):
    monkeypatch.setenv("LOGIN", "Bearer sesame")
    url = script(token="sesame").url
    assert run("chat", "--url", url, "--header-env", "Authorization=LOGIN", "In").stdout == "In\n"


def test_escape_sequences_reach_only_a_file(script, start, tmp_path):
    call = ToolCall(ESCAPES, title=ESCAPES, ask=True)
    url = script([ESCAPES, Plan([ESCAPES]), call, Fail(ESCAPES)]).url
    text, data = run("chat", "--url", url, "Go"), run("chat", "--url", url, "--json", "Go")
    assert not set("\x1b\x07\x9b").intersection(text.stdout + text.stderr + data.stdout)
    assert json.loads(data.stdout)["text"] == ESCAPES
    with open(tmp_path / "answer", "w") as file:
        start("chat", "--url", url, "Go", stdout=file).communicate()
    assert (tmp_path / "answer").read_text("utf-8") == ESCAPES + "\n"


@posix
def test_a_closed_pipe_ends_quietly(script, start):
    agent = script([Text("line\n" * 100, repeat=1000), Hang()])
    child = start("chat", "--url", agent.url, "Go", stdin=subprocess.DEVNULL)
    assert child.stdout.readline() == b"line\n"
    child.stdout.close()
    assert (child.wait(60), child.stderr.read()) == (141, b"")


@posix
def test_ctrl_c_cancels_the_turn(script, start):
    agent = script(["So far\n", Hang()])
    child = start("chat", "--url", agent.url, "Go", stdin=subprocess.DEVNULL)
    assert child.stdout.readline() == b"So far\n"
    child.send_signal(signal.SIGINT)
    assert (child.wait(60), child.stderr.read()) == (130, b"Stopped.\n")
    assert agent.wait_for("session/cancel")


class Terminal:
    # Makes the pty the controlling terminal, which is what turns Ctrl-C into a signal.
    LOGIN = (
        "import fcntl, os, sys, termios; os.setsid(); fcntl.ioctl(2, termios.TIOCSCTTY, 0); "
        "os.execv(sys.argv[1], sys.argv[1:])"
    )

    def __init__(self, start, stack, *arguments, typed_ahead="", **streams):
        self._master, slave = os.openpty()
        stack.callback(os.close, self._master)
        stack.callback(os.close, slave)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave) | streams
        command = [sys.executable, "-c", self.LOGIN, *COMMAND]
        self.type(typed_ahead)
        self.child = start("chat", *arguments, command=command, **streams)
        self._unread = b""

    def expect(self, text):
        """Wait for `text`, and return what came before it."""
        while text.encode() not in self._unread:
            assert select.select([self._master], [], [], 30)[0], self._unread
            self._unread += os.read(self._master, 4096)
        before, _, self._unread = self._unread.partition(text.encode())
        return before.decode()

    def type(self, keys):
        os.write(self._master, keys.encode())


@pytest.fixture
def terminal(start, stack):
    return lambda agent, *more, **streams: Terminal(
        start, stack, "--url", agent.url, *more, **streams
    )


@posix
def test_an_approval_shows_the_command_while_stdin_is_a_pipe(script, terminal):
    call = ToolCall("shell", {"command": f"one\r{ESCAPES}\u202e\ntwo"}, allowed="Ran.")
    screen = terminal(script(call), "Go", stdin=subprocess.DEVNULL)
    shown = screen.expect("Allow shell? [y/N] ")
    assert r"| command: one\ra\x1b]0;title\x07\x9b2Jb\u202e" + "\r\n  | two" in shown
    screen.type("what\n")
    screen.expect("[y/N] ")
    screen.type("y\n")
    screen.expect("Ran.")
    assert screen.child.wait(60) == 0


@posix
def test_an_approval_shows_the_diff_and_ignores_what_was_typed_ahead(script, terminal):
    edit = ToolCall("edit", kind="edit", diff=("a.txt", "old", "new"), denied="Left alone.")
    screen = terminal(script(edit), "Go", typed_ahead="y\n")
    assert "| -old\r\n  | +new" in screen.expect("[y/N] ")
    screen.type("\n")
    screen.expect("Left alone.")


@posix
def test_a_conversation_outlives_ctrl_c_and_errors(script, terminal):
    agent = script(["You said ", Echo()], when={"wait": Hang(), "run": SHELL, "fail": Fail("Oops")})
    screen = terminal(agent)
    for prompt, sign in (("wait", "Working"), ("run", "[y/N] ")):
        screen.expect("> ")
        screen.type(f"{prompt}\n")
        screen.expect(sign)
        screen.type("\x03")
        screen.expect("Stopped.")
    for prompt, answer in (("fail", "Oops"), ("hello", "You said hello")):
        screen.expect("> ")
        screen.type(f"{prompt}\n")
        screen.expect(answer)
    screen.expect("> ")
    screen.type("\x04")
    screen.expect("--resume session-1")
    assert screen.child.wait(60) == 0
    assert agent.prompts == ["wait", "run", "fail", "hello"]


@posix
def test_a_conversation_outlives_a_missing_file_and_a_busy_server(terminal):
    with closing(Server(lambda request: request.send_error(503))) as server:
        screen = terminal(server, "--protocol", "agui", "--file", "gone.txt")
        for complaint in ("gone.txt", "503", "503"):
            screen.expect("> ")
            screen.type("hello\n")
            screen.expect(complaint)
        screen.expect("> ")
        screen.type("/exit\n")
        assert screen.child.wait(60) == 0


@posix
def test_a_question_is_answered_by_number(script, terminal):
    options = [{"label": "Red"}, {"label": "Blue"}]
    question = {"question": "Which colour?", "header": "Colour", "options": options}
    agent = script(
        [Request("_iflow/user/questions", {"questions": [question]}), "Thanks."],
        results={"initialize": {"agentInfo": {"name": "iflow-agent"}}},
    )
    screen = terminal(agent, "Go")
    assert "2. Blue" in screen.expect("your own answer: ")
    screen.type("2\n")
    screen.expect("Thanks.")
    assert "Blue" in json.dumps([frame.get("result") for frame in agent.received])


@pytest.fixture
def install(script, tmp_path):
    def install(program, **keywords):
        agent, path = script(**keywords), tmp_path / "bin" / program
        path.write_text(f"#!/bin/sh\nexec {shlex.join(agent.command)}\n")
        path.chmod(0o755)
        return agent

    return install


def test_doctor_with_nothing_installed():
    result = run("doctor")
    assert (result.returncode, result.stdout.count("not installed")) == (3, 6)
    assert "npm install -g opencode-ai" in result.stdout
    assert "--agent demo" in result.stdout


@posix
def test_doctor_names_the_choice_and_sends_no_prompt(install):
    qwen = install("qwen")
    install(
        "claude-agent-acp", results={"session/new": Fail("Authentication required", code=-32000)}
    )
    result = run("doctor", "--json")
    report = json.loads(result.stdout)
    statuses = {agent["name"]: agent["status"] for agent in report["agents"]}
    assert (result.returncode, report["chosen"]) == (0, "qwen")
    assert [statuses[name] for name in ("qwen", "claude", "codex")] == [
        "connects",
        "fails",
        "not installed",
    ]
    assert not qwen.prompts


@posix
def test_doctor_gives_up_on_a_stuck_agent_and_names_another(install, monkeypatch):
    install("qwen")
    install("claude-agent-acp", results={"initialize": Hang()})
    monkeypatch.setenv("IFLOW_SYNC_AGENT", "claude")
    result = run("doctor", "--connect-timeout", "5")
    assert result.returncode == 7
    assert "would use claude, which does not connect. Pass --agent qwen" in result.stdout


@posix
def test_doctor_connects_in_parallel_and_stops_at_ctrl_c(install, start):
    agents = [
        install(program, results={"initialize": Hang()}) for program in ("qwen", "claude-agent-acp")
    ]
    child = start("doctor", "--connect-timeout", "600")
    for agent in agents:
        agent.wait_for("initialize", timeout=60)
    child.send_signal(signal.SIGINT)
    assert (child.wait(60), child.stderr.read()) == (130, b"")


def test_doctor_checks_only_the_agent_that_is_named(script):
    result = run("doctor", "--url", script().url)
    assert (result.returncode, result.stdout.count("\n")) == (0, 1)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert run("doctor", "--url", f"ws://127.0.0.1:{unused.getsockname()[1]}").returncode == 4


def test_prices_give_a_cost(script):
    agent = script(["Hi", Tokens(1_000_000, 1_000_000)])
    reply = json.loads(run("chat", "--url", agent.url, "--json", "--prices", "3,15", "Go").stdout)
    assert reply["usage"]["estimated_cost"] == 18
    assert run("chat", "--url", agent.url, "--prices", "3", "Go").returncode == 2


def test_with_no_agent_each_install_command_has_its_own_line():
    result = run("chat", "Go")
    lines = result.stderr.splitlines()
    assert (result.returncode, result.stdout, "--agent demo" in lines[-1]) == (3, "", True)
    assert "  Qwen Code: Install it with `npm install -g @qwen-code/qwen-code`." in lines


@posix
@pytest.mark.parametrize(("closing", "shown"), [("2>&-", "Hello\n"), (">&-", "")])
def test_a_closed_output_stops_nothing(script, closing, shown):
    command = [*COMMAND, "chat", "--url", script("Hello").url, "Go"]
    done = subprocess.run(
        ["/bin/sh", "-c", f'"$@" {closing}', "sh", *command],
        input="",
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, shown, "")
