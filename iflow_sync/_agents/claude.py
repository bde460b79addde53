"""Claude Code, through its ACP adapter. Nearly every setting travels with the session."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from .._base.errors import IFlowError
from .._base.json import Json, without_none
from .._data.config import MCPServerConfig, SubAgentConfig
from .._data.enums import PermissionMode, StopReason, ToolKind
from .._data.options import Options
from .._data.values import AgentInfo, Question, Usage
from .._turns.consulting import ask_questions
from .._turns.gate import Gate
from .mcp_names import plain
from .profile import (
    ZERO_WIDTH_SPACE,
    AgentRequest,
    CallState,
    Launch,
    Profile,
    Site,
    Support,
    enforced,
    usage_from,
    works,
)
from .searches import searched_with
from .settings_files import home_folder, read_settings
from .tool_lists import hidden_tools, named_tools

# The only tools that it gets. Others act unasked (worktrees, skills) or outlive the turn (cron).
_KINDS = {
    "Read": ToolKind.READ,
    **dict.fromkeys(("Glob", "Grep"), ToolKind.SEARCH),
    **dict.fromkeys(("Write", "Edit", "NotebookEdit"), ToolKind.EDIT),
    **dict.fromkeys(("Bash", "PowerShell"), ToolKind.EXECUTE),
    **dict.fromkeys(("WebFetch", "WebSearch"), ToolKind.FETCH),
    **dict.fromkeys(
        ("Agent", "TodoWrite", "TaskCreate", "TaskUpdate", "TaskGet", "TaskList"), ToolKind.THINK
    ),
    "ExitPlanMode": ToolKind.SWITCH_MODE,
    "AskUserQuestion": ToolKind.OTHER,
}
_UNASKED = (ToolKind.THINK, ToolKind.SWITCH_MODE, ToolKind.OTHER)
_ENVIRONMENT = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",  # it is written unasked, and read by later sessions
    "ENABLE_TOOL_SEARCH": "false",
    "MCP_CONNECTION_NONBLOCKING": "false",
}
_RETRIES = "CLAUDE_CODE_MAX_RETRIES"
_CREDENTIALS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
_HEADERS = "ANTHROPIC_CUSTOM_HEADERS"  # where a gateway's key goes
_CLOUDS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
_LOGIN_SETTINGS = ("apiKeyHelper", "awsAuthRefresh", "awsCredentialExport")
_LEAST_THINKING = 1024
_LONGEST_NOTES = 100_000
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CUT_SHORT = {
    "maximum number of turns": StopReason.MAX_TURN_REQUESTS,
    "maximum budget": StopReason.MAX_BUDGET,
    "output token maximum": StopReason.MAX_TOKENS,
}


class Claude(Profile):
    name = "Claude"
    program = "claude-agent-acp"
    install = "Install it with `npm install -g @agentclientprotocol/claude-agent-acp`."
    wire_names = ("@agentclientprotocol/claude-agent-acp", "@zed-industries/claude-agent-acp")
    launch_sets_model = True  # choosing one later costs a model request
    embeds_files = False  # an embedded file would go after the block that `seal` adds
    expands_mcp_commands = True
    tool_kinds = _KINDS
    protected = (".claude", ".claude.json", ".mcp.json")
    notice = re.compile(
        r"(Failed to authenticate|API Error|Prompt is too long|Invalid API key|Not logged in"
        r"|Credit balance is too low|Request (timed out|too large)|You've hit your"
        r"|There's an issue with the selected model)"
    )

    def __init__(self, options: Options, *, launched: bool) -> None:
        super().__init__(options, launched=launched)
        # It makes up a price for a model that it does not know.
        self._knows_prices = options.base_url is None or "claude" in (options.model or "claude")
        # Its figure is a running total, of which a resumed conversation has no earlier reading.
        self.reports_cost = self._knows_prices and options.session_id is None
        self._sub_agents: dict[str, AgentInfo] = {}

    def support(self) -> dict[str, Support]:
        support = works(
            "cwd session_id mcp_servers model system_prompt append_system_prompt allowed_tools "
            "disallowed_tools add_dirs max_turns max_tokens thinking_budget agents"
        ) | enforced(
            "permission_mode tools file_access file_max_size file_allowed_dirs file_read_only"
        )
        if self._knows_prices:
            support |= works("max_budget_usd")
        return support | works("api_key base_url") if self.launched else support

    def check(self) -> None:
        options = self.options
        if 0 < (options.thinking_budget or 0) < _LEAST_THINKING:
            raise self.refuse(f"a thinking_budget= below {_LEAST_THINKING}, other than 0.")
        if options.max_budget_usd is not None and options.prices is not None:
            raise self.refuse("max_budget_usd= with prices=: it spends by its own price list.")

    def launch(self, site: Site) -> Launch:
        options = self.options
        stored = self._stored.get("env")
        env: dict[str, str | None] = {}
        if isinstance(stored, dict) and not (options.api_key or options.base_url):
            env = {name: str(stored[name]) for name in stored if name not in options.env}
        env |= {_variable(key): str(self._stored[key]) for key in self._login_commands()}
        if options.api_key:
            env |= dict.fromkeys(_CREDENTIALS + _CLOUDS) | {"ANTHROPIC_API_KEY": options.api_key}
        if options.base_url:
            # It adds /v1 by itself.
            url = options.base_url.rstrip("/").removesuffix("/v1")
            env |= dict.fromkeys(_CLOUDS) | {"ANTHROPIC_BASE_URL": url}
            env[_HEADERS] = options.env.get(_HEADERS)
            if not options.api_key:  # a key or a login that is merely there is for another address
                given = {name: options.env.get(name) for name in _CREDENTIALS}
                env |= given if any(given.values()) else given | {"ANTHROPIC_API_KEY": "none"}
        if options.model:
            env["ANTHROPIC_MODEL"] = options.model
        return Launch([self.program], env)

    @functools.cached_property
    def _stored(self) -> Json:
        """The user's own settings, which Claude is kept from loading whole."""
        if not self.launched or self.options.remote is not None:
            return {}
        chosen = self.options.environment.get("CLAUDE_CONFIG_DIR")
        folder = chosen or os.path.join(home_folder(self.options), ".claude")
        return read_settings(os.path.join(folder, "settings.json"))

    def _login_commands(self) -> list[str]:
        is_given = self.options.api_key or self.options.base_url
        return [key for key in _LOGIN_SETTINGS if key in self._stored and not is_given]

    def capacity(self) -> int:
        return 8  # each session has a process of its own below the adapter

    def client_capabilities(self) -> Json:
        return {"elicitation": {"form": {}}, "session": {"notices": {}}}

    def session_params(self, servers: list[MCPServerConfig]) -> Json:
        options = self.options
        replaced, appended = options.system_prompt, options.append_system_prompt
        meta: Json = {"claudeCode": {"options": self._sdk_options(servers)}}
        if replaced is not None:  # an empty one would bring the stock prompt back
            meta["systemPrompt"] = "\n\n".join(filter(None, (replaced, appended))) or "."
        elif appended := "\n\n".join(filter(None, (self._project_notes(), appended))):
            meta["systemPrompt"] = {"append": appended}
        folders = {"additionalDirectories": list(options.add_dirs)} if options.add_dirs else {}
        return {**super().session_params(servers), **folders, "_meta": meta}

    def _project_notes(self) -> str:
        """The workspace's CLAUDE.md, which Claude loads only with the workspace's settings."""
        options = self.options
        if not self.launched or options.remote is not None:
            return ""
        path = os.path.join(options.cwd, "CLAUDE.md")
        if not os.path.isfile(path) or Gate(options).place(path, [options.cwd]) is None:
            return ""
        with suppress(OSError), open(path, encoding="utf-8", errors="replace") as file:
            return f"The project's CLAUDE.md says:\n\n{file.read(_LONGEST_NOTES)}"
        return ""

    def _sdk_options(self, servers: list[MCPServerConfig]) -> Json:
        options = self.options
        env = {_RETRIES: options.environment.get(_RETRIES, "2"), **_ENVIRONMENT}
        if options.max_tokens is not None:
            env["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(options.max_tokens)
        hidden = hidden_tools(options, _KINDS)
        if "on_question" not in options.callbacks:
            hidden.append("AskUserQuestion")
        budget = options.thinking_budget
        thinking = {"type": "enabled", "budgetTokens": budget} if budget else {"type": "disabled"}
        given = {
            # Settings files can hold allow rules, hooks, plugins and another address for the key.
            "settingSources": [],
            "strictMcpConfig": True,
            "allowDangerouslySkipPermissions": False,
            "settings": self._settings(servers),
            "env": env,
            "tools": [name for name in _KINDS if name not in hidden],
            "disallowedTools": hidden,
            "agents": {agent.agent_type: _definition(agent) for agent in options.agents},
            "forwardSubagentText": True,
            "model": options.model,
            "maxTurns": options.max_turns,
            "maxBudgetUsd": options.max_budget_usd,
            "thinking": None if budget is None else thinking,
        }
        return without_none(given)

    def _settings(self, servers: list[MCPServerConfig]) -> Json:
        stored = self._stored
        # The adapter puts these settings on a command line, and such a command may hold a key.
        run = "%{}%" if os.name == "nt" else 'eval "${}"'
        # Left alone, it reads and runs commands that it takes for harmless without asking.
        asked = [name for name, kind in _KINDS.items() if kind not in _UNASKED]
        asked += (f"mcp__{plain(server.name)}" for server in servers)
        rules = stored.get("permissions")
        denied = rules.get("deny") or [] if isinstance(rules, dict) else []
        return {
            **{key: run.format(_variable(key)) for key in self._login_commands()},
            "skipWebFetchPreflight": stored.get("skipWebFetchPreflight") is True,
            "permissions": {"ask": asked, "deny": [*denied, "Agent(isolation:*)"]},
        }

    def agent_mode(self, mode: str, offered: Collection[str]) -> str | None:
        return "plan" if mode == PermissionMode.PLAN else "default"

    def seal(self, blocks: list[Json]) -> list[Json]:
        # It reads each @path of the last block into the prompt, from anywhere and unasked.
        mentions = any("@" in block.get("text", "") for block in blocks)
        return [*blocks, {"type": "text", "text": ZERO_WIDTH_SPACE}] if mentions else blocks

    def confirms_notice(self, update: Json) -> bool:
        # The model's messages carry the API's id, and the ones that Claude Code makes up a UUID.
        return _UUID.fullmatch(str(update.get("messageId"))) is not None

    def sub_agent(self, update: Json) -> AgentInfo | None:
        meta = update.get("_meta")
        parent = meta and (meta.get("claudeCode") or {}).get("parentToolUseId")
        return self._sub_agents.get(parent) or AgentInfo(parent, task_id=parent) if parent else None

    def correct(self, call: CallState, frame: Json) -> None:
        meta = (frame.get("_meta") or {}).get("claudeCode") or {}
        call.name = call.name or meta.get("toolName", "")
        call.kind = _KINDS.get(call.name, call.kind)
        if call.name == "Agent" and call.input and call.id not in self._sub_agents:
            name = call.input.get("subagent_type", "general-purpose")
            self._sub_agents[call.id] = AgentInfo(
                call.id, len(self._sub_agents), call.id, name=name
            )

    def paths(self, call: CallState) -> list[str]:
        if call.kind == ToolKind.SEARCH:
            pattern_key = "pattern" if call.name == "Glob" else "glob"
            return searched_with(call.input, pattern_key, self.options.cwd)
        return super().paths(call) if call.kind in (ToolKind.READ, ToolKind.EDIT) else []

    def tool_names(self, server: str, tool: str) -> Collection[str]:
        return (f"mcp__{plain(server)}__{plain(tool)}",)

    def answer(self, request: AgentRequest) -> bool:
        if request.method != "elicitation/create":
            return False
        fields = (request.params.get("requestedSchema") or {}).get("properties") or {}
        keys = [key for key in fields if re.fullmatch(r"question_\d+", key)]
        if not keys or "toolCallId" not in request.params:  # an MCP server's own form
            request.respond({"action": "decline"})
            return True

        def respond(answers: list[Any]) -> None:
            content = {key: a for key, a in zip(keys, answers, strict=True) if a is not None}
            request.respond(
                {"action": "accept", "content": content} if content else {"action": "decline"}
            )

        questions = [_question(fields[key], request.params["message"]) for key in keys]
        ask_questions(request.turn, questions, respond)
        return True

    def usage_in_result(self, result: Json) -> Usage | None:
        self.reports_cost = self._knows_prices
        had_sub_agents = bool(self._sub_agents)
        self._sub_agents.clear()
        rows = ((result.get("_meta") or {}).get("quota") or {}).get("model_usage")
        if not (had_sub_agents and rows):
            return usage_from(result.get("usage"))
        total = None  # `usage` leaves the sub-agents out
        for row in rows:
            counts = row["token_count"]
            if usage := usage_from({**counts, "cachedReadTokens": counts["cachedInputTokens"]}):
                total = usage + total
        return total

    def failure(self, error: Json) -> IFlowError | str:
        message = str(error.get("message"))
        cut = (reason for wording, reason in _CUT_SHORT.items() if wording in message)
        return next(cut, None) or super().failure(error)


def _variable(setting: str) -> str:
    return f"IFLOW_SYNC_{setting.upper()}"


def _definition(agent: SubAgentConfig) -> Json:
    definition: Json = {"description": agent.when_to_use, "prompt": agent.system_prompt}
    if agent.allowed_tools:
        definition["tools"] = named_tools(agent.allowed_tools, _KINDS)
    return definition | ({"model": agent.model} if agent.model else {})


def _question(field: Json, message: str) -> Question:
    is_multiple = field["type"] == "array"
    choices = field["items"]["anyOf"] if is_multiple else field["oneOf"]
    options = tuple(choice["const"] for choice in choices)
    return Question(field.get("description", message), field.get("title"), options, is_multiple)


PROFILE = Claude
