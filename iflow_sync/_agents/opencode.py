"""OpenCode. It asks only if its configuration says so, and reads that once, when it starts."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from .._config import MCPServerConfig
from .._enums import HookEventType, PermissionMode, ToolCallStatus, ToolKind
from .._errors import IFlowError
from .._gate import READING, Gate
from .._json import Json
from .._messages import PermissionRequest
from .._options import Options
from .._values import Usage
from .mcp_names import plain
from .profile import (
    AgentRequest,
    CallState,
    Endpoint,
    Launch,
    Profile,
    Site,
    Support,
    enforced,
    network_settings,
    works,
)
from .searches import searched_paths
from .settings_files import home_folder
from .tool_lists import hidden_tools

_OURS = "iflow_sync"  # names our provider and primary agent, which no other file configures
_ALONE = f"{_OURS}-alone"  # the same agent, without sub-agents
# A server stays until another takes its name, so Python tools always come under the same one.
_PYTHON = f"py{os.urandom(4).hex()}"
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
_KINDS = {tool: kind for kind, tools in _PERMISSIONS.values() for tool in tools}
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
_PLUGIN_KEY = re.compile(rb'"plugins?"(?!\s*:\s*\[\s*\])|\\u00[67]')  # or escapes that may spell it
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


class OpenCode(Profile):
    name = "OpenCode"
    program = "opencode"
    install = "Install it with `npm install -g opencode-ai`."
    wire_names = ("OpenCode",)
    uses_client_files = False  # it writes by itself, and then asks the client to write again
    tool_kinds = _KINDS
    protected = (".opencode", "opencode.json", "opencode.jsonc")

    def __init__(self, options: Options, *, launched: bool) -> None:
        super().__init__(options, launched=launched)
        self._is_relayed = launched and options.base_url is not None
        # Its figure is a running total, of which a resumed conversation has no earlier reading.
        self.reports_cost = not self._is_relayed and options.session_id is None
        self._used_tools = False
        self._started: dict[str, tuple[ToolKind | str, str, Json]] = {}
        self._held: dict[str, AgentRequest] = {}

    def support(self) -> dict[str, Support]:
        support = works("cwd session_id mcp_servers model") | enforced("permission_mode tools")
        if self.launched:
            support |= works(
                "api_key base_url system_prompt append_system_prompt allowed_tools "
                "disallowed_tools max_tokens agents"
            ) | enforced("add_dirs file_access file_max_size file_allowed_dirs file_read_only")
        return support | enforced("max_turns max_budget_usd") if self._is_relayed else support

    def check(self) -> None:
        options = self.options
        self.agent_mode(options.permission_mode, ())
        if not self.launched and options.hooks.get(HookEventType.PRE_TOOL_USE):
            raise self.refuse("PreToolUse hooks unless it is started with agent='opencode'.")
        is_yolo = options.permission_mode == PermissionMode.YOLO
        if not is_yolo and (plugin := next(self._project_plugins(), None)):
            raise self.refuse(
                f"leaving out a project's plugins, and would run {plugin} unasked. Remove it, or "
                "pass permission_mode='yolo'."
            )
        if self._is_relayed and options.model is None:
            raise self.refuse("base_url= without model=.")
        if options.api_key and not self._is_relayed and "/" not in (options.model or ""):
            raise self.refuse("api_key= by itself. Add base_url=, or model='provider/model'.")
        if options.max_budget_usd is not None and options.prices is None:
            raise self.refuse("max_budget_usd= without prices=.")
        if options.agents and options.file_allowed_dirs is not None:
            raise self.refuse("agents= with file_allowed_dirs=: its sub-agents cannot ask.")

    def _project_plugins(self) -> Iterator[Path]:
        """The project's files that bring in plugins. It runs those despite all its switches."""
        options = self.options
        if options.remote is not None:
            return
        home = Path(home_folder(options))
        for cwd in {Path(options.cwd), Path(options.cwd).resolve()}:
            for folder in (cwd, *cwd.parents):
                if folder != home:
                    yield from _plugins_in(folder)

    def endpoint(self) -> Endpoint | None:
        options = self.options
        if not self._is_relayed or options.base_url is None:
            return None
        return Endpoint(
            options.base_url,
            options.api_key or "",
            session_header="x-session-affinity",
            parent_header="x-parent-session-id",
            network=network_settings(options.environment),
        )

    def capacity(self) -> int:
        # All conversations in a folder see one set of tools, and its servers are never stopped.
        options = self.options
        return 0 if options.mcp_servers or not self.launched else 1 if options.tools else 16

    def launch(self, site: Site) -> Launch:
        options = self.options
        files = {"guard.sh": _SHELL_GUARD}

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
                **({"model": self._model_id(agent.model)} if agent.model else {}),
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
            "POSIXLY_CORRECT": None,  # bash would pass over BASH_ENV
        }
        if self._is_relayed:
            env["OPENCODE_DISABLE_DEFAULT_PLUGINS"] = "1"  # they are for logging in
        if options.max_tokens is not None:
            env["OPENCODE_EXPERIMENTAL_OUTPUT_TOKEN_MAX"] = str(options.max_tokens)
        return Launch([self.program, "acp"], env, files)

    def _provider(self, site: Site) -> Json:
        options, model = self.options, self.options.model or ""
        if not self._is_relayed:
            keyed = {model.partition("/")[0]: {"options": {"apiKey": options.api_key}}}
            return {"provider": keyed} if options.api_key else {}
        abilities = {"modalities": {"input": ["text", "image"], "output": ["text"]}}
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": site.relay_url, "apiKey": site.relay_token},
            "models": dict.fromkeys(self._declared_models(), abilities),
        }
        return {
            "provider": {_OURS: provider},
            "enabled_providers": [_OURS],
            "model": self._model_id(model),
        }

    def _declared_models(self) -> list[str]:
        models = self.options.model, *(agent.model for agent in self.options.agents)
        return [model for model in models if model]

    def _model_id(self, model: str) -> str:
        return f"{_OURS}/{model}" if self._is_relayed else model

    def _asking_rules(self, sub_agents: Collection[str]) -> Json:
        """The primary agent's rules. What is not listed, such as a custom tool, is taken away."""
        options = self.options
        # Each tool asks in its own name as well, and the gate judges its true paths.
        rules: Json = {_EVERYTHING: "deny", "external_directory": "allow", "doom_loop": "ask"}
        rules |= dict.fromkeys(self._offered(), "ask")
        rules |= {f"{plain(server.name)}_*": "ask" for server in options.mcp_servers}
        if options.tools:
            rules[f"{_PYTHON}_*"] = "ask"
        if "todowrite" in rules:
            rules["todowrite"] = "allow"
        if rules.pop("task", None) and sub_agents and options.file_allowed_dirs is None:
            rules["task"] = dict.fromkeys(sub_agents, "ask")
        return rules

    def _offered(self) -> list[str]:
        """The permissions under which the tool lists leave a tool."""
        options = self.options
        hidden = hidden_tools(options, _KINDS)
        has_bash = options.remote or shutil.which("bash", path=options.environment.get("PATH"))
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
        hooks = self.options.hooks.get(HookEventType.PRE_TOOL_USE, ())

        def is_free(tool: str) -> bool:
            kind = _KINDS[tool]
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

    def agent_mode(self, mode: str, offered: Collection[str]) -> str | None:
        if self.launched:
            first = self.options.permission_mode
            if mode == first:
                return _OURS
            # The sub-agents' rules were written for the first mode.
            fits = first != PermissionMode.YOLO and {*self._granted(first)} <= {
                *self._granted(mode)
            }
            return _OURS if fits else _ALONE
        if mode != PermissionMode.YOLO:
            raise self.refuse(
                "being made to ask once it is running. Start it with agent='opencode', "
                "or pass permission_mode='yolo'."
            )
        return None

    def model_request(self, model: str, session: Json) -> tuple[str, Json]:
        if self._is_relayed and model not in self._declared_models():
            raise self.refuse(
                "changing to another model at base_url=. Make a new Client with model= and "
                "session_id=."
            )
        return super().model_request(self._model_id(model), session)

    def means_unknown_session(self, error: IFlowError) -> bool:
        return isinstance(error.data, dict) and error.data.get("service") == "session"

    def tool_names(self, server: str, tool: str) -> Collection[str]:
        return (f"{plain(self._server_name(server))}_{plain(tool)}",)

    def mcp_server(self, server: MCPServerConfig) -> Json:
        return {**super().mcp_server(server), "name": self._server_name(server.name)}

    def _server_name(self, name: str) -> str:
        return name if any(name == server.name for server in self.options.mcp_servers) else _PYTHON

    def answer(self, request: AgentRequest) -> bool:
        if request.method != "session/request_permission":
            return False
        call_id = request.params["toolCall"]["toolCallId"]
        if call_id in self._started or call_id.startswith("per_"):  # per_ is about no one call
            return False
        self._held[call_id] = request  # the question can overtake the call's name and arguments
        return True

    def describe(self, call: CallState, frame: Json) -> None:
        if "sessionUpdate" not in frame:  # a question describes the permission, and not the call
            if call.id in self._started:
                call.kind, call.title, call.input = self._started[call.id]
            return
        self._used_tools = True
        call.name = call.name or _tool_name(call)
        call.kind = _KINDS.get(call.name, ToolKind.OTHER)
        self.reports_cost &= call.name != "task"  # its figure leaves the sub-agents out
        if call.status == ToolCallStatus.PENDING:
            call.input = {}  # at most a default for the folder
            return
        if call.name in _KINDS:
            call.input = {_snake_case(key): value for key, value in call.input.items()}
        self._started[call.id] = call.kind, call.title, call.input
        if request := self._held.pop(call.id, None):
            status = call.status
            request.handle()
            call.status = status
        if call.status != ToolCallStatus.IN_PROGRESS:
            del self._started[call.id]

    def paths(self, call: CallState) -> list[str]:
        if call.kind == ToolKind.SEARCH:
            pattern = call.input.get("pattern" if call.name == "glob" else "include")
            folder = str(call.input.get("path") or self.options.cwd)
            return searched_paths(folder, str(pattern or ""))
        return super().paths(call) if call.kind in (ToolKind.READ, ToolKind.EDIT) else []

    def plan_in(self, call: CallState) -> list[Json] | None:
        return call.input.get("todos") if call.name == "todowrite" else None

    def usage_in_result(self, result: Json) -> Usage | None:
        # It gives the last model request's counts, which are the turn's only if there was one.
        self.reports_cost = not self._is_relayed
        used_tools, self._used_tools = self._used_tools, False
        return None if self._is_relayed or used_tools else super().usage_in_result(result)


def _plugins_in(folder: Path) -> Iterator[Path]:
    private = folder / ".opencode"
    for name in ("plugin", "plugins"):
        if os.path.isdir(private / name):
            yield from (private / name).glob("*.[jt]s")
    for place in (folder, private):
        for path in (place / "opencode.json", place / "opencode.jsonc"):
            if os.path.isfile(path) and os.access(path, os.R_OK):
                yield from [path] if _PLUGIN_KEY.search(path.read_bytes()) else []


def _snake_case(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _tool_name(call: CallState) -> str:
    """The first title is the tool's name, except in a replay and for the shell."""
    if call.kind == ToolKind.OTHER or _KINDS.get(call.title) == call.kind:
        return call.title
    return next((tool for tool, kind in _KINDS.items() if kind == call.kind), call.title)


PROFILE = OpenCode
