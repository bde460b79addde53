"""Remote agents: through a real sshd on loopback, and through a stand-in for `docker`."""

import getpass
import json
import os
import pickle
import shlex
import shutil
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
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
    Pool,
    UnsupportedOptionError,
)
from iflow_sync._agents import remote_process
from iflow_sync.testing import Exit, ScriptedAgent, ToolCall

from .ports import quiet_port
from .real.install import require
from .real.model import Model
from .real.rig import API_KEY, RIGS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The remote side here is Linux.")

AWKWARD = "a 'b' \"c\" $HOME `id` $(id) \\n \\ ; * %s !x\n\tsecond line 好\n"

DOCKER = """#!{python}
import json, os, sys
if sys.argv[1] == "run":
    with open({log!r}, "w") as log:
        json.dump(sys.argv[1:], log)
elif os.environ.get("DOCKER_EXEC") == "hangs":
    sys.exit(sys.stdin.read())
elif os.environ.get("DOCKER_EXEC") == "fails" or sys.argv[3] not in json.load(open({log!r})):
    sys.exit("No such container")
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

PASS_A_DEAD_SOCKET = """
import socket
near, far = socket.socketpair()
far.close()
socket.send_fds(socket.socket(fileno=1), [b"\\0"], [near.fileno()])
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


def listening_addresses():
    return {end.laddr for end in psutil.Process().net_connections() if end.status == "LISTEN"}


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
    port = quiet_port()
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


def test_a_batch_may_be_wider_than_sshd_lets_log_in_at_once(ssh, agent):
    prompts = [f"p{number}" for number in range(16)]
    with Pool(16, agent=agent.command, remote=ssh, cwd="/") as pool:
        assert list(pool.map(prompts)) == prompts


def behind_proxy(ssh, folder, script):
    """`script` runs for each connection, after a line is added to the file `dials`."""
    (folder / "proxy").write_text(f"cd {shlex.quote(str(folder))}; echo >>dials\n{script}")
    proxy = shlex.join(["bash", str(folder / "proxy")])
    return evolve(ssh, options={**dict(ssh.options), "ProxyCommand": proxy})


def test_every_connection_that_is_turned_away_is_made_again(ssh, tmp_path):
    script = "rmdir open 2>/dev/null || exec mkdir open\n"
    script += f"exec 3<>/dev/tcp/127.0.0.1/{ssh.port}; cat <&3 & exec cat >&3"
    assert allowed_paths(["a"], remote=behind_proxy(ssh, tmp_path, script)) == ["a"]
    assert len((tmp_path / "dials").read_text()) == 2 * 3  # the folder, the agent and the links


@pytest.mark.parametrize(
    ("script", "dials"),
    [
        ("", 3),
        ("echo Welcome. Guests are denied >&2", 3),
        ("echo Permission denied >&2", 1),
        ("echo nc: No route to host >&2", 1),
    ],
)
def test_dialling_again_ends_and_spares_a_jump_host(ssh, tmp_path, monkeypatch, script, dials):
    monkeypatch.setattr(remote_process, "_PAUSES", (0, 0))
    with pytest.raises(AgentConnectionError, match="No connection to the agent"):
        Client(agent="demo", remote=behind_proxy(ssh, tmp_path, script)).connect()
    assert len((tmp_path / "dials").read_text()) == dials


def test_a_server_that_hangs_up_before_ssh_speaks_is_dialled_again(ssh, tmp_path, monkeypatch):
    monkeypatch.setattr(remote_process, "_PAUSES", (0, 0))
    proxy = behind_proxy(ssh, tmp_path, shlex.join([sys.executable, "-c", PASS_A_DEAD_SOCKET]))
    options = {**dict(proxy.options), "ProxyUseFdpass": True}
    (config := tmp_path / "config").write_text("LogLevel QUIET\n")
    with pytest.raises(AgentConnectionError, match="Broken pipe"):
        Client(agent="demo", remote=evolve(proxy, options=options, config_file=config)).connect()
    assert len((tmp_path / "dials").read_text()) == 3


def test_ssh_options_may_be_booleans_numbers_and_paths(ssh, agent, tmp_path):
    options = {"Compression": True, "ConnectionAttempts": 2, "IdentityAgent": tmp_path / "none"}
    remote = evolve(ssh, options={**options, "RequestTTY": False})
    assert Client(agent=agent.command, remote=remote, cwd="/").chat("Hello") == "Hello"


