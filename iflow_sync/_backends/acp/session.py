"""An ACP session as a backend: opening it, running its turns, and closing it."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from attrs import evolve

from ..._agents.profile import Profile
from ..._base.deadline import Deadline
from ..._base.errors import AgentConnectionError, AgentError, IFlowError, ProtocolError
from ..._base.json import Json
from ..._data.enums import PermissionMode, StopReason
from ..._data.messages import PermissionRequest
from ..._data.options import Options, permission_mode
from ..._data.prompt import Prompt
from ..._data.values import SessionInfo
from ..._turns.follow_ups import NUDGE
from ..._turns.turn import Turn
from .. import Backend
from . import stored
from .asking import Request
from .content import check_attachments, prompt_blocks
from .link import Link, reading
from .modes import AgentMode
from .rpc import METHOD_NOT_FOUND, Response
from .updates import MALFORMED, Translator

if TYPE_CHECKING:
    from .tool_server import ToolServer

_MOST_NUDGES = 3
_LATE_TEXT_WINDOW = 0.2
_CLOSE_GRACE = 1.0
_STOP_ALIASES = {"max_turns": "max_turn_requests"}


class Session(Backend):
    translator: Translator
    on_update: Callable[[Json, int], None]
    _mode: AgentMode

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.link = Link(options)
        self.withdrawable: dict[Any, Callable[[], object]] = {}
        """For each open permission request, by its id, what drops it."""
        self.approved_paths: set[str] = set()
        """The files that this turn has been allowed to change."""
        self._turn: Turn | None = None
        self._opened: Json = {}  # the result of session/new or session/load
        self._tools: ToolServer | None = None
        self._denied_tool: str | None = None
        self._nudges = 0
        self._receipt: list[int] = []  # for the latest prompt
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

    @property
    def _stored_id(self) -> str | None:
        """Most agents store a conversation only at its first prompt."""
        return self.session_id if self._turn else self.options.session_id

    # Opening.

    def attach(self, deadline: Deadline) -> None:
        self.link.connect(deadline, self._tap if "on_frame" in self.options.callbacks else None)
        self.name = self.profile.name
        self.gate.protected = self.profile.protected
        if (remote := self.options.remote) and (process := self.link.agent.process):
            self.gate.real_paths = functools.partial(remote.real_paths, process)

    def open(self, deadline: Deadline) -> None:
        try:
            self._open(deadline)
        except AgentConnectionError:
            if self._is_closed or not self.link.is_reused or self.link.agent.is_alive:
                raise
            # A warm agent died just as it was taken. No prompt has been sent to it.
            self._leave(retire=True)
            self._reopen(self.options, deadline)

    def _reopen(self, options: Options, deadline: Deadline) -> None:
        """Go on with another agent, having left the one before."""
        self.options, self.session_id, self.link = options, options.session_id, Link(options)
        self.records.clear()
        if self._is_closed:
            self.link.release(retire=False)  # so that attaching fails
        self.attach(deadline)
        self.lost = None
        self._open(deadline)

    @reading("a request to open a session")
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
            params = {**self._session_params(), "sessionId": self.session_id}
            self._enter(params)
            self.translator.is_replaying = True
            self._opened = stored.load(self.link, params, deadline)
        self._mode = AgentMode(self.link, self.session_id, self._opened)
        self._mode.align(self.gate.mode, deadline)
        if (model := self.profile.model_to_select()) is not None:
            self._select_model(model, deadline)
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
            if self._is_closed:
                self.link.withdraw_from_sharing()  # nobody will free this session
            else:
                self.session_id = session_id
                self.link.agent.sessions[session_id] = self

    # Turns.

    def prepare(self, prompt: Prompt, deadline: Deadline) -> None:
        if prompt.attachments:
            check_attachments(prompt, self.profile, self.link.capabilities)
            if prompt.has_media and self.profile.drops_media():
                self._move(deadline, "for an attachment", has_media=True)
        self._nudges = 0
        self.approved_paths.clear()
        self.withdrawable.clear()  # a request that was settled at once is still listed
        # A command can change the settings of the whole process, so nobody else may be in it.
        if prompt.is_command and not self.link.withdraw_from_sharing():
            self._move(deadline, "for a command", keep_warm=0)
        previous = self._turn
        if previous and previous.prompt and previous.prompt.is_command:
            self._mode.changed_to(None)
        if not self._mode.is_aligned:
            self._mode.align(self.gate.mode, deadline)
        # Text can trail a turn's result. A round trip lets it arrive before the next turn starts.
        window = self._finished_at + _LATE_TEXT_WINDOW - time.monotonic()
        if window > 0 and previous and (self.profile.may_trail or previous.stopping):
            self.link.connection.request("_iflow_sync/flush", None, flushed := Response())
            flushed.arrived.wait(window)

    def _move(self, deadline: Deadline, why: str, **changes: Any) -> None:
        """Take the conversation to an agent with other options."""
        session_id = self._stored_id
        records = self.records[:]  # more complete than what the agent will replay
        self._leave(retire=False)
        try:
            self._reopen(evolve(self.options, session_id=session_id, **changes), deadline)
        except BaseException:
            self.lost = AgentConnectionError(
                f"This conversation could not be moved to another agent process {why}. "
                f"Go on with Client(session_id={session_id!r})."
            )
            raise
        finally:
            self.records[:] = records

    def send(self, turn: Turn, prompt: Prompt) -> None:
        self._receipt = []
        if turn is not self._turn:
            self._turn = turn
            self.translator.is_replaying = False
            self.translator.begin(turn)
            while self.jobs:
                turn.call(self.jobs.pop(0))
        self._denied_tool = None
        blocks = prompt_blocks(prompt, self.profile, self.link.capabilities)
        params = {"sessionId": self.session_id, "prompt": blocks}
        done = functools.partial(self._done, turn)
        self.link.connection.request("session/prompt", params, done, self._receipt)

    def _done(self, turn: Turn, response: Json | IFlowError) -> None:
        self._finished_at = time.monotonic()
        self.translator.flush()
        try:
            outcome = self._outcome(turn, response)
        except MALFORMED:
            outcome = ProtocolError("The agent ended the turn with an answer of an unknown shape.")
        stopped_at_denial = self._denied_tool and not self.translator.has_spoken
        if isinstance(outcome, IFlowError):
            turn.fail(outcome)
        elif not stopped_at_denial or outcome not in (StopReason.END_TURN, StopReason.CANCELLED):
            turn.finish(outcome)
        elif self._nudges < _MOST_NUDGES:
            self._nudges += 1
            turn.send(Prompt(NUDGE.format(self._denied_tool)))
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
        if turn is not self._turn or not self._receipt:  # Ctrl-C kept the prompt from going
            return turn.finish(StopReason.CANCELLED)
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
        if hasattr(self, "_mode"):  # not while the session is being opened
            self._mode.changed_to(mode)
            if self.turn:
                self._mode.restore(self.gate.mode)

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
        self._mode.restore(self.gate.mode)

    # Requests from the caller.

    def set_mode(self, mode: str, deadline: Deadline) -> None:
        self._mode.align(mode := permission_mode(mode), deadline)
        self.gate.mode = mode

    def set_model(self, model: str, deadline: Deadline) -> None:
        self._select_model(model, deadline)
        self.options = evolve(self.options, model=model)

    @reading("a request to open a session")
    def _select_model(self, model: str, deadline: Deadline) -> None:
        try:
            method, params = self.profile.model_request(model, self._opened)
            self.link.call_for_object(method, {"sessionId": self.session_id, **params}, deadline)
        except AgentError as error:
            if error.code == METHOD_NOT_FOUND:
                self.unsupported("choosing a model")
            raise

    @reading("session/list")
    def list_sessions(self, deadline: Deadline) -> list[SessionInfo]:
        return stored.listing(self.link, self.options.cwd, deadline)

    def delete_session(self, session_id: str, deadline: Deadline) -> None:
        stored.delete(self.link, session_id, deadline)

    @reading("session/fork")
    def fork(self, deadline: Deadline) -> Backend:
        copy_id = stored.copy(self.link, self._stored_id, deadline)
        return Session(evolve(self.options, session_id=copy_id, permission_mode=self.gate.mode))

    def request(self, method: str, params: Json | None, deadline: Deadline) -> Any:
        self.link.withdraw_from_sharing()  # there is no telling what it changes
        return self.link.call(method, params, deadline)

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
                if not stored.free(self.link, session_id) and self.options.mcp_servers:
                    retire = True  # its servers would go on running
        if self._tools:
            self._tools.close()
        self.link.release(retire=retire)
