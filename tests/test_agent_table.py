"""Each agent takes the options that its documented table says, and no value without effect."""

import inspect
import os
import sys

import pytest

from iflow_sync import Client, IFlowError, UnsupportedOptionError, query
from iflow_sync.testing import ScriptedAgent

from .agent_table import AGENTS, PAGE, rows
from .real.support import claims

OPTIONS = rows("Options")
ENDPOINT = {"base_url": "http://127.0.0.1:9/v1", "api_key": "sk-123456", "model": "claude-x"}
WORDS = {"works": "works", "enforced by the client": "client", None: "refused"}
VALUES = {
    **dict.fromkeys(("system_prompt", "append_system_prompt", "session_name"), "x"),
    **dict.fromkeys(("max_turns", "max_tokens", "max_budget_usd", "thinking_budget"), 2000),
    **dict.fromkeys(("allowed_tools", "disallowed_tools"), ("read",)),
    **dict.fromkeys(("file_access", "file_read_only"), True),
    "file_max_size": 1,
    "file_allowed_dirs": ".",
    "add_dirs": ".",
    "auth_method_id": "x",
    "state": {"a": 1},
    "agents": {"a1": {"when_to_use": "x", "system_prompt": "x"}},
}


@pytest.fixture
def installed(tmp_path):
    """Options with which every agent is found, and none could run."""
    for program in ("claude-agent-acp", "codex-acp", *AGENTS):
        (tmp_path / (program + (".cmd" if os.name == "nt" else ""))).touch(0o755)
    return {**ENDPOINT, "inherit_env": False, "env": {"PATH": str(tmp_path), "HOME": str(tmp_path)}}


@pytest.mark.parametrize("agent", AGENTS)
def test_each_cell_is_what_the_profile_claims(agent):
    claimed = claims({"agent": agent, **ENDPOINT})
    documented = {name: cells[agent] for name, cells in OPTIONS.items()}
    assert documented == {name: WORDS[claimed.get(name)] for name in {*OPTIONS, *claimed}}


@pytest.mark.parametrize(
    ("agent", "name"),
    [(agent, name) for name in OPTIONS for agent in AGENTS if OPTIONS[name][agent] == "refused"],
)
def test_a_refused_option_stops_before_the_agent_starts(agent, name, installed):
    with pytest.raises(UnsupportedOptionError, match=f"{name}="):
        Client(agent=agent, **installed, **{name: VALUES[name]}).connect()


@pytest.mark.parametrize("agent", ["iflow", "qwen", "opencode", "gemini"])
@pytest.mark.parametrize("option", ["allowed_tools", "disallowed_tools"])
@pytest.mark.parametrize(("name", "advice"), [("Bash", "'execute'"), ("exec", "kinds")])
def test_a_tool_name_that_the_agent_lacks_is_refused(agent, option, name, advice, installed):
    with pytest.raises(UnsupportedOptionError, match=advice):
        Client(agent=agent, **installed, **{option: [name]}).connect()


def is_refused(agent, installed, **options):
    """The empty program fails in another way, once the options have been accepted."""
    with pytest.raises(IFlowError) as caught:
        Client(**{"agent": agent, **installed, **options}).connect()
    return isinstance(caught.value, UnsupportedOptionError)


def stock():
    """Count the stock."""


SERVERS = {"mcp_servers": {"db": {"command": sys.executable}}}


@pytest.mark.parametrize(
    ("matcher", "options", "accepting"),
    [
        ("Bash", {}, "claude"),
        ("^(Bash|bash)$", SERVERS, "claude opencode"),
        (".*Bash", {}, "claude"),
        ("shell", {}, "codex"),
        ("Edit|write_file", {}, "iflow qwen claude gemini"),
        ("exec", {}, ""),
        ("Bash|execute", {}, " ".join(AGENTS)),
        ("Bash|stock", {"tools": [stock]}, " ".join(AGENTS)),
        ("Bash|.*drop", SERVERS, " ".join(AGENTS)),
        ("Bash|mcp__stored__.*", {}, "qwen claude codex"),
        ("mcp__db__(drop|wipe)", SERVERS, "qwen claude codex"),
        ("mcp_db_drop|db_drop", SERVERS, "iflow opencode gemini"),
        ("drop", SERVERS, "iflow"),
    ],
)
def test_a_hook_is_refused_where_it_can_match_no_tool(matcher, options, accepting, installed):
    options = {**options, "hooks": {"PreToolUse": {"matcher": matcher, "command": "exit 1"}}}
    accepted = [agent for agent in AGENTS if not is_refused(agent, installed, **options)]
    assert accepted == accepting.split()