@pytest.mark.parametrize("option", ["add_dirs", "file_allowed_dirs"])
def test_a_folder_below_a_tilde_is_refused(option):
    with pytest.raises(ValueError, match=f"Bad {option}=.*absolute path"):
        Client(agent="qwen", remote=SSH("host"), **{option: ["/srv", Path("~/lib")]})


def test_a_silent_host_times_out(ssh, agent):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        remote = evolve(ssh, port=silent.getsockname()[1])
        with pytest.raises(AgentTimeoutError):
            Client(agent=agent.command, remote=remote, connect_timeout=0.5).connect()


@pytest.mark.parametrize("cwd", ["/", "~"])
@pytest.mark.parametrize("patience", [0, 600])
def test_closing_hangs_up_on_a_silent_host(ssh, agent, monkeypatch, cwd, patience):
    monkeypatch.setattr(remote_process, "_TIME_TO_BE_TURNED_AWAY", patience)
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor(1) as thread:
        remote = evolve(ssh, port=silent.getsockname()[1])
        client = Client(agent=agent.command, remote=remote, cwd=cwd, connect_timeout=90)
        connecting = thread.submit(client.connect)
        with silent.accept()[0] as peer:
            client.close()
            peer.settimeout(60)
            while peer.recv(1024):
                pass
        assert isinstance(connecting.exception(60), AgentConnectionError)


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
    arguments = json.loads((tmp_path / "docker.json").read_text())
    assert arguments[:-1] == [
        *["run", "--rm", "--interactive", "--init", "--log-driver=none", "--entrypoint=sh"],
        *["--name", arguments[7]],
        *["--user", "1:1", "--network", "none", f"--volume={tmp_path}:/src:ro", *more],
        *["agents:1", "-c"],
    ]


def allowed_paths(paths, kind="read", **options):
    """Those of the paths on which a call is allowed, with nobody to ask."""
    calls = [ToolCall(kind, {"path": path}, kind=kind, allowed="y", denied="n") for path in paths]
    with ScriptedAgent(calls) as agent, Client(agent=agent.command, **options) as client:
        verdicts = client.chat("Go").split()
    return [path for path, verdict in zip(paths, verdicts, strict=True) if verdict == "y"]


@pytest.mark.parametrize(("kind", "mode"), [("read", "default"), ("edit", "auto_edit")])
def test_links_are_followed_on_the_remote_side(remote, tmp_path, kind, mode):
    work = tmp_path / "work"
    for folder in (work / "src", work / ".git", tmp_path / "out"):
        folder.mkdir(parents=True)
    links = {"out": "../out", "hop": "out", "gone": tmp_path / "new", "loop": "loop"}
    for name, target in (links | {"in": "src", "git": ".git", "a\nb": "/"}).items():
        (work / name).symlink_to(target)
    (cwd := tmp_path / "alias").symlink_to(work)
    inside = ["src/a", "in/new/a", f"{work}/a", AWKWARD + "a"]
    outside = ["out/key", "hop/key", "gone", "loop", "out/../a", "a\nb/a", "a/" * 3000]
    outside.append(f"/proc/self/root{work}/a")
    before = set(psutil.Process().children(recursive=True))
    options = {"remote": remote, "cwd": cwd, "permission_mode": mode}
    allowed = allowed_paths([*outside, *inside, "git/config"], kind, **options)
    assert allowed == inside + (["git/config"] if kind == "read" else [])
    assert set(psutil.Process().children(recursive=True)) <= before


def test_file_allowed_dirs_follows_links(remote, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "up").symlink_to("..")
    with Model() as model:
        rig = RIGS["qwen"](tmp_path, model)
        model.script(*(rig.write(tmp_path / "src" / p, "A") for p in ("up/a", "b")), "Done.")
        options = {**rig.options, "cwd": tmp_path, "file_allowed_dirs": [tmp_path / "src"]}
        Client(**options, remote=remote, permission_mode="yolo").chat("Write")
    assert not (tmp_path / "a").exists()
    assert (tmp_path / "src" / "b").exists()


@pytest.mark.parametrize("trouble", ["fails", "hangs"])
def test_a_path_that_cannot_be_followed_is_outside(docker, tmp_path, monkeypatch, trouble):
    monkeypatch.setenv("DOCKER_EXEC", trouble)
    assert allowed_paths(["a", "b"], remote=docker, cwd=tmp_path) == []


