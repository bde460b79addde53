"""How OpenCode is started and configured, so that it asks about everything that it can."""

from __future__ import annotations

import functools
import json
import os
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from ..._base.json import Json
from ..._data.enums import HookEventType, PermissionMode, ToolKind
from ..._data.messages import PermissionRequest
from ..._data.options import Options
from ..._turns.gate import READING, Gate
from ..mcp_names import plain
from ..profile import Launch, Site
from ..remote_script import program_question, project_files_question
from ..settings_files import home_folder
from ..tool_lists import hidden_tools

_OURS = "iflow_sync"  # names our provider and primary agent, which no other file configures
_ALONE = f"{_OURS}-alone"  # the same agent, without sub-agents
# A server stays until another takes its name, so Python tools always come under the same one.
PYTHON_SERVER = f"py{os.urandom(4).hex()}"
# By OpenCode's permission: the kind, and the tools that it governs.
_PERMISSIONS = {
    "read": (ToolKind.READ, ("read",)),
    "glob": (ToolKind.SEARCH, ("glob",)),
    "grep": (ToolKind.SEARCH, ("grep",)),
    "edit": (ToolKind.EDIT, ("edit", "write", "apply_patch")),
    "bash": (ToolKind.EXECUTE, ("bash",)),
    "webfetch": (ToolKind.FETCH, ("webfetch",)),
    "websearch": (ToolKind.FETCH, ("websearch",)),
    "task": (ToolKind.THINK, ("task",)),
    "todowrite": (ToolKind.THINK, ("todowrite",)),
}
KINDS = {tool: kind for kind, tools in _PERMISSIONS.values() for tool in tools}
# The last matching rule wins, and merging keeps the place of a key that the user also has.
_EVERYTHING = "**"
_SWITCHED_ON = (
    "PURE DISABLE_PROJECT_CONFIG DISABLE_AUTOUPDATE DISABLE_MODELS_FETCH DISABLE_LSP_DOWNLOAD "
    "DISABLE_EXTERNAL_SKILLS"
)
_SWITCHED_OFF = (
    "PERMISSION AUTO_SHARE ENABLE_QUESTION_TOOL EXPERIMENTAL EXPERIMENTAL_BACKGROUND_SUBAGENTS "
    "EXPERIMENTAL_CODE_MODE"
)
_PLUGIN_FOLDERS, _PLUGIN_FILES = (".opencode/plugin", ".opencode/plugins"), "*.[jt]s"
_CONFIGS = (
    "opencode.json",
    "opencode.jsonc",
    ".opencode/opencode.json",
    ".opencode/opencode.jsonc",
)
_PLUGIN_KEY = re.compile(r'"plugins?"(?!\s*:\s*\[\s*\])|\\u00[67]')  # or escapes that may spell it
_REVIEW = "Review these changes, or else the uncommitted ones, and report faults: $ARGUMENTS"
_TOOL_TIMEOUT_MS = 24 * 3600 * 1000  # the client's own deadlines apply

# OpenCode asks about a command line only if its parser finds a program in it, so `> file` would
# run unasked. Bash reads this first, and refuses a line that does not plainly begin with one.
_SHELL_GUARD = r"""
if [ -n "${BASH_EXECUTION_STRING-}" ]; then
  unset BASH_ENV
  _plain='[A-Za-z0-9_./:,@%+=~-]'
  _value="($_plain+|\"($_plain| )*\"|'($_plain| )*')"
  _lead="^[[:space:]]*(cd +$_value *(&&|;) *)*([A-Za-z_][A-Za-z0-9_]*=$_value +)*"
  _word='([A-Za-z_./][A-Za-z0-9_./-]*)( *$| *[;|&]| +[^[:space:](\\])'
  _other=' cd chdir popd pushd push-location set-location export declare typeset readonly local
    unset unsetenv if for while until case select function coproc '
  if ! [[ $BASH_EXECUTION_STRING =~ $_lead$_word ]] ||
    [[ $_other == *[[:space:]]${BASH_REMATCH[10]}[[:space:]]* ]]; then
    echo 'Not run: a command line must begin with a program. Put "true; " before it.' >&2
    exit 126
  fi
  unset _plain _value _lead _word _other
fi
"""
# OpenCode posts each answer to its own HTTP server, which drops a connection after 6 idle seconds.
# If the two cross, the answer is lost unnoticed and the turn waits for ever. Bun runs this first.
_KEEP_CONNECTIONS = """
delete process.env.BUN_INSPECT_PRELOAD;
const server = require("node:http").Server.prototype, listen = server.listen;
server.listen = function (...given) {
  this.keepAliveTimeout = 0;
  return listen.apply(this, given);
};
"""


