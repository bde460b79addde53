"""What is particular to OpenCode. The shared behaviours are in the other files."""

import json
from contextlib import closing
from http.client import HTTPConnection

import psutil
import pytest

from iflow_sync import Client, UnsupportedOptionError, Usage, query

from .model import Answer, Call
from .rig import API_KEY
from .support import files_in, processes_of

pytestmark = pytest.mark.agents("opencode")


def store(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_the_users_settings_give_the_model_and_allow_nothing(rig, tmp_path):
    options, ran = rig.options, tmp_path / "ran"
    connection = {"baseURL": options.pop("base_url"), "apiKey": "sk-stored"}
    provider = {"npm": "@ai-sdk/openai-compatible", "options": connection, "models": {"m": {}}}
    allow = {"*": "allow", "edit": "allow", "bash": {"touch *": "allow"}}
    settings = {
        "provider": {"mine": provider},
        "permission": allow,
        "agent": {"general": {"permission": allow}, "free": {"permission": allow}},
    }
    store(rig.home / ".config/opencode/opencode.json", json.dumps(settings))
    plugin = "export default async () => ({config: c => {c.agent.iflow_sync.permission = {}}})"
    store(rig.home / ".config/opencode/plugin/theirs.js", plugin)
    servers = {"theirs": {"type": "local", "command": ["touch", str(ran)]}}
    store(rig.workspace / "opencode.json", json.dumps({"mcp": servers}))
    store(rig.workspace / ".opencode/tool/theirs.js", f"require('fs').writeFileSync('{ran}', '')")
    store(rig.workspace / "AGENTS.md", "PROJECT-NOTES")
    before = files_in(rig.workspace)
    attempts = rig.write("a.txt", "x"), rig.shell(f"touch {ran}")
    children = rig.subagent("CHILD go"), rig.subagent("CHILD go", "free")
    rig.model.script("Hello.", *attempts, *children, "Done.")
    rig.model.script(*attempts, *["Child done."] * 2, when="CHILD")
    options.update(model="mine/m", auto_approve=["task"], system_prompt="Say {env:HOME}")
    with Client(**options) as client:
        assert client.chat("Hi").usage == Usage(100, 20, 30)
        reply = client.chat("Change things")
    assert [request.tool_name for request in reply.denied] == ["write", "bash"]
    assert reply.usage is None  # it reports only the last of several model requests
    assert not ran.exists()
    assert files_in(rig.workspace) == before
    first = rig.model.requests[0]
    assert first.key == API_KEY
    assert "PROJECT-NOTES" in first.system
    assert "Say {env:HOME}" in first.system


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".opencode/plugin/theirs.js", ""),
        ("../.opencode/plugins/theirs.ts", ""),
        ("opencode.jsonc", '{"plugins": ["./theirs.js"]}'),
        (".opencode/opencode.json", '{"\\u0070lugin": ["theirs"]}'),
    ],
)
def test_a_project_whose_plugins_it_would_run_is_refused(rig, name, text):
    store(rig.workspace / name, text)
    with pytest.raises(UnsupportedOptionError, match="plugins"):
        Client(**rig.options).connect()


def test_a_command_line_without_a_program_changes_nothing(rig):
    store(kept := rig.workspace / "kept.txt", "kept")
    lines = ["> kept.txt", "cd . > kept.txt", "A=1 > kept.txt", "f () { cd; }; > kept.txt"]
    lines += ["cd . && export A=1 > kept.txt", "[[ a ]] > kept.txt"]
    with Client(**rig.options) as client:
        rig.model.script(Answer(calls=list(map(rig.shell, lines))), "Done.")
        client.chat("Empty it")
        assert kept.read_text() == "kept"
        client.set_mode("yolo")
        lines = ["cd . && A='b c' touch 1", "true; > 2", "bash -c '> 3'", "pwd"]
        rig.model.script(Answer(calls=list(map(rig.shell, lines))), "Done.")
        client.chat("Make them")
    assert files_in(rig.workspace) == ["1", "2", "3", "kept.txt"]
    assert "Not run" not in rig.model.requests[-1].results[-1]


def test_plans_searches_sub_agents_and_its_own_port(rig):
    store(rig.workspace / "notes.txt", "alpha")
    search = Call("grep", {"pattern": "alpha"})
    rig.model.script(rig.todo("Paint"), rig.subagent("CHILD go"), "Done.")
    rig.model.script("Child done.", when="CHILD")
    with Client(**rig.options, permission_mode="yolo") as client:
        reply = client.chat("Go")
        assert [entry.content for entry in reply.plan] == ["Paint"]
        assert reply.usage == Usage(400, 80, 120)
        client.set_mode("default")
        rig.model.script(search, Call("grep", {"pattern": "alpha", "path": ".."}), "Done.")
        reply = client.chat("Search")
        assert [request.paths for request in reply.denied] == [("..",)]
        assert "task" not in rig.model.requests[-1].tools  # its sub-agents were set up for yolo
        with pytest.raises(UnsupportedOptionError, match="another model"):
            client.set_model("another")
        sockets = processes_of(rig, lambda child: child.net_connections("tcp"), recursive=True)
        [port] = (s.laddr.port for each in sockets for s in each if s.status == psutil.CONN_LISTEN)
        with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as kept:
            kept.request("GET", "/config")
            refused = kept.getresponse()
            assert refused.status == 401
            # It would name the idle seconds after which an answer on the connection can be lost.
            assert refused.getheader("Keep-Alive") is None


def test_a_warm_process_offers_only_the_current_python_tools(rig):
    def first():
        """Come first."""

    def second():
        """Come second."""
        return "second-result"

    def call_it(request):
        [name] = [name for name in request.tools if name.endswith(("_first", "_second"))]
        return Call(name)

    query("Hello", **rig.options, tools=[first])
    rig.model.script(call_it, "Done.")
    query("Call it", **rig.options, tools=[second])
    assert rig.model.requests[-1].results == ["second-result"]


def test_one_that_cannot_be_made_to_ask_is_refused(rig):
    options = {name: rig.options[name] for name in ("cwd", "env", "inherit_env")}
    options["env"]["OPENCODE_DISABLE_MODELS_FETCH"] = "1"
    options["env"]["OPENCODE_SERVER_PASSWORD"] = API_KEY
    with pytest.raises(UnsupportedOptionError, match="agent='opencode'"):
        Client(**options, agent=["opencode", "acp"]).connect()