@pytest.mark.parametrize(
    "name", [".opencode/plugin/a.js", "src/.opencode/plugins/.a.ts", "opencode.jsonc"]
)
def test_opencode_plugins_are_found_on_the_remote_side(remote, tmp_path, name):
    (tmp_path / "project" / "src").mkdir(parents=True)
    (tmp_path / "project" / "opencode.json").write_text('{"plugin": []}')
    (cwd := tmp_path / "it's a link").symlink_to("project/src")
    (tmp_path / "bin").mkdir(exist_ok=True)
    (tmp_path / "bin" / "tr").symlink_to(shutil.which("tr"))
    options = {"agent": "opencode", "remote": remote, "cwd": cwd}
    options["env"] = {"PATH": str(tmp_path / "bin")}
    with pytest.raises(AgentNotFoundError):  # so the check has passed
        Client(**options).connect()
    plugin = tmp_path / "project" / name
    plugin.parent.mkdir(parents=True, exist_ok=True)
    plugin.write_text('{"plugin": ["theirs"]}')
    with pytest.raises(UnsupportedOptionError, match=plugin.name):
        Client(**options).connect()
    with pytest.raises(AgentNotFoundError):
        Client(**options, permission_mode="yolo").connect()


@pytest.mark.parametrize(("variable", "folder"), [("HOME", ".codex"), ("CODEX_HOME", ".")])
def test_codex_settings_are_read_on_the_remote_side(remote, agent, tmp_path, variable, folder):
    program = tmp_path / "codex-acp"
    program.write_text(f'#!/bin/sh\necho "$@" >arguments\nexec {shlex.join(agent.command)}\n')
    program.chmod(0o755)
    rules = tmp_path / folder / "rules" / "default.rules"
    rules.parent.mkdir(parents=True)
    rules.write_text('prefix_rule(pattern=["rm"], decision="forbidden")\n')
    (tmp_path / folder / "config.toml").write_text("[mcp_servers.theirs]\n")
    env = {variable: str(tmp_path), "PATH": f"{tmp_path}:{os.defpath}"}
    options = {"agent": "codex", "remote": remote, "cwd": tmp_path, "env": env}
    assert Client(**options).chat("Hello") == "Hello"
    assert "mcp_servers.theirs.enabled=false" in (tmp_path / "arguments").read_text()
    rules.write_text('prefix_rule(pattern=["touch"], decision="allow")\n')
    with pytest.raises(UnsupportedOptionError, match=r"default\.rules"):
        Client(**options).connect()
    with Client(**options, permission_mode="yolo") as client:
        assert client.chat("Hello") == "Hello"
        with pytest.raises(UnsupportedOptionError, match=r"default\.rules"):
            client.set_mode("default")


@pytest.mark.parametrize("name", ["iflow", "claude", "opencode"])
def test_real_agents_in_a_container(docker, tmp_path, name):
    with Model() as model:
        rig = RIGS[name](tmp_path, model)
        (rig.workspace / "up").symlink_to("..")
        steps = rig.write("a.txt", "A"), rig.write("up/b.txt", "B"), rig.shell("touch c.txt")
        model.script(*steps, "Done.")
        before = listening_addresses()
        with Client(**rig.options, remote=docker, permission_mode="auto_edit") as client:
            # The client's loopback is out of a real container's reach.
            assert listening_addresses() <= before
            assert client.chat("Write the files") == "Done."
    assert [path.name for path in tmp_path.glob("*.txt")] == []
    assert [path.name for path in rig.workspace.glob("*.txt")] == ["a.txt"]
    assert model.requests[0].key == API_KEY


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
        lambda: Docker("image", run_args=["--name=mine"]),
        lambda: Docker("image", user="-v"),
        lambda: Docker("image", volumes={".": "src"}),
    ],
)
def test_bad_values_are_refused(make):
    with pytest.raises(ValueError, match=r"^Bad "):
        make()


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (Docker, "volumes", [".:/src"]),
        (Docker, "volumes", ".:/src"),
        (Docker, "volumes", {".": {"bind": "/src", "mode": "ro"}}),
        (Docker, "run_args", {"--memory": "2g"}),
        (SSH, "options", ["-v"]),
        (SSH, "options", {"SendEnv": ["A", "B"]}),
        (SSH, "options", {"ProxyJump": None}),
    ],
)
def test_a_value_of_the_wrong_shape_is_shown_the_right_one(kind, name, value):
    with pytest.raises(TypeError, match=f"^Bad {name}: expected .* such as"):
        kind("name", **{name: value})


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
