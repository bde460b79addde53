"""Qwen Code, as `qwen --acp` and as `qwen serve`."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from typing import Any

from ..._base.errors import IFlowError
from ..._base.json import Json
from ..._data.enums import PermissionMode, ToolKind
from ..._data.options import Options
from ..._data.values import AgentInfo, Question
from ..._turns.consulting import ask_questions
from ..._turns.gate import Refusal
from ..._turns.turn import Turn
from ..profile import (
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
from ..searches import searched_paths
from .launch import GENERAL_SUB_AGENT, KINDS, launch, passes_media, sub_agents, workspace_settings

_ALLOW_ONCE = "proceed_once"
_SESSIONS_PER_PROCESS = 32


class Qwen(Profile):
    name = "Qwen Code"
    program = "qwen"
    install = "Install it with `npm install -g @qwen-code/qwen-code`."
    account_hint = "Qwen Code also reads OPENAI_BASE_URL, OPENAI_API_KEY and OPENAI_MODEL."
    wire_names = ("qwen-code",)
    serves_websocket = True
    tool_kinds = KINDS
    protected = (".qwen", ".mcp.json", ".env")
    notice = re.compile(
        r"IMPORTANT: This conversation (approached|accumulated)"
        r"|Session token limit exceeded: \d"
        r"|Automatic continuation stopped because the same tool"
        r"|✗ \*\*\w+ blocked\*\*: "
        r"|\[(notification|cron|loop) error\] "
    )

    def __init__(self, options: Options, *, launched: bool) -> None:
        super().__init__(options, launched=launched)
        self._is_server = options.url is not None or options.process_start_port is not None
        self._mode = options.permission_mode

    @classmethod
    def recognises(cls, hello: Json) -> bool:
        return super().recognises(hello) or _is_server(hello.get("agentCapabilities") or {})

    def capabilities(self, hello: Json) -> Json:
        offered = super().capabilities(hello)
        self._is_server = _is_server(offered)
        if self._is_server:
            # Its `session/load` replays after its result, where that would pass for an answer.
            methods: Json = {"list": {}, "fork": {}, "resume": {}}
            return offered | {"loadSession": False, "sessionCapabilities": methods}
        return offered

    def drops_media(self) -> bool:
        return self.launched and not passes_media(self.options)

    def support(self) -> dict[str, Support]:
        options = self.options
        support = super().support() | enforced("max_turns max_budget_usd")
        if self.launched:
            support |= works(
                "api_key base_url system_prompt append_system_prompt allowed_tools "
                "disallowed_tools add_dirs max_tokens agents"
            ) | enforced("file_allowed_dirs file_read_only")
        refused = ["agents"] if options.remote else []
        if self._is_server:
            refused += "mcp_servers", "tools", "file_access"
        return {name: how for name, how in support.items() if name not in refused}

    def check(self) -> None:
        if self.options.max_budget_usd is not None and self.options.prices is None:
            raise self.refuse("max_budget_usd= without prices=, as it reports no cost.")
        if self.launched and self._is_server and (found := workspace_settings(self.options)):
            raise self.refuse(
                f"being started on a port here, since it would obey {found[0]}. "
                "Leave it to talk over stdio, where that file is ignored."
            )
        for agent in self.options.agents:
            if not re.fullmatch(r"[^\W_][\w-]{0,48}[^\W_]", agent.agent_type):
                raise self.refuse(
                    f"the sub-agent name {agent.agent_type!r}. "
                    "Use 2 to 50 letters and digits, with '-' or '_' between them."
                )

    def launch(self, site: Site) -> Launch:
        return launch(self.program, self.options, site)

    def capacity(self) -> int:
        return _SESSIONS_PER_PROCESS

    def authentication(self, hello: Json) -> Json | None:
        return None if self.launched else super().authentication(hello)

    def agent_mode(self, mode: str, offered: Collection[str]) -> str | None:
        self._mode = mode
        return "plan" if mode == PermissionMode.PLAN else "default"

    def model_to_select(self) -> str | None:
        is_settled = self.launched and self.options.session_id is None
        return None if is_settled else self.options.model

    def model_request(self, model: str, session: Json) -> tuple[str, Json]:
        """A model from the environment is known only by an id like `$runtime|openai|name(…)`."""
        for offered in (session.get("models") or {}).get("availableModels") or ():
            model_id = offered.get("modelId") or offered.get("id") or ""
            if re.fullmatch(rf"\$runtime\|[\w-]+\|{re.escape(model)}\([\w-]+\)", model_id):
                return super().model_request(model_id, session)
        return super().model_request(model, session)

    def close_method(self, capabilities: Json) -> str | None:
        # The server lets go of a session with its connection, and refuses to load one mid-close.
        return None if self._is_server else "qwen/control/session/close"

    def fork_method(self, capabilities: Json) -> str | None:
        return super().fork_method(capabilities) or "qwen/control/session/branch"

    def forked_id(self, result: Json) -> Any:
        return result.get("newSessionId") or super().forked_id(result)

    def delete_method(self, capabilities: Json) -> str | None:
        return "_qwen/sessions/delete" if self._is_server else "deleteSession"

    def delete_params(self, session_id: str) -> Json:
        if self._is_server:
            return {"sessionIds": [session_id]}
        return {"sessionId": session_id, "cwd": self.options.cwd}

    def was_deleted(self, result: Json) -> bool:
        return bool(result.get("success") or result.get("removed"))

    def sub_agent(self, update: Json) -> AgentInfo | None:
        meta = update.get("_meta") or {}
        parent, call_id = meta.get("parentToolCallId"), update.get("toolCallId")
        if parent is None or parent == call_id:
            return None
        return AgentInfo(parent, task_id=parent, name=meta.get("subagentType") or GENERAL_SUB_AGENT)

    def correct(self, call: CallState, frame: Json) -> None:
        meta = frame.get("_meta") or {}
        call.name = call.name or meta.get("toolName") or ""
        if call.name in KINDS:
            call.kind = KINDS[call.name]
        elif call.name.startswith("mcp__"):  # its kind is only what its server claims
            call.kind = ToolKind.OTHER

    def paths(self, call: CallState) -> list[str]:
        if call.kind == ToolKind.SEARCH:
            return self._searched(call)
        return super().paths(call) if call.kind in (ToolKind.READ, ToolKind.EDIT) else []

    def _searched(self, call: CallState) -> list[str]:
        folder = call.input.get("path")
        folders = [self.options.cwd, *self.options.add_dirs]
        if folder:  # Qwen trims a path and, except on Windows, takes its backslashes for escapes
            folders = [folder, folder.strip().replace("\\", "\\" if os.name == "nt" else "")]
        pattern = call.input.get("pattern" if call.name == "glob" else "glob") or ""
        return [path for folder in folders for path in searched_paths(folder, pattern)]

    def allow_option(self, options: list[Json]) -> Json | None:
        # On leaving plan mode, another option of the same kind restores the mode before it.
        return super().allow_option([each for each in options if each["optionId"] == _ALLOW_ONCE])

    def verdict(self, call: CallState) -> bool | Refusal | None:
        """Starting a sub-agent needs no approval if each of its own calls will be asked about."""
        if call.name != "agent":
            return None
        given, options = call.input, self.options
        kind = str(given.get("subagent_type") or GENERAL_SUB_AGENT).lower()
        is_ours = self.launched and not options.remote and kind in sub_agents(options)
        if is_ours:  # unless the workspace has a definition of the same name, which would win
            is_ours = not os.path.lexists(os.path.join(options.cwd, ".qwen", "agents"))
        if kind == "fork" or given.get("run_in_background", not is_ours):
            return Refusal("a sub-agent in the background would go on working after the turn")
        if is_ours and not (given.get("isolation") or given.get("working_dir")):
            return True
        is_confined = options.file_read_only or options.file_allowed_dirs is not None
        if self._mode == PermissionMode.YOLO and not is_confined:
            return None
        return Refusal("this sub-agent could write unasked, which only yolo mode allows")

    def answer(self, request: AgentRequest) -> bool:
        meta = (request.params.get("toolCall") or {}).get("_meta") or {}
        if meta.get("qwenInteractionKind") != "user_question":
            return False
        questions = [
            Question(
                asked["question"],
                asked.get("header"),
                tuple(option["label"] for option in asked.get("options") or ()),
                bool(asked.get("multiSelect")),
            )
            for asked in meta["qwenQuestions"]
        ]

        def respond(answers: list[Any]) -> None:
            # With no answers the model goes on, whereas rejecting would end the turn.
            texts = {
                str(index): ", ".join(map(str, each)) if isinstance(each, list) else str(each)
                for index, each in enumerate(answers)
                if each is not None
            }
            outcome = {"outcome": "selected", "optionId": _ALLOW_ONCE}
            request.respond({"outcome": outcome, "answers": texts})

        ask_questions(request.turn, questions, respond)
        return True

    def count_update(self, update: Json, turn: Turn) -> None:
        if counts := (update.get("_meta") or {}).get("usage"):
            # The input includes the cache. A total that adds thoughts would suggest otherwise.
            turn.count(usage_from(counts | {"totalTokens": None}), model_calls=1)

    def failure(self, error: Json) -> IFlowError | str:
        if unknown := re.search(r"Model '(.*?)' not found for authType", str(error)):
            return self.refuse(
                f"changing to the model {unknown[1]!r}, which is not among its modelProviders. "
                "Start it with model=; session_id= carries a conversation over."
            )
        if "Workspace is not trusted" in str(error.get("message")):
            return self.refuse("this request on a `qwen serve` that does not trust its workspace.")
        return super().failure(error)


def _is_server(capabilities: Json) -> bool:
    """`qwen serve` sends no `agentInfo`."""
    return "workspaceCwd" in ((capabilities.get("_meta") or {}).get("qwen") or {})


PROFILE = Qwen
