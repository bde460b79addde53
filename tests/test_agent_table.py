"""The documented table of option by agent is complete and true."""

import inspect
import os

import pytest

from iflow_sync import Client, UnsupportedOptionError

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


def test_the_page_names_every_option():
    page = PAGE.read_text(encoding="utf-8")
    names = [name for name in inspect.signature(Client).parameters if not name.startswith("on_")]
    assert [name for name in names if f"`{name}`" not in page and f"{name}=" not in page] == []
