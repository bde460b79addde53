"""An ACP session as a backend: opening it, running its turns, and closing it."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from attrs import evolve

from ..._agents.profile import Profile
from ..._deadline import Deadline
from ..._enums import PermissionMode, StopReason
from ..._errors import (
    AgentConnectionError,
    AgentError,
    IFlowError,
    ProtocolError,
    SessionNotFoundError,
)
from ..._json import Json
from ..._messages import PermissionRequest
from ..._options import Options, permission_mode
from ..._prompt import Prompt
from ..._turn import Turn
from ..._values import SessionInfo
from .. import Backend
from .asking import Request
from .content import check_attachments, prompt_blocks
from .link import Link
from .rpc import METHOD_NOT_FOUND, NOT_FOUND, Response
from .updates import MALFORMED, NUDGE, Translator

if TYPE_CHECKING:
    from .tool_server import ToolServer

_MOST_NUDGES = 3
_LATE_TEXT_WINDOW = 0.2
_CLOSE_GRACE = 1.0
_STOP_ALIASES = {"max_turns": "max_turn_requests"}


class Session(Backend):
    translator: Translator
    on_update: Callable[[Json, int], None]

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.link = Link(options)
        self.withdrawable: dict[Any, Callable[[], object]] = {}
        """For each open permission request, by its id, what drops it."""
        self._turn: Turn | None = None
        self._opened: Json = {}  # the result of session/new or session/load
        self._agent_mode: str | None = None
        self._aligned_mode: str | None = None  # what it was when last made sure of
        self._tools: ToolServer | None = None
        self._denied_tool: str | None = None
        self._nudges = 0
        self._finished_at = -_LATE_TEXT_WINDOW
        self._is_closed = False

    @property
    def profile(self) -> Profile:
        return self.link.profile

    @property
    def turn(self) -> Turn | None:
        """The turn that the agent is working on."""
        turn = self._turn
        return None if turn is None or turn.settled.is_set else turn

    # Opening.

    def attach(self, deadline: Deadline) -> None:
        self.link.connect(deadline, self._tap if "on_frame" in self.options.callbacks else None)
        self.name = self.profile.name
        self.gate.protected = self.profile.protected

    def open(self, deadline: Deadline) -> None:
        try:
            self._open(deadline)
        except AgentConnectionError:
            if self._is_closed or not self.link.is_reused or self.link.agent.is_alive:
                raise
            # A warm agent died just as it was taken. No prompt has been sent to it.
            self._leave(retire=True)
            self.link, self.session_id = Link(self.options), self.options.session_id
            self.records.clear()
            self.attach(deadline)
            self.lost = None
            self._open(deadline)

    def _open(self, deadline: Deadline) -> None:
        self.translator = Translator(self.profile, self.records, self._on_mode)
        self.on_update = self.translator.on_update
        if self.options.tools:
            from .tool_server import ToolServer

            self._tools = ToolServer(
                self.options,
                lambda: self.turn,
                self.translator.claim,
                self.profile.needs_structured_results,
            )
            self.translator.own_tools = {
                known_as: tool.name
                for tool in self.options.tools
                for known_as in self.profile.tool_names(self._tools.config.name, tool.name)
            }
        if self.session_id is None:
            params = self._session_params()
            self._opened = self.link.call_for_object("session/new", params, deadline, self._enter)
            if self.session_id is None:
                raise ProtocolError("The agent's new session has no id.", data=self._opened)
        else:
            self._load(self.session_id, deadline)
        self._agent_mode = (self._opened.get("modes") or {}).get("currentModeId")
        self._align_mode(self.gate.mode, deadline)
        if (model := self.profile.model_to_select()) is not None:
            self._select_model(model, deadline)
        for method, params in self.profile.setup_requests(self._opened):
            self._call(method, params, deadline)
        if self._tools:
            self._tools.await_listing(deadline)

    def _session_params(self) -> Json:
        servers = [*self.options.mcp_servers, *([self._tools.config] if self._tools else [])]
        transports = self.profile.mcp_transports(self.link.capabilities)
        for server in servers:
            if server.type not in transports:
                option = "mcp_servers=" if server in self.options.mcp_servers else "tools="
                self.unsupported(f"MCP over {server.type}, which {option} needs")
        return self.profile.session_params(servers)

    def _enter(self, opened: Any) -> None:
        session_id = opened.get("sessionId") if isinstance(opened, dict) else None
        if isinstance(session_id, str):
            self.link.agent.held.add(session_id)
            if not self._is_closed:
                self.session_id = session_id
                self.link.agent.sessions[session_id] = self

    def _load(self, session_id: str, deadline: Deadline) -> None:
        replays = self.link.capabilities.get("loadSession")
        if not replays and not self.link.can("resume"):
            self.unsupported("session_id=")
        params = {**self._session_params(), "sessionId": session_id}
        self._enter(params)
        self.translator.is_replaying = True
        advice = f"{self.name} has no conversation {session_id!r} for {self.options.cwd}."
        try:
            method = "session/load" if replays else "session/resume"
            self._opened = self.link.call_for_object(method, params, deadline)
        except AgentError as error:
            if error.code == NOT_FOUND or self.profile.means_unknown_session(error):
                raise SessionNotFoundError(advice, code=error.code, data=error.data) from None
            raise
        if not self.profile.was_found(self._opened):
            raise SessionNotFoundError(advice)

    # Turns.

    def prepare(self, prompt: Prompt, deadline: Deadline) -> None:
        if prompt.attachments:
            check_attachments(prompt, self.profile, self.link.capabilities)
        self._nudges = 0
        previous = self._turn
        if previous and previous.prompt and previous.prompt.is_command:
            self._agent_mode = None  # a command may have changed it
        if self._agent_mode != self._aligned_mode:
            self._align_mode(self.gate.mode, deadline)
        # Text can trail a turn's result. A round trip lets it arrive before the next turn starts.
        window = self._finished_at + _LATE_TEXT_WINDOW - time.monotonic()
        if window > 0 and previous and (self.profile.may_trail or previous.stopping):
            self.link.connection.request("_iflow_sync/flush", None, flushed := Response())
            flushed.arrived.wait(window)

    def send(self, turn: Turn, prompt: Prompt) -> None:
        if turn is not self._turn:
            self._turn = turn
            self.translator.is_replaying = False
            self.translator.begin(turn)
            while self.jobs:
                turn.call(self.jobs.pop(0))
        self._denied_tool = None
        blocks = prompt_blocks(prompt, self.profile, self.link.capabilities)
        params = {"sessionId": self.session_id, "prompt": blocks}
        self.link.connection.request("session/prompt", params, functools.partial(self._done, turn))

    def _done(self, turn: Turn, response: Json | IFlowError) -> None:
        self._finished_at = time.monotonic()
        self.translator.flush()
        outcome = self._outcome(turn, response)
        stopped_at_denial = self._denied_tool and not self.translator.has_spoken
        if isinstance(outcome, IFlowError):
            turn.fail(outcome)
        elif not stopped_at_denial or outcome not in (StopReason.END_TURN, StopReason.CANCELLED):
            turn.finish(outcome)
        elif self._nudges < _MOST_NUDGES:
            self._nudges += 1
            turn.send(Prompt(f"Permission to use {self._denied_tool}{NUDGE}"))
        else:
            turn.finish(StopReason.DENIED, outcome)

    def _outcome(self, turn: Turn, response: Json | IFlowError) -> IFlowError | str:
        if isinstance(response, IFlowError):
            return response
        if response.get("error") is not None:
            seen = turn.model_outcome
            return seen if isinstance(seen, IFlowError) else self.link.failure(response)
        result = response.get("result")
        if not isinstance(result, dict) or not isinstance(result.get("stopReason"), str):
            return ProtocolError("The agent ended the turn without a stop reason.", data=result)
        try:
            if usage := self.profile.usage_in_result(result):
                turn.count(usage)
        except MALFORMED:
            self.options.log.info("Skipped usage of an unknown shape")
        reason = self.profile.stop_reason(result["stopReason"], turn)
        return turn.model_outcome or StopReason.of(_STOP_ALIASES.get(reason, reason))

    def cancel(self, turn: Turn) -> None:
        self.translator.flush()
        self.link.connection.notify("session/cancel", {"sessionId": self.session_id})

    # What the agent sends, on the reader thread.

    def on_request(self, frame: Json) -> bool:
        turn = self.turn
        if frame["method"] == "$/cancel_request":
            with suppress(*MALFORMED):
                self.withdrawable.pop(frame["params"]["requestId"])()
            return False
        if turn is None or "id" not in frame:
            return False
        turn.pulse += 1
        return Request(frame, turn, self).handle()

    def on_end(self, cause: IFlowError) -> None:
        self.lost = self.lost or cause

    def _on_mode(self, mode: str) -> None:
        self._agent_mode = mode
        if self.turn:
            self._restore_mode()

    def _tap(self, frame: Json, size: int) -> None:
        def show(callbacks: Any) -> None:
            callbacks.on_frame(frame)

        if (turn := self.turn) and turn.reply is None:
            turn.call(show, size)
        else:
            self.jobs.append(show)

    def note_denial(self, request: PermissionRequest) -> None:
        self._denied_tool, self.translator.has_spoken = request.tool_name, False

    def leave_plan_mode(self) -> None:
        if self.gate.mode == PermissionMode.PLAN:
            self.gate.mode = PermissionMode.DEFAULT
        self._restore_mode()

    def _wanted_mode(self, mode: str) -> str | None:
        """The mode to put the agent in, unless it is in it."""
        modes = (self._opened.get("modes") or {}).get("availableModes") or ()
        wanted = self.profile.agent_mode(mode, [offered.get("id") for offered in modes])
        return None if wanted == self._agent_mode else wanted

    def _restore_mode(self) -> None:
        if wanted := self._wanted_mode(self.gate.mode):
            params = {"sessionId": self.session_id, "modeId": wanted}
            self.link.connection.request("session/set_mode", params, lambda _: None)
            self._agent_mode = None  # so that the next turn makes sure

    # Requests from the caller.

    def set_mode(self, mode: str, deadline: Deadline) -> None:
        self._align_mode(mode := permission_mode(mode), deadline)
        self.gate.mode = mode

    def _align_mode(self, mode: str, deadline: Deadline) -> None:
        if wanted := self._wanted_mode(mode):
            self._call("session/set_mode", {"modeId": wanted}, deadline)
            self._agent_mode = wanted
        self._aligned_mode = self._agent_mode

    def set_model(self, model: str, deadline: Deadline) -> None:
        self._select_model(model, deadline)
        self.options = evolve(self.options, model=model)

    def _select_model(self, model: str, deadline: Deadline) -> None:
        try:
            self._call(*self.profile.model_request(model, self._opened), deadline)
        except AgentError as error:
            if error.code == METHOD_NOT_FOUND:
                self.unsupported("choosing a model")
            raise

    def list_sessions(self, deadline: Deadline) -> list[SessionInfo]:
        if not self.link.can("list"):
            self.unsupported("list_sessions()")
        found, params = [], {"cwd": self.options.cwd}
        while True:
            page = self.link.call_for_object("session/list", params, deadline)
            found += [
                SessionInfo(info["sessionId"], *map(info.get, ("title", "cwd", "updatedAt")))
                for info in page.get("sessions") or ()
            ]
            if not page.get("nextCursor"):
                return found
            if not deadline.remaining():
                raise deadline.error("session/list")
            params["cursor"] = page["nextCursor"]

    def delete_session(self, session_id: str, deadline: Deadline) -> None:
        method = self.profile.delete_method(self.link.capabilities)
        if method is None:
            self.unsupported("delete_session()")
        missing = SessionNotFoundError(f"There is no conversation {session_id!r}.")
        params = self.profile.delete_params(session_id)
        try:
            result = self.link.call_for_object(method, params, deadline)
        except AgentError as error:
            if error.code == NOT_FOUND:
                raise missing from None
            raise
        if not self.profile.was_deleted(result):
            raise missing

    def fork(self, deadline: Deadline) -> Backend:
        method = self.profile.fork_method(self.link.capabilities)
        if method is None:
            self.unsupported("fork()")
        copy_id = self.profile.forked_id(
            self._call(method, self.profile.session_params([]), deadline)
        )
        self.link.agent.held.add(copy_id)
        self._free(copy_id)  # the copy is opened anew, with tools of its own
        return Session(evolve(self.options, session_id=copy_id, permission_mode=self.gate.mode))

    def request(self, method: str, params: Json | None, deadline: Deadline) -> Any:
        self.profile.spoils_process = True  # there is no telling what it changes
        return self.link.call(method, params, deadline)

    def _call(self, method: str, params: Json, deadline: Deadline) -> Json:
        return self.link.call_for_object(method, {"sessionId": self.session_id, **params}, deadline)

    # Closing.

    def abandon(self) -> None:
        super().abandon()
        self._leave(retire=True)

    def close(self) -> None:
        self._is_closed = True
        turn = self._turn
        self._leave(retire=turn is not None and not turn.settled.wait(_CLOSE_GRACE))

    def _leave(self, *, retire: bool) -> None:
        if hasattr(self.link, "connection") and (session_id := self.session_id) is not None:
            sessions = self.link.agent.sessions
            if sessions.get(session_id) is self:
                sessions.pop(session_id, None)
                self._free(session_id)
        if self._tools:
            self._tools.close()
        self.link.release(retire=retire)

    def _free(self, session_id: str) -> None:
        held = self.link.agent.held

        def on_response(response: Json | IFlowError) -> None:
            if isinstance(response, dict) and "result" in response:
                held.discard(session_id)

        if method := self.profile.close_method(self.link.capabilities):
            self.link.connection.request(method, {"sessionId": session_id}, on_response)
        elif self.options.mcp_servers:
            self.profile.spoils_process = True  # its servers would go on running