def test_a_refused_hook_says_what_would_match(installed):
    hooks = {"PostToolUse": {"matcher": "Bash", "command": "true"}}
    with pytest.raises(UnsupportedOptionError, match=r"PostToolUse hook for 'Bash'.*'execute'"):
        Client(agent="qwen", **installed, hooks=hooks).connect()
    hooks = {"PreToolUse": {"matcher": "mcp__db__drop", "command": "true"}}
    with pytest.raises(UnsupportedOptionError, match="like db_TOOL"):
        Client(agent="opencode", **installed, **SERVERS, hooks=hooks).connect()
    assert not is_refused("qwen", installed, hooks={"Stop": {"matcher": "Bash", "command": "true"}})


@pytest.mark.parametrize("agent", AGENTS)
def test_auto_approve_takes_whatever_could_be_some_agents_tool(agent, installed):
    portable = ["edit", "task", "Bash", "shell", "mcp__stored__drop", "stock"]
    assert not is_refused(agent, installed, auto_approve=portable, tools=[stock])
    assert not is_refused(agent, installed, auto_approve=["drop", "db_drop"], **SERVERS)
    assert is_refused(agent, installed, auto_approve=["edit", "exectue"])


def test_the_tools_of_iflows_stored_servers_may_have_any_name(installed, tmp_path):
    (tmp_path / ".iflow").mkdir()
    (tmp_path / ".iflow/settings.json").write_text('{"mcpServers": {"db": {"command": "db"}}}')
    installed["env"]["USERPROFILE"] = str(tmp_path)
    hooks = {"PreToolUse": {"matcher": "drop", "command": "true"}}
    assert not is_refused("iflow", installed, auto_approve=["add"], hooks=hooks)


@pytest.mark.parametrize("agent", AGENTS)
def test_an_mcp_command_is_looked_up_as_the_agent_would(agent, installed, tmp_path):
    def refuses(command, **env):
        servers = {"db": {"command": command, "env": env}}
        return is_refused(agent, installed, cwd=tmp_path / "work", mcp_servers=servers)

    (folder := tmp_path / "work/bin").mkdir(parents=True)
    (folder / ("db.cmd" if os.name == "nt" else "db")).touch(0o755)
    assert not any(map(refuses, ["qwen", "bin/db", str(folder / "db")]))
    assert not any(refuses("db", PATH=path) for path in (str(folder), "bin", "$MORE"))
    assert all(map(refuses, ["db", "./db", "./bin", "qwen --serve", ""]))
    assert refuses("${HOME}/qwen") == (agent != "claude")


def test_a_missing_mcp_command_is_named_by_its_server_alone(installed):
    with pytest.raises(UnsupportedOptionError, match=r"server 'db'.*args") as caught:
        Client(agent="qwen", **installed, mcp_servers={"db": {"command": "db --key=K3Y"}}).connect()
    assert "K3Y" not in str(caught.value)


def test_a_command_line_may_run_its_servers_elsewhere(caplog):
    servers = {"db": {"command": "no-such-program"}}
    with ScriptedAgent("Ok") as agent:
        assert query("Go", url=agent.url, mcp_servers=servers) == "Ok"
        assert "'db'" not in caplog.text
        assert query("Go", agent=agent.command, mcp_servers=servers) == "Ok"
    assert "unable to start the MCP server 'db'" in caplog.text


def test_the_page_names_every_option():
    page = PAGE.read_text(encoding="utf-8")
    names = [name for name in inspect.signature(Client).parameters if not name.startswith("on_")]
    assert [name for name in names if f"`{name}`" not in page and f"{name}=" not in page] == []
