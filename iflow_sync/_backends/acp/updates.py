"""Translates a session's updates into messages. There is no I/O here."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable
from typing import Any

from ..._agents.profile import ZERO_WIDTH_SPACE, CallState, Profile
from ..._base.json import Json
from ..._data.enums import ToolCallStatus, ToolKind
from ..._data.messages import (
    AssistantMessage,
    PlanMessage,
    ToolCallMessage,
    UnknownMessage,
    UserMessage,
)
from ..._data.prompt import Prompt
from ..._data.values import AgentInfo, PlanEntry, Usage
from ..._turns.record import Record
from ..._turns.turn import Turn
from .content import tool_content

MALFORMED = (KeyError, TypeError, AttributeError, ValueError, IndexError, RecursionError)
"""What reading a frame of the wrong shape raises."""

_REPORT_PATIENCE = 0.25
_EARLIER_OWN_TOOL = r"(?:mcp__?)?py[0-9a-f]{8}__?(.+)"  # each `ToolServer` has a new name
_FINISHED = (ToolCallStatus.COMPLETED, ToolCallStatus.FAILED, ToolCallStatus.CANCELLED)
_HOUSEKEEPING = ("available_commands_update", "session_info_update", "config_option_update")


class Translator:
    """Writes to the latest record, so that late text stays with its own turn."""

    def __init__(
        self, profile: Profile, records: list[Record], on_mode: Callable[[str], None]
    ) -> None:
        self.is_replaying = False
        self.has_spoken = False
        """Set by any answer text; the session clears it."""
        self.own_tools: dict[str, str] = {}
        """The names of the user's Python tools, by the agent's names for them."""
        self._profile = profile
        self._records = records
        self._on_mode = on_mode
        self._cost = 0.0
        self._changed = threading.Condition()  # other threads announce and claim calls too
        self._said: list[str] = []  # the pieces of a replayed prompt
        self.begin(Record(None))

    def begin(self, record: Record) -> None:
        self._record = record
        self._calls: dict[str, CallState] = {}
        self._uses: dict[str, int] = {}  # some models give every call the same id
        notice = self._profile.notice
        is_command = record.prompt is not None and record.prompt.is_command
        self._is_notice = notice.match if notice and not is_command else None

    def on_update(self, update: Json, size: int) -> None:
        try:
            kind = update["sessionUpdate"]
            if self.is_replaying:
                said = self._profile.replayed(update)
                if said is None or self._replay_prompt(kind, update := said):
                    return
            sub_agent = self._profile.sub_agent(update) if len(update) > 2 else None
            if kind == "agent_message_chunk":
                text = update["content"]["text"]
                if type(text) is not str:
                    raise TypeError
                if not text:
                    if isinstance(self._record, Turn):
                        self._profile.count_update(update, self._record)
                elif sub_agent is not None:
                    self._record.emit(AssistantMessage(text, agent_info=sub_agent), size)
                elif (
                    self._is_notice is not None
                    and self._is_notice(text)
                    and self._profile.confirms_notice(update)
                ):
                    self._record.emit(UnknownMessage(update), size)
                else:
                    self.has_spoken = True
                    self._record.say(text, size)
            else:
                self._translate(kind, update, size, sub_agent)
        except MALFORMED:
            self._record.emit(UnknownMessage(update), size)

    def _translate(self, kind: str, update: Json, size: int, sub_agent: AgentInfo | None) -> None:
        record = self._record
        if kind == "agent_thought_chunk":
            if thought := _text(update):
                record.emit(AssistantMessage("", thought, agent_info=sub_agent), size)
        elif kind == "tool_call" or kind == "tool_call_update":
            call_id, may_be_new = update["toolCallId"], kind == "tool_call"
            if may_be_new or call_id in self._calls or call_id not in self._uses:
                self._report(self.merge(update, sub_agent, may_be_new), update, size)
        elif kind == "plan":
            entries = tuple(
                PlanEntry(entry["content"], entry.get("status", "pending"), entry.get("priority"))
                for entry in update["entries"]
            )
            record.emit(PlanMessage(entries, agent_info=sub_agent), size)
        elif kind == "user_message_chunk":
            record.emit(UserMessage(_text(update), agent_info=sub_agent), size)
        elif kind == "usage_update":
            self._count_cost(update.get("cost") or {})
            if isinstance(record, Turn):
                self._profile.count_update(update, record)
        elif kind == "current_mode_update":
            self._on_mode(update["currentModeId"])
        elif kind not in _HOUSEKEEPING:
            if kind == "notice" and update.get("severity") in ("warning", "error"):
                profile = self._profile  # such as an MCP server that did not start
                profile.options.log.warning("%s reports: %r", profile.name, update.get("title"))
            record.emit(UnknownMessage(update, agent_info=sub_agent), size)

    def merge(self, frame: Json, sub_agent: AgentInfo | None, may_be_new: bool = True) -> CallState:
        """Add a frame about a tool call to what is known of it."""
        call_id = frame["toolCallId"]
        call = self._calls.get(call_id)
        if call is None or (may_be_new and call.is_denied):  # a denied call may never be closed
            use = self._uses[call_id] = self._uses.get(call_id, 0) + 1
            unique_id = call_id if use == 1 else f"{call_id}~{use}"
            call = self._calls[call_id] = CallState(call_id, unique_id, agent_info=sub_agent)
            if sub_agent is None:
                self._record.part()
        if name := frame.get("name"):
            call.name = str(name)
        if title := frame.get("title"):
            call.title = str(title)
        if kind := frame.get("kind"):
            call.kind = ToolKind.of(str(kind))
        if status := frame.get("status"):
            call.status = ToolCallStatus.of(str(status))
        if given := frame.get("rawInput"):
            call.input = given if isinstance(given, dict) else {"input": given}
        if locations := frame.get("locations"):
            call.locations = [str(location["path"]) for location in locations]
        if content := frame.get("content"):
            call.content = tool_content(content)
        elif not call.content and isinstance(output := frame.get("rawOutput"), str):
            call.content = (output,)
        self._profile.describe(call, frame)
        if self._profile.options.tools:
            with self._changed:
                call.own_name = self.own_tools.get(call.name)
                self._changed.notify_all()
        if self.is_replaying and (own := re.match(_EARLIER_OWN_TOOL, call.name)):
            call.own_name = own[1]
        return call

    def announce(self, call: CallState, size: int = 0) -> None:
        """Report a call, unless that has been done."""
        with self._changed:
            if not call.is_announced:
                call.is_announced = True
                self._record.emit(call_message(call), size)

    def claim(self, name: str, arguments: Any) -> str | None:
        """Report the call of a Python tool that is about to run, and return the agent's id for it.

        MCP does not carry that id, and can overtake the frame that does, so this waits briefly.
        """

        def unclaimed() -> list[CallState]:
            calls = list(self._calls.values())
            return [
                c for c in calls if (c.own_name or c.name or c.title) == name and not c.is_claimed
            ]

        with self._changed:
            if not (calls := self._changed.wait_for(unclaimed, _REPORT_PATIENCE)):
                return None
            call = next((call for call in calls if call.input == arguments), calls[0])
            call.is_claimed = True
            if isinstance(arguments, dict):
                call.input = call.input or arguments
            self.announce(call)
            return call.unique_id

    def complete(self, tool_name: str, text: str) -> None:
        for call in list(self._calls.values()):
            if call.name == tool_name:
                call.status, call.content = ToolCallStatus.COMPLETED, (text,)
                self._report(call, {}, 0)
                return

    def flush(self) -> None:
        """Report the calls whose arguments never came."""
        for call in list(self._calls.values()):
            self.announce(call)

    def _report(self, call: CallState, frame: Json, size: int) -> None:
        record = self._record
        if call.status in _FINISHED:
            self.announce(call)
            record.emit(call_message(call).finished(call.status, call.content), size)
            del self._calls[call.id]
            is_done = call.status == ToolCallStatus.COMPLETED
            if is_done and (entries := self._profile.plan_in(call)) is not None:
                self._translate("plan", {"entries": entries}, 0, call.agent_info)
            if not self._calls and isinstance(record, Turn) and record.reply is None:
                record.stop_at_limit()  # the agent is about to call the model again
        elif "status" in frame and not isinstance(call.status, ToolCallStatus):
            call.is_announced = False
            self.announce(call, size)
        elif call.input or (call.status != ToolCallStatus.PENDING and "rawInput" not in frame):
            self.announce(call, size)

    def _count_cost(self, cost: Json) -> None:
        if cost.get("currency") == "USD":
            total, before = float(cost["amount"]), self._cost
            self._cost = total
            if isinstance(self._record, Turn) and self._profile.reports_cost and total:
                self._record.count(
                    Usage(estimated_cost=total - before if total >= before else total)
                )

    def _replay_prompt(self, kind: str, update: Json) -> bool:
        if kind != "user_message_chunk":
            if kind not in _HOUSEKEEPING:
                self._said = []
            return False
        text = update["content"].get("text") or ""
        if not self._said:
            self.flush()
            self.begin(Record(None))
            self._records.append(self._record)
        self._said.append(text)
        self._record.prompt = Prompt("".join(self._said).strip(ZERO_WIDTH_SPACE))
        return True


def call_message(call: CallState) -> ToolCallMessage:
    return ToolCallMessage(
        call.unique_id,
        call.own_name or call.name or str(call.kind),
        call.own_name or call.title or call.name,
        call.kind,
        ToolCallStatus.IN_PROGRESS if call.status in _FINISHED else call.status,
        call.input or _guessed_input(call),
        agent_info=call.agent_info,
    )


def _guessed_input(call: CallState) -> Json:
    if call.guessed_input:
        return call.guessed_input
    if call.kind == ToolKind.EXECUTE and call.title and not call.name:
        return {"command": call.title}
    paths = call.locations or [diff.path for diff in call.diffs]
    return {"file_path": paths[0]} if paths else {}


def _text(update: Json) -> str:
    text = update["content"]["text"]
    if not isinstance(text, str):
        raise TypeError
    return text