class Setup:
    """What one conversation's options make of OpenCode's configuration."""

    def __init__(self, options: Options) -> None:
        self.options = options

    @functools.cached_property
    def _remote_findings(self) -> dict[str, str]:
        """The text of the project's files by their paths, and under "bash" where that is."""
        options = self.options
        assert options.remote is not None
        patterns = *_CONFIGS, *(f"{folder}/{_PLUGIN_FILES}" for folder in _PLUGIN_FOLDERS)
        files = project_files_question(options.cwd, patterns)
        return options.remote.survey(options, program_question("bash"), files)

    def project_plugins(self) -> Iterator[str]:
        """The project's files that bring in plugins. It runs those despite all its switches."""
        files = self._remote_findings.items() if self.options.remote else self._local_files()
        for path, text in files:
            if _PLUGIN_KEY.search(text) if path.endswith(_CONFIGS) else path != "bash":
                yield path

    def _local_files(self) -> Iterator[tuple[str, str]]:
        cwd, home = Path(self.options.cwd), Path(home_folder(self.options))
        for folder in {cwd, *cwd.parents, cwd.resolve(), *cwd.resolve().parents} - {home}:
            for plugins in filter(os.path.isdir, map(folder.joinpath, _PLUGIN_FOLDERS)):
                yield from ((str(path), "") for path in plugins.glob(_PLUGIN_FILES))
            for path in map(folder.joinpath, _CONFIGS):
                if os.path.isfile(path) and os.access(path, os.R_OK):
                    yield str(path), path.read_text(encoding="utf-8", errors="replace")

    def _has_bash(self) -> bool:
        if self.options.remote:
            return "bash" in self._remote_findings
        return shutil.which("bash", path=self.options.environment.get("PATH")) is not None

    def launch(self, program: str, site: Site) -> Launch:
        options = self.options
        files = {"guard.sh": _SHELL_GUARD, "keep.cjs": _KEEP_CONNECTIONS}

        def stored(name: str, text: str) -> str:
            files[name] = text
            return site.path(name)

        prompt = options.system_prompt
        primary: Json = {"mode": "primary"}
        if prompt is not None:
            primary["prompt"] = f"{{file:{stored('system.md', prompt or '.')}}}"
        instructions = [f"{options.cwd}/AGENTS.md"]  # it goes with the project's configuration
        if options.append_system_prompt is not None:
            instructions.append(stored("appended.md", options.append_system_prompt))
        sub_agents = {name: self._sub_agent(()) for name in ("general", "explore")}
        for number, agent in enumerate(options.agents):
            sub_agents[agent.agent_type] = {
                **self._sub_agent(agent.allowed_tools),
                "description": agent.when_to_use,
                "prompt": f"{{file:{stored(f'agent-{number}.md', agent.system_prompt)}}}",
                **({"model": self.model_id(agent.model)} if agent.model else {}),
            }
        config = {
            **self._provider(site),
            "share": "disabled",
            "shell": "bash",
            "snapshot": False,
            "formatter": False,  # these two run the project's programs after an edit
            "lsp": False,
            "server": {"hostname": "127.0.0.1", "mdns": False},
            "experimental": {"continue_loop_on_deny": True, "mcp_timeout": _TOOL_TIMEOUT_MS},
            "instructions": instructions,
            "permission": {_EVERYTHING: "deny"},
            "default_agent": _OURS,
            # Its own /review runs as a sub-agent that asks, and would wait for ever.
            "command": {"review": {"template": _REVIEW, "subtask": False}},
            "agent": {
                "title": {"disable": True},
                **{name: {"permission": {_EVERYTHING: "deny"}} for name in ("build", "plan")},
                **sub_agents,
                _OURS: {**primary, "permission": self._asking_rules(sub_agents)},
                _ALONE: {**primary, "permission": self._asking_rules(())},
            },
        }
        # It fills in {env:NAME} and {file:PATH} anywhere in this text, the user's words included.
        placeholder = rf"\{{(?=env:|file:(?!{re.escape(json.dumps(site.path(''))[1:-1])}))"
        env: dict[str, str | None] = {
            **{f"OPENCODE_{name}": "1" for name in _SWITCHED_ON.split()},
            **{f"OPENCODE_{name}": None for name in _SWITCHED_OFF.split()},
            "OPENCODE_CONFIG_CONTENT": re.sub(placeholder, r"\\u007b", json.dumps(config)),
            "OPENCODE_SERVER_PASSWORD": site.token,
            "BASH_ENV": site.path("guard.sh"),
            "BUN_INSPECT_PRELOAD": site.path("keep.cjs"),
            "POSIXLY_CORRECT": None,  # bash would pass over BASH_ENV
        }
        if options.base_url is not None:
            env["OPENCODE_DISABLE_DEFAULT_PLUGINS"] = "1"  # they are for logging in
        if options.max_tokens is not None:
            env["OPENCODE_EXPERIMENTAL_OUTPUT_TOKEN_MAX"] = str(options.max_tokens)
        return Launch([program, "acp"], env, files)

    def _provider(self, site: Site) -> Json:
        options, model = self.options, self.options.model or ""
        if options.base_url is None:
            keyed = {model.partition("/")[0]: {"options": {"apiKey": options.api_key}}}
            return {"provider": keyed} if options.api_key else {}
        abilities = {"modalities": {"input": ["text", "image"], "output": ["text"]}}
        url, key = site.relay_url, site.relay_token
        if options.remote:  # from where the relay cannot be reached
            url, key = options.base_url, options.api_key or ""
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": url, "apiKey": key},
            "models": dict.fromkeys(self.declared_models(), abilities),
        }
        return {
            "provider": {_OURS: provider},
            "enabled_providers": [_OURS],
            "model": self.model_id(model),
        }

    def declared_models(self) -> list[str]:
        models = self.options.model, *(agent.model for agent in self.options.agents)
        return [model for model in models if model]

    def model_id(self, model: str) -> str:
        return model if self.options.base_url is None else f"{_OURS}/{model}"

    def _asking_rules(self, sub_agents: Collection[str]) -> Json:
        """The primary agent's rules. What is not listed, such as a custom tool, is taken away."""
        options = self.options
        # Each tool asks in its own name as well, and the gate judges its true paths.
        rules: Json = {_EVERYTHING: "deny", "external_directory": "allow", "doom_loop": "ask"}
        rules |= dict.fromkeys(self._offered(), "ask")
        rules |= {f"{plain(server.name)}_*": "ask" for server in options.mcp_servers}
        if options.tools:
            rules[f"{PYTHON_SERVER}_*"] = "ask"
        if "todowrite" in rules:
            rules["todowrite"] = "allow"
        if rules.pop("task", None) and sub_agents and options.file_allowed_dirs is None:
            rules["task"] = dict.fromkeys(sub_agents, "ask")
        return rules

    def _offered(self) -> list[str]:
        """The permissions under which the tool lists leave a tool."""
        options = self.options
        hidden = hidden_tools(options, KINDS)
        has_bash = self._has_bash()
        return [
            permission
            for permission, (_, tools) in _PERMISSIONS.items()
            if (permission != "bash" or has_bash) and not {*tools} <= {*hidden}
        ]

    def _sub_agent(self, own_tools: Collection[str]) -> Json:
        """A sub-agent's questions never reach an ACP client, so its rules must not ask any."""
        options = self.options
        granted = [
            permission
            for permission in self._granted(options.permission_mode)
            for kind, tools in [_PERMISSIONS[permission]]
            if not own_tools or {kind, *tools} & {*own_tools}
        ]
        folders = {f"{folder}/*": "allow" for folder in options.add_dirs}
        is_yolo = options.permission_mode == PermissionMode.YOLO
        rules: Json = {_EVERYTHING: "deny", **dict.fromkeys(granted, "allow")}
        rules["external_directory"] = "allow" if is_yolo else {"*": "deny", **folders}
        return {"mode": "subagent", "permission": rules}

    def _granted(self, mode: str) -> list[str]:
        """The permissions that need nobody's word in this mode: reading, and what is approved."""
        gate = Gate(self.options)
        gate.mode = mode
        gate.real_paths = list  # it is asked only about cwd itself
        hooks = self.options.hooks.get(HookEventType.PRE_TOOL_USE, ())

        def is_free(tool: str) -> bool:
            kind = KINDS[tool]
            paths = (self.options.cwd,) if kind in READING else ()
            is_hooked = any(hook.matches(tool) or hook.matches(kind) for hook in hooks)
            request = PermissionRequest("", tool, kind, "", {}, paths)
            return not is_hooked and gate.verdict(request) is True

        return [
            permission
            for permission in self._offered()
            for kind, tools in [_PERMISSIONS[permission]]
            if kind != ToolKind.THINK and all(map(is_free, tools))
        ]

    def primary_agent(self, mode: str) -> str:
        first = self.options.permission_mode
        if mode == first:
            return _OURS
        # The sub-agents' rules were written for the first mode.
        fits = first != PermissionMode.YOLO and {*self._granted(first)} <= {*self._granted(mode)}
        return _OURS if fits else _ALONE
