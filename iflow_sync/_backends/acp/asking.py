"""Answers what the agent asks of the client during a turn."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..._base.json import Json
from ..._data.enums import ToolKind
from ..._data.messages import PermissionRequest
from ..._turns.consulting import ask_permission
from ..._turns.gate import HARMLESS, Refusal
from ..._turns.turn import Turn
from . import files
from .rpc import INVALID_PARAMS, NOT_FOUND
from .updates import MALFORMED, call_message

if TYPE_CHECKING:
    from .session import Session


class Request:
    """One request from the agent."""

    def __init__(self, frame: Json, turn: Turn, session: Session) -> None:
        self.method: str = frame["method"]
        self.params: Json = frame["params"]
        self.turn = turn
        self._id = frame["id"]
        self._session = session
        self._connection = session.link.connection

    def handle(self) -> bool:
        """Whether the request is, or will be, answered."""
        try:
            if self._session.profile.answer(self):
                return True
            if self.method == "session/request_permission":
                self._ask_permission()
            elif self.method in (files.READ, files.WRITE) and self._session.options.file_access:
                self._judge_file()
            else:
                return False
        except MALFORMED as error:
            self._connection.refuse(self._id, INVALID_PARAMS, f"Invalid params: {error}")
        return True

    def respond(self, result: Any) -> None:
        self._connection.respond(self._id, result)

    def complete_call(self, tool_name: str, text: str) -> None:
        self._session.translator.complete(tool_name, text)

    def ask_to_leave_plan_mode(self, plan: str, respond: Callable[[bool], None]) -> None:
        kind, title = ToolKind.SWITCH_MODE, "Leave plan mode and carry out the plan"
        request = PermissionRequest(
            f"plan-{self._id}", "exit_plan_mode", kind, title, {"plan": plan}
        )
        self._judge(request, respond)

    def _ask_permission(self) -> None:
        session, frame = self._session, self.params["toolCall"]
        profile, translator = session.profile, session.translator
        offered = self.params["options"]
        allow = profile.allow_option(offered)
        reject = next((option for option in offered if option.get("kind") == "reject_once"), None)
        choices = {True: allow and allow["optionId"], False: reject and reject["optionId"]}
        if arguments := self.turn.model_arguments.get(frame["toolCallId"]):
            frame = {"rawInput": arguments, **frame}
        call = translator.merge(frame, profile.sub_agent(frame))
        if call.input:
            translator.announce(call)
        named = call_message(call)
        request = PermissionRequest(
            named.id,
            named.tool_name,
            call.kind,
            named.label,
            named.input,
            tuple(dict.fromkeys(profile.paths(call))),
            call.diffs,
            agent_info=call.agent_info,
        )

        def respond(allowed: bool) -> None:
            choice = choices[allowed]
            if not allowed:
                call.content, call.is_denied = (), True  # the proposed change is no result
                translator.announce(call)
                if self.turn.stopping or profile.denies_by_cancelling:
                    choice = None
            selected = {"outcome": "selected", "optionId": choice}
            self.respond({"outcome": {"outcome": "cancelled"} if choice is None else selected})

        if allow is None:
            self._judge(request, respond, Refusal("the agent offers no way to allow it only once"))
        elif call.own_name is not None:
            respond(not self.turn.stopping)  # it is judged when it is called, under its true name
        else:
            self._judge(request, respond, profile.verdict(call))

    def _judge(
        self,
        request: PermissionRequest,
        respond: Callable[[bool], None],
        verdict: bool | Refusal | None = None,
    ) -> None:
        session = self._session

        def on_decision(allowed: bool) -> None:
            session.withdrawable.pop(self._id, None)
            if not allowed:
                session.note_denial(request)
            elif request.kind == ToolKind.SWITCH_MODE:
                session.leave_plan_mode()
            elif request.kind not in HARMLESS:
                session.approved_paths.update(files.real(p, session.options) for p in request.paths)
            respond(allowed)

        session.withdrawable[self._id] = ask_permission(self.turn, request, on_decision, verdict)

    def _judge_file(self) -> None:
        """A write is an edit like any other, unless it is the one that was just allowed."""
        session, path = self._session, self.params["path"]
        is_approved = files.real(path, session.options) in session.approved_paths
        if self.method == files.READ or is_approved:
            self._serve_file()
            return

        def respond(allowed: bool) -> None:
            if allowed:
                self._serve_file()
            else:
                self._connection.refuse(self._id, INVALID_PARAMS, f"Writing {path} was denied")

        if not isinstance(content := self.params["content"], str):
            raise TypeError("content is no string")
        given = {"file_path": path, "content": content}
        request = PermissionRequest(
            f"fs-{self._id}", self.method, ToolKind.EDIT, f"Write {path}", given, (path,)
        )
        self._judge(request, respond)

    def _serve_file(self) -> None:
        session = self._session
        try:
            self.respond(files.serve(self.method, self.params, session.options, session.gate))
        except FileNotFoundError:
            self._connection.refuse(self._id, NOT_FOUND, f"File not found: {self.params['path']}")
        except (OSError, ValueError) as error:
            self._connection.refuse(self._id, INVALID_PARAMS, str(error))
