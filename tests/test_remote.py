"""Remote agents: through a real sshd on loopback, and through a stand-in for `docker`."""

import getpass
import json
import os
import pickle
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from attrs import evolve

from iflow_sync import (
    SSH,
    AgentConnectionError,
    AgentNotFoundError,
    AgentTimeoutError,
    Client,
    Docker,
    UnsupportedOptionError,
)
from iflow_sync.testing import Exit, ScriptedAgent

from .real.install import require
from .real.model import Model
from .real.rig import API_KEY, RIGS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The remote side here is Linux.")

AWKWARD = "a 'b' \"c\" $HOME `id` $(id) \\n \\ ; * %s !x\n\tsecond line 好\n"

DOCKER = """#!{python}
import json, os, sys
with open({log!r}, "w") as log:
    json.dump(sys.argv[1:], log)
if sys.argv[-3] == "absent":
    print("Unable to find image 'absent:latest' locally", file=sys.stderr)
    sys.exit(125)
status, report = os.pipe()
if os.fork() == 0:  # like a container, the shell is no descendant of the client
    os.setsid()
    if os.fork() == 0:
        os.dup2(report, 9)
        os.chdir("/")
        shell = ["sh", "-c", 'sh "$@" 9>&-; echo $? >&9', "sh", *sys.argv[-2:]]
        os.execve("/bin/sh", shell, {{"PATH": os.defpath, "HOME": "/", "IN_IMAGE": "1"}})
    os._exit(0)
sys.exit(int(os.read(status, 9)))
"""

