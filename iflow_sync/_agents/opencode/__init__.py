"""OpenCode. It asks only if its configuration says so, and reads that once, when it starts."""

from __future__ import annotations

from collections.abc import Collection

from ..._base.errors import IFlowError
from ..._base.json import Json
from ..._data.config import MCPServerConfig, snake_case
from ..._data.enums import HookEventType, PermissionMode, ToolCallStatus, ToolKind
from ..._data.options import Options
from ..._data.values import Usage
from ..mcp_names import plain
from ..profile import (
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
from ..searches import searched_with
from .launch import KINDS, PYTHON_SERVER, Setup


class OpenCode(Profile):
    name = "OpenCode"
    program = "opencode"
    install = "Install it with `npm install -g opencode-ai`."
    wire_names = ("OpenCode",)
    uses_client_files = False  # it writes by itself, and then asks the client to write again
    tool_kinds = KINDS
    protected = (".opencode", "opencode.json", "opencode.jsonc")

    def __init__(self, options: Options, *, launched: bool) -> None:
        super().__init__(options, launched=launched)
        self._setup = Setup(options)
        self._has_endpoint = launched and options.base_url is not None
        self._is_relayed = self._has_endpoint and options.remote is None
        # Its figure is a running total, of which a resumed conversation has no earlier reading.
        self.reports_cost = not self._has_endpoint and options.session_id is None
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
        plugin = next(self._setup.project_plugins(), None)
        if plugin and options.permission_mode != PermissionMode.YOLO:
            raise self.refuse(
                f"leaving out a project's plugins, and would run {plugin} unasked. Remove it, or "
                "pass permission_mode='yolo'."
            )
        if self._has_endpoint and options.model is None:
            raise self.refuse("base_url= without model=.")
        if options.api_key and not self._has_endpoint and "/" not in (options.model or ""):
            raise self.refuse("api_key= by itself. Add base_url=, or model='provider/model'.")
        if options.max_budget_usd is not None and options.prices is None:
            raise self.refuse("max_budget_usd= without prices=.")
        if options.agents and options.file_allowed_dirs is not None:
            raise self.refuse("agents= with file_allowed_dirs=: its sub-agents cannot ask.")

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
        return self._setup.launch(self.program, site)

    def agent_mode(self, mode: str, offered: Collection[str]) -> str | None:
        if self.launched:
            return self._setup.primary_agent(mode)
        if mode != PermissionMode.YOLO:
            raise self.refuse(
                "being made to ask once it is running. Start it with agent='opencode', "
                "or pass permission_mode='yolo'."
            )
        return None

    def model_request(self, model: str, session: Json) -> tuple[str, Json]:
        if self._has_endpoint and model not in self._setup.declared_models():
            raise self.refuse(
                "changing to another model at base_url=. Make a new Client with model= and "
                "session_id=."
            )
        return super().model_request(self._setup.model_id(model), session)

    def means_unknown_session(self, error: IFlowError) -> bool:
        return isinstance(error.data, dict) and error.data.get("service") == "session"

    def tool_names(self, server: str, tool: str) -> Collection[str]:
        return (f"{plain(self._server_name(server))}_{plain(tool)}",)

    def may_name_mcp_tool(self, start: str) -> bool:
        return start.startswith(tuple(plain(server.name) for server in self.options.mcp_servers))

    def mcp_server(self, server: MCPServerConfig) -> Json:
        return {**super().mcp_server(server), "name": self._server_name(server.name)}

    def _server_name(self, name: str) -> str:
        return (
            name
            if any(name == server.name for server in self.options.mcp_servers)
            else PYTHON_SERVER
        )

    def answer(self, request: AgentRequest) -> bool:
        if request.method != "session/request_permission":
            return False
        call_id = request.params["toolCall"]["toolCallId"]
        if call_id in self._started or call_id.startswith("per_"):  # per_ is about no one call
            return False
        self._held[call_id] = request  # the question can overtake the call's name and arguments
        return True

    def correct(self, call: CallState, frame: Json) -> None:
        if "sessionUpdate" not in frame:  # a question describes the permission, and not the call
            if call.id in self._started:
                call.kind, call.title, call.input = self._started[call.id]
            return
        self._used_tools = True
        call.name = call.name or _tool_name(call)
        call.kind = KINDS.get(call.name, ToolKind.OTHER)
        self.reports_cost &= call.name != "task"  # its figure leaves the sub-agents out
        self.has_run_commands |= call.name == "task"  # whose calls are not reported
        if call.status == ToolCallStatus.PENDING:
            call.input = {}  # at most a default for the folder
            return
        if call.name in KINDS:
            call.input = {snake_case(key): value for key, value in call.input.items()}
        self._started[call.id] = call.kind, call.title, call.input
        if request := self._held.pop(call.id, None):
            status = call.status
            request.handle()
            call.status = status
        if call.status != ToolCallStatus.IN_PROGRESS:
            del self._started[call.id]

    def paths(self, call: CallState) -> list[str]:
        if call.kind == ToolKind.SEARCH:
            pattern_key = "pattern" if call.name == "glob" else "include"
            return searched_with(call.input, pattern_key, self.options.cwd)
        return super().paths(call) if call.kind in (ToolKind.READ, ToolKind.EDIT) else []

    def plan_in(self, call: CallState) -> list[Json] | None:
        return call.input.get("todos") if call.name == "todowrite" else None

    def usage_in_result(self, result: Json) -> Usage | None:
        # It gives the last model request's counts, which are the turn's only if there was one.
        self.reports_cost = not self._has_endpoint
        used_tools, self._used_tools = self._used_tools, False
        return None if self._is_relayed or used_tools else super().usage_in_result(result)


def _tool_name(call: CallState) -> str:
    """The first title is the tool's name, except in a replay and for the shell."""
    if call.kind == ToolKind.OTHER or KINDS.get(call.title) == call.kind:
        return call.title
    return next((tool for tool, kind in KINDS.items() if kind == call.kind), call.title)


PROFILE = OpenCode
