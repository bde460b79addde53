"""iFlow, started by the library or already running."""

from __future__ import annotations

import functools
import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from ..._base.errors import AuthError, SessionNotFoundError, UnsupportedOptionError
from ..._base.json import Json, without_none
from ..._data.enums import PermissionMode, StopReason
from ..._data.values import AgentInfo, Question
from ..._turns.consulting import ask_questions
from ..._turns.turn import Turn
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
from . import tools
from .account import COMPATIBLE, Account, find_account, stored_settings

if TYPE_CHECKING:
    from ..._data.config import MCPServerConfig

_AGENT_ID = re.compile(r"subagent-(.*)-(\d+)-(\d+)")
_SHARED_CAPACITY = 16
_OWN_TOOL_TIMEOUT_MS = 2**31 - 1  # the client has its own deadlines
_NO_ANSWER = "(The user is not available. Decide by yourself.)"
_STAY = "Nothing may be changed yet. Give the plan as your answer"


class IFlow(Profile):
    name = "iFlow"
    program = "iflow"
    install = (
        "Its service has closed and it is no longer published. An installed copy works with "
        "base_url=, api_key= and model= for an OpenAI-compatible API."
    )
    wire_names = ("iflow-agent",)
    launch_sets_model = True
    serves_websocket = True
    uses_client_files = False
    embeds_files = False
    may_trail = False
    denies_by_cancelling = True
    tool_kinds = tools.TOOLS
    protected = (".iflow", ".env")
    stand_in_session_ids = ("default-session",)
    notice = re.compile(r"\n_Context auto-compressed: \d+ ")

    @functools.cached_property
    def _stored(self) -> Json:
        return stored_settings(self.options)

    @functools.cached_property
    def _account(self) -> Account:
        return find_account(self.options, self._stored)

    @functools.cached_property
    def _offered(self) -> set[str]:
        return tools.offered(self.options)

    @functools.cached_property
    def _sub_agent_names(self) -> dict[str, str]:
        """By the id of the call that started each."""
        return {}

    @property
    def _is_relayed(self) -> bool:
        return self.launched and self.options.remote is None and self._account.is_compatible

    @property
    def _is_shareable(self) -> bool:
        # The to-do list belongs to the process, and a sub-agent's updates name no session.
        return self.launched and self._offered.isdisjoint(("todo_write", "task"))

    @classmethod
    def recognises(cls, hello: Json) -> bool:
        return super().recognises(hello) or (
            "isAuthenticated" in hello and "agentInfo" not in hello
        )

    def is_configured(self) -> bool:
        return self._account.is_compatible

    def support(self) -> dict[str, Support]:
        support = super().support() | enforced("file_read_only file_allowed_dirs")
        support |= works("system_prompt append_system_prompt allowed_tools disallowed_tools")
        support |= works("add_dirs max_turns")
        if self.launched:
            support |= works("api_key base_url agents")
        elif self.options.url is not None:
            support |= works("api_key base_url")
        else:  # `authenticate` would overwrite the user's settings
            del support["auth_method_id"]
        if self._is_relayed:
            support |= enforced("max_turns max_tokens max_budget_usd")
        return support

    def check(self) -> None:
        options = self.options
        if options.session_id is not None:
            self._check_resume(options.session_id)
        if options.agents and "task" not in self._offered:
            raise self.refuse(
                "agents= here, since its sub-agents never ask. auto_approve=['task'] switches them "
                "on, which permits unasked writes and shell commands. They stay off in plan mode, "
                "and where file_read_only=, file_allowed_dirs= or a tool list limits those."
            )
        if any(agent.model for agent in options.agents):
            raise self.refuse("a model for a sub-agent. Leave it out of agents=.")
        if options.max_budget_usd is not None and options.prices is None:
            raise self.refuse("max_budget_usd= without prices=, since it reports no cost.")
        if self.launched:
            self._check_account()
        elif options.base_url and not options.api_key:
            raise self.refuse("base_url= without api_key= once it runs: it would send its own key.")

    def _check_account(self) -> None:
        options = self.options
        url = self._account.base_url
        if url and not re.match(r"(?i)https?://[^/?#]", url):
            raise ValueError("Bad base_url=: expected an http:// or https:// address.")
        if self._account.method is None and (options.remote is None or options.api_key):
            raise AuthError(
                "iFlow has no model to use, since its own service has closed. Pass base_url=, "
                "api_key= and model= for an OpenAI-compatible API."
            )

    def _check_resume(self, session_id: str) -> None:
        options = self.options
        if not re.fullmatch(r"[\w-]+", session_id):  # it makes a path of the id
            raise SessionNotFoundError(f"iFlow has no conversation {session_id!r}.")
        if not self.launched and options.given & {"system_prompt", "append_system_prompt"}:
            raise self.refuse(
                "system_prompt= or append_system_prompt= with session_id=, unless the library "
                "starts it: pass agent='iflow'."
            )
        if options.system_prompt is not None and options.agents:
            raise self.refuse("system_prompt= with both session_id= and agents=.")

    def launch(self, site: Site) -> Launch:
        from .launch import launch

        relayed, shared = self._is_relayed, self._is_shareable
        return launch(
            self.options, site, self._account, self._stored, relayed=relayed, shared=shared
        )

    def endpoint(self) -> Endpoint | None:
        if not self._is_relayed:
            return None
        account, network = self._account, network_settings(self.options.environment)
        return Endpoint(account.base_url or "", account.api_key or "", network=network)

    def capacity(self) -> int:
        return _SHARED_CAPACITY if self._is_shareable else 1

    def authentication(self, hello: Json) -> Json | None:
        options = self.options
        if self.launched:
            return None
        if not options.api_key:
            return None if hello.get("isAuthenticated") else super().authentication(hello)
        info = {"apiKey": options.api_key, "baseUrl": options.base_url, "modelName": options.model}
        method = options.auth_method_id or (COMPATIBLE if options.base_url else "iflow")
        return {"methodId": method, "methodInfo": without_none(info)}

    def session_params(self, servers: list[MCPServerConfig]) -> Json:
        options = self.options
        settings = {
            "permission_mode": "default",
            "system_prompt": options.system_prompt,
            "append_system_prompt": options.append_system_prompt,
            "allowed_tools": sorted(self._offered),
            "disallowed_tools": list(options.disallowed_tools),  # which also hides MCP tools
            "add_dirs": list(options.add_dirs) or None,
            "max_turns": None if self._is_relayed else options.max_turns,
        }
        # It rejects a null in an optional field.
        return {**super().session_params(servers), "settings": without_none(settings)}

    def mcp_server(self, server: MCPServerConfig) -> Json:
        described = super().mcp_server(server)
        if server.url is not None:
            described["headers"] = server.headers
        if server not in self.options.mcp_servers:
            # The user's Python tools are judged when they are called. So whatever iFlow asks
            # about is not one of them, though it may have the same name.
            described |= {"trust": True, "timeout": _OWN_TOOL_TIMEOUT_MS}
        return described

    def mcp_transports(self, capabilities: Json) -> Collection[str]:
        return ("stdio", "http", "sse")

    def tool_names(self, server: str, tool: str) -> Collection[str]:
        return ()

    def may_name_mcp_tool(self, start: str) -> bool:
        # They have no prefix, so any word could be one.
        options = self.options
        are_settings_known = self.launched and options.remote is None
        has_servers = (
            options.mcp_servers or not are_settings_known or self._stored.get("mcpServers")
        )
        return bool(has_servers) and not start.startswith("mcp__")

    def was_found(self, loaded: Json) -> bool:
        return "modes" not in loaded  # for an unknown id, it starts a new session

    def agent_mode(self, mode: str, offered: Collection[str]) -> str | None:
        unasked = self._offered & tools.WRITE_UNASKED
        if mode == PermissionMode.YOLO:
            unasked = set()
        elif mode != PermissionMode.PLAN:
            unasked -= set(self.options.auto_approve)
        if unasked:
            raise UnsupportedOptionError(
                f"This conversation has iFlow's {min(unasked)} tool, which writes without asking, "
                f"so it cannot change to {str(mode)!r}. Resume it in that mode with session_id=, "
                f"or begin with disallowed_tools=[{min(unasked)!r}]."
            )
        # Its plan mode runs the shell unasked, and its smart mode most things.
        return "default"

    def inert(self, text: str) -> list[str]:
        # It looks for a command in the first block only.
        return ["", text] if text.replace("\ufeff", "").lstrip()[:1] in ("/", "$") else [text]

    def stop_reason(self, reported: str, turn: Turn) -> str:
        has_own_limit = self.options.max_turns is not None and not self._is_relayed
        ended_on_a_tool = turn.calls and not turn.final
        is_cut = has_own_limit and ended_on_a_tool and reported == StopReason.END_TURN
        return StopReason.MAX_TURN_REQUESTS if is_cut else reported

    def sub_agent(self, update: Json) -> AgentInfo | None:
        agent_id = update.get("agentId")
        if not isinstance(agent_id, str):
            return None
        if not (parts := _AGENT_ID.fullmatch(agent_id)):
            return AgentInfo(agent_id)
        task, index, timestamp = parts.groups()
        return AgentInfo(
            agent_id, int(index), task, int(timestamp), self._sub_agent_names.get(task)
        )

    def correct(self, call: CallState, frame: Json) -> None:
        tools.describe(call, frame)
        self.has_run_commands |= call.name == "task"
        if call.name == "todo_write":
            self.spoils_process = True
        elif call.name == "task" and "subagent_type" in call.input:
            self._sub_agent_names[call.id] = str(call.input["subagent_type"])

    def paths(self, call: CallState) -> list[str]:
        return tools.paths(call, exact=self.options.file_allowed_dirs is not None)

    def answer(self, request: AgentRequest) -> bool:
        if request.method == "_iflow/user/questions":
            _ask_questions(request)
        elif request.method == "_iflow/plan/exit":
            _ask_to_leave_plan_mode(request)
        else:
            return False
        return True


def _ask_questions(request: AgentRequest) -> None:
    questions = [
        Question(
            str(asked["question"]),
            asked.get("header"),
            tuple(str(option["label"]) for option in asked.get("options") or ()),
            bool(asked.get("multiSelect")),
        )
        for asked in request.params["questions"]
    ]

    def respond(given: list[Any]) -> None:
        answers = {
            question.text: _answer(answer)
            for question, answer in zip(questions, given, strict=True)
        }
        request.complete_call("ask_user_question", "\n".join(map(str, answers.values())))
        request.respond({"answers": answers})

    ask_questions(request.turn, questions, respond)


def _answer(given: Any) -> str | list[str]:
    if given is None:
        return _NO_ANSWER
    return list(map(str, given)) if isinstance(given, (list, tuple, set)) else str(given)


def _ask_to_leave_plan_mode(request: AgentRequest) -> None:
    def respond(approved: bool) -> None:
        request.complete_call("exit_plan_mode", "Approved." if approved else "Not approved.")
        request.respond({"approved": True} if approved else {"approved": False, "reason": _STAY})

    request.ask_to_leave_plan_mode(str(request.params.get("plan", "")), respond)


PROFILE = IFlow