# Runs the scripted agent. It and its daemon ignore both SIGTERM and the end of stdin.
STUBBORN = """
import json, os, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
daemon = subprocess.check_output("setsid sleep 600 >/dev/null 2>&1 & echo $!", shell=True)
facts = {
    "pids": [os.getpid(), int(daemon)],
    "argv": sys.argv[3:],
    "env": dict(os.environ),
    "cwd": os.getcwd(),
    "scratch": os.path.dirname(os.readlink("/proc/self/fd/0")),
}
with open(sys.argv[1], "w") as report:
    json.dump(facts, report)
subprocess.run(json.loads(sys.argv[2]))
time.sleep(600)
"""


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def command_lines():
    return "\n".join(" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))


def make_key(path):
    subprocess.run([require("ssh-keygen"), "-qt", "ed25519", "-N", "", "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


@pytest.fixture(scope="module")
def ssh(tmp_path_factory):
    require("ssh")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", "/usr/sbin", prepend=os.pathsep)
        sshd = require("sshd")
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    folder = tmp_path_factory.mktemp("sshd")
    home = folder / "home"
    home.mkdir()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    known_hosts, identity = folder / "known hosts 100%", folder / "my key"
    known_hosts.write_text(f"[127.0.0.1]:{port} {make_key(folder / 'host')}")
    (folder / "authorized").write_text(make_key(identity))
    (folder / "config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {folder}/authorized\nSetEnv HOME={home}\nPermitUserRC no\n"
    )
    log = folder / "log"
    log.touch()
    with subprocess.Popen([sshd, "-D", "-f", folder / "config", "-E", log]) as server:
        try:
            until(lambda: "Server listening" in log.read_text() or server.poll() is not None)
            assert server.poll() is None, log.read_text()
            yield SSH(
                "127.0.0.1",
                user=getpass.getuser(),
                port=port,
                identity_file=identity,
                known_hosts=known_hosts,
                config_file=os.devnull,
                options={"IdentityAgent": "none"},
            )
        finally:
            server.terminate()


@pytest.fixture
def docker(tmp_path, monkeypatch):
    program = tmp_path / "bin" / "docker"
    program.parent.mkdir()
    program.write_text(DOCKER.format(python=sys.executable, log=str(tmp_path / "docker.json")))
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    return Docker("agents:1")


@pytest.fixture(params=["ssh", "docker"])
def remote(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def agent():
    with ScriptedAgent(when={"crash": Exit(7, stderr="out of luck")}) as agent:
        yield agent


@pytest.fixture
def stubborn(agent, tmp_path):
    """A command line, and a function that gives what the process saw."""
    report = tmp_path / "report.json"
    command = [sys.executable, "-c", STUBBORN, str(report), json.dumps(agent.command)]
    yield command, lambda: json.loads(report.read_text())
    for pid in filter(is_running, json.loads(report.read_text())["pids"]):
        psutil.Process(pid).kill()


def test_everything_arrives_as_text_and_nothing_outlives_close(
    remote, stubborn, tmp_path, monkeypatch
):
    command, seen = stubborn
    folder = tmp_path / "it's $(a) folder"
    folder.mkdir()
    key = f"sk-{os.urandom(8).hex()}"
    monkeypatch.setenv("ONLY_HERE", "1")
    env = {"MODEL_KEY": key, "NOTE": AWKWARD}
    with Client(agent=[*command, AWKWARD, ""], remote=remote, cwd=folder, env=env) as client:
        assert client.chat("好" * 300_000) == "好" * 300_000
        facts = seen()
        assert key not in command_lines()
        assert os.stat(facts["scratch"]).st_mode & 0o777 == 0o700
    assert facts["argv"] == [AWKWARD, ""]
    assert facts["cwd"] == str(folder)
    assert facts["env"].items() >= env.items()
    assert "ONLY_HERE" not in facts["env"]
    assert {"SSH_CONNECTION", "IN_IMAGE"} & facts["env"].keys()
    assert not any(map(is_running, facts["pids"]))
    assert not os.path.exists(facts["scratch"])


def test_nothing_outlives_a_killed_program(remote, stubborn):
    command, seen = stubborn
    program = (
        "import pickle, sys, iflow_sync\n"
        "client = iflow_sync.Client(**pickle.load(sys.stdin.buffer))\n"
        "print(client.chat('ready'), flush=True)\n"
        "sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as child:
        pickle.dump({"agent": command, "remote": remote}, child.stdin)
        child.stdin.flush()
        assert child.stdout.readline() == b"ready\n"
        facts = seen()
        assert all(map(is_running, facts["pids"]))
        child.kill()
    until(lambda: not any(map(is_running, facts["pids"])))
    until(lambda: not os.path.exists(facts["scratch"]))


def test_inherit_env_false_drops_the_remote_variables(remote, stubborn):
    command, seen = stubborn
    with Client(agent=command, remote=remote, inherit_env=False):
        names = seen()["env"].keys()
    assert names >= {"PATH", "HOME"}
    assert not names & {"SSH_CONNECTION", "IN_IMAGE"}


@pytest.mark.parametrize(("cwd", "path"), [(None, "/"), ("usr/../etc", "/etc"), ("~/etc", "/etc")])
def test_cwd_is_resolved_on_the_remote_side(docker, agent, cwd, path):
    with Client(agent=agent.command, remote=docker, cwd=cwd):
        assert agent.wait_for("session/new")["params"]["cwd"] == path


@pytest.mark.parametrize("cwd", ["/no/such/folder", "no-such-folder"])
def test_a_missing_folder_is_named(remote, agent, cwd):
    with pytest.raises(AgentConnectionError, match=f"The folder {cwd} cannot be entered"):
        Client(agent=agent.command, remote=remote, cwd=cwd).connect()


def test_a_missing_agent_says_how_to_install_it(remote):
    with pytest.raises(AgentNotFoundError, match=r"qwen is not on PATH (on|in) .*npm install"):
        Client(agent="qwen", remote=remote, env={"PATH": "/nowhere"}).connect()


def test_a_crash_keeps_its_status_and_stderr(remote, agent):
    with pytest.raises(AgentConnectionError, match="out of luck") as caught:
        Client(agent=agent.command, remote=remote).chat("crash")
    assert caught.value.exit_status == 7


@pytest.mark.parametrize("is_changed", [False, True])
def test_a_host_key_that_is_unknown_or_changed_is_refused(ssh, agent, tmp_path, is_changed):
    known_hosts, config = tmp_path / "known_hosts", tmp_path / "config"
    entries = f"[127.0.0.1]:{ssh.port} {make_key(tmp_path / 'other')}" if is_changed else ""
    known_hosts.write_text(entries)
    config.write_text("StrictHostKeyChecking no\n")
    remote = evolve(ssh, known_hosts=known_hosts, config_file=config)
    with pytest.raises(AgentConnectionError, match="Check the host's key"):
        Client(agent=agent.command, remote=remote).connect()
    assert known_hosts.read_text() == entries
    assert not agent.received


def test_a_refused_key_asks_for_no_password(ssh, agent, tmp_path):
    make_key(tmp_path / "other")
    with pytest.raises(AgentConnectionError, match="pass identity_file="):
        Client(agent=agent.command, remote=evolve(ssh, identity_file=tmp_path / "other")).connect()


def test_a_silent_host_times_out(ssh, agent):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        remote = evolve(ssh, port=silent.getsockname()[1])
        with pytest.raises(AgentTimeoutError):
            Client(agent=agent.command, remote=remote, connect_timeout=0.5).connect()


def test_a_missing_image_or_docker_is_explained(docker, agent, monkeypatch):
    with pytest.raises(AgentConnectionError, match="Unable to find image"):
        Client(agent=agent.command, remote=Docker("absent")).connect()
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(AgentNotFoundError, match="'docker' was not found"):
        Client(agent=agent.command, remote=docker).connect()


def test_docker_gets_its_arguments(docker, agent, tmp_path):
    volumes, more = {tmp_path: "/src:ro"}, ["--memory", "2g"]
    remote = Docker("agents:1", volumes=volumes, user="1:1", network="none", run_args=more)
    Client(agent=agent.command, remote=remote).chat("Hello")
    assert json.loads((tmp_path / "docker.json").read_text())[:-1] == [
        *["run", "--rm", "--interactive", "--init", "--log-driver=none", "--entrypoint=sh"],
        *["--user", "1:1", "--network", "none", f"--volume={tmp_path}:/src:ro", *more],
        *["agents:1", "-c"],
    ]


def test_what_is_served_on_this_machine_is_refused(docker, agent):
    def add(a: int, b: int) -> int:
        return a + b

    for option in ({"tools": [add]}, {"file_access": True}):
        with pytest.raises(UnsupportedOptionError, match="remote="):
            Client(agent=agent.command, remote=docker, **option).connect()


@pytest.mark.parametrize(
    "make",
    [
        lambda: SSH("-v"),
        lambda: SSH(""),
        lambda: SSH(None),
        lambda: SSH("two words"),
        lambda: SSH("host", user="-v"),
        lambda: SSH("host", user="$USER"),
        lambda: SSH("host", port=0),
        lambda: SSH("host", options={"stricthostkeychecking": "no"}),
        lambda: Docker("--help"),
        lambda: Docker("image", user="-v"),
    ],
)
def test_bad_values_are_refused(make):
    with pytest.raises(ValueError, match=r"^Bad "):
        make()


def test_remotes_are_values(tmp_path):
    remotes = SSH("::1", port=22, options={"ProxyJump": "b"}), Docker("a", volumes={tmp_path: "/a"})
    assert set(pickle.loads(pickle.dumps(remotes))) == set(remotes)


def test_real_qwen_over_ssh(ssh, tmp_path):
    with Model() as model:
        rig = RIGS["qwen"](tmp_path, model)
        model.script(rig.write("a.txt", "A"), rig.shell("touch b.txt"), "Done.")
        options = {**rig.options, "permission_mode": "auto_edit", "system_prompt": AWKWARD}
        with Client(**options, remote=ssh) as client:
            reply = client.chat("Write the files")
            working = [
                process
                for process in psutil.process_iter(["environ", "cmdline"])
                if (process.info["environ"] or {}).get("HOME") == str(rig.home)
            ]
            assert all(API_KEY not in " ".join(process.info["cmdline"]) for process in working)
    assert reply == "Done."
    assert [path.name for path in rig.workspace.iterdir()] == ["a.txt"]
    assert model.requests[0].key == API_KEY
    assert AWKWARD.strip() in model.requests[0].system
    assert working
    assert not any(is_running(process.pid) for process in working)
