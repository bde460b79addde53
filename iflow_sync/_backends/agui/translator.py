"""Applies checked events to the history and the state, and reports them as our messages."""

from __future__ import annotations

from collections.abc import Callable
from logging import Logger

from ..._base.json import Json
from ..._data.messages import AssistantMessage, StateMessage, UnknownMessage, UserMessage
from ..._data.prompt import Prompt
from ..._data.values import AgentInfo
from ..._turns.record import Record
from . import events, extras, patches
from .history import Call, Entry, History
from .state import State
from .tools import ToolReports

Voice = Callable[[str, int], None]
"""Reports a piece of text and its size on the wire."""

_CARRIED = ("name", "subagentRunId")


class Translator:
    """One for each prompt. An event goes to the method that has its name, or is unknown."""

    def __init__(self, record: Record, history: History, state: State, log: Logger) -> None:
        self.tools = ToolReports(record)
        self.stream: tuple[list[str], Voice] | None = None
        """Where the latest event's `delta` went, if it had one."""
        self._record, self._history, self._state, self._log = record, history, state, log
        self._size = 0
        self._agents: dict[str, AgentInfo] = {}
        self._own: dict[str, str] = {}  # the history's id for each message of this prompt
        self._open_messages: dict[tuple[str, str], Entry] = {}
        self._open_calls: dict[str, tuple[Call, Entry]] = {}
        self._speaker: str | None = None
        self._unsaid: list[str] = []

    def apply(self, event: Json, size: int) -> None:
        self._size, self.stream = size, None
        getattr(self, f"_{event['type'].lower()}", self.pass_on)(event)

    def pass_on(self, event: Json, size: int = 0) -> None:
        message = UnknownMessage(event, agent_info=self.agent(event.get("subagentRunId")))
        self._record.emit(message, size or self._size)

    def agent(self, run_id: object) -> AgentInfo | None:
        if not isinstance(run_id, str):
            return None
        return self._agents.get(run_id) or AgentInfo(run_id)

    # Runs.

    def _run_started(self, event: Json) -> None:
        self._speaker, self._unsaid = None, []
        self._open_messages.clear()
        self._open_calls.clear()
        is_replay = self._record.prompt is None
        for given in events.RUN_INPUT.check(event.get("input", {})).get("messages", ()):
            message = events.checked_message(given)
            if message["role"] == "user" and is_replay:
                self._record.prompt = Prompt(events.text_of(message))
            if message["id"] not in self._history:
                self._history.add(message)

    def _run_finished(self, event: Json) -> None:
        if self._speaker is None:  # some servers answer in a snapshot alone
            for text in self._unsaid:
                self._record.part()
                self._record.say(text, len(text))
        if event.get("result") is not None:
            self.pass_on(event)

    def _run_error(self, event: Json) -> None:
        """The turn's error reports it."""

    def _subagent_started(self, event: Json) -> None:
        run_id, task_id = event["subagentRunId"], event.get("parentToolCallId")
        self._agents[run_id] = AgentInfo(run_id, len(self._agents), task_id, name=event["name"])
        self.pass_on(event)

    # Text and reasoning.

    def _text_message_start(self, event: Json) -> None:
        entry = self._entry(event["messageId"], event.get("role", "assistant"), event)
        self._open_messages["TEXT", event["messageId"]] = entry
        _merge_metadata(entry.wire, event)

    def _reasoning_message_start(self, event: Json) -> None:
        entry = self._entry(event["messageId"], "reasoning", event)
        self._open_messages["REASONING", event["messageId"]] = entry
        _merge_metadata(entry.wire, event)

    def _text_message_content(self, event: Json) -> None:
        entry = self._open_messages[_message_key(event)]
        _merge_metadata(entry.wire, event)
        if event["delta"]:
            self._append(entry.pieces, self._voice(entry.wire), event["delta"])

    def _text_message_end(self, event: Json) -> None:
        _merge_metadata(self._open_messages.pop(_message_key(event)).wire, event)

    _reasoning_message_content, _reasoning_message_end = _text_message_content, _text_message_end

    def _reasoning_start(self, event: Json) -> None:
        """A span only groups reasoning messages."""

    _reasoning_end = _reasoning_start

    def _reasoning_encrypted_value(self, event: Json) -> None:
        entity: str = event["entityId"]
        if event["subtype"] == "tool-call":
            call = self._history.calls.get(entity)
            target = call.wire if call else None
        else:
            target = self._history.find(self._own.get(entity, entity))
        if target is not None:
            target["encryptedValue"] = event["encryptedValue"]

    def _entry(self, message_id: str, role: str, event: Json) -> Entry:
        """The message that this prompt has begun under that id, or else a new one."""
        history = self._history
        entry = history.entries.get(self._own.get(message_id, ""))
        if entry is None or entry.wire["role"] != role:
            # A server that uses an id again must not add to an earlier answer.
            own_id = self._own[message_id] = history.free_id(message_id)
            carried = {key: event[key] for key in _CARRIED if key in event}
            entry = Entry({"id": own_id, "role": role, **carried})
            history.entries[own_id] = entry
        return entry

    def _append(self, pieces: list[str], voice: Voice, delta: str) -> None:
        self.stream = pieces, voice
        pieces.append(delta)
        voice(delta, self._size)

    def _voice(self, message: Json) -> Voice:
        role, info = message["role"], self.agent(message.get("subagentRunId"))
        emit = self._record.emit
        if role == "reasoning":
            return lambda text, size: emit(AssistantMessage(thought=text, agent_info=info), size)
        if role == "user":
            return lambda text, size: emit(UserMessage(text, agent_info=info), size)
        if role != "assistant":
            raw = {"type": "TEXT_MESSAGE_CHUNK", "messageId": message["id"], "role": role}
            return lambda text, size: emit(
                UnknownMessage({**raw, "delta": text}, agent_info=info), size
            )
        if info:
            return lambda text, size: emit(AssistantMessage(text, agent_info=info), size)
        if self._speaker != message["id"]:
            self._speaker = message["id"]
            self._record.part()
        return self._record.say

    # Tools.

    def _tool_call_start(self, event: Json) -> None:
        call_id = event["toolCallId"]
        call = Call({"id": call_id}, event["toolCallName"], event.get("subagentRunId"))
        parent = self._entry(event.get("parentMessageId") or call_id, "assistant", event)
        earlier = self._history.calls.get(call_id)
        if earlier and earlier.result is None:
            earlier.is_whole = False  # a resumed run streams it again, and only one may be sent
        self._history.attach(call, parent)
        self._open_calls[call_id] = call, parent
        _merge_metadata(call.wire, event)

    def _tool_call_args(self, event: Json) -> None:
        call, _ = self._open_calls[event["toolCallId"]]
        _merge_metadata(call.wire, event)
        self._append(call.pieces, lambda text, size: None, event["delta"])

    def _tool_call_end(self, event: Json) -> None:
        call, _ = self._open_calls.pop(event["toolCallId"])
        _merge_metadata(call.wire, event)
        call.is_whole = True
        self.tools.begin(call, self.agent(call.owner))
        if call.result:  # it came before the end of the arguments
            self._report_result(call.result)

    def _tool_call_result(self, event: Json) -> None:
        call_id, message_id = event["toolCallId"], event["messageId"]
        result: Json = {key: event[key] for key in ("subagentRunId", "metadata") if key in event}
        result |= {"role": "tool", "toolCallId": call_id}
        result["id"] = self._history.free_id(message_id)
        result["content"] = events.checked_content(event["content"])
        if call_id not in self._history.calls:
            self.pass_on(event)
        self._own[message_id] = result["id"]
        self._history.add(result)
        if call_id not in self._open_calls:
            self._report_result(result)

    def _report_result(self, result: Json) -> None:
        content = events.blocks(result.get("content", ""))
        self.tools.end(result["toolCallId"], extras.status(result), content, self._size)

    # Snapshots and deltas.

    def _messages_snapshot(self, event: Json) -> None:
        history = self._history
        messages = [events.checked_message(message) for message in event["messages"]]
        fresh = history.new_answers(messages)
        self._own |= {message["id"]: message["id"] for message in fresh}
        self._unsaid += [
            text
            for message in fresh
            if message["role"] == "assistant" and "subagentRunId" not in message
            if (text := events.text_of(message))
        ]
        new_calls = [
            call["id"]
            for message in fresh
            for call in message.get("toolCalls", ())
            if call["id"] not in history.calls
        ]
        history.replace(messages)
        self._restore_open()
        for call in filter(None, map(history.calls.get, new_calls)):
            self.tools.begin(call, self.agent(call.owner))
        self._size = 0
        for call in filter(None, map(history.calls.get, list(self.tools.open))):
            if call.result and not call.is_given_up:
                self._report_result(call.result)

    def _restore_open(self) -> None:
        """What is still being streamed outlives a snapshot, which has at most a part of it."""
        history = self._history
        for key, entry in self._open_messages.items():
            kept = history.restore(entry)
            kept.pieces, self._open_messages[key] = entry.pieces, kept
        for call, parent in self._open_calls.values():
            if twin := history.calls.get(call.id):
                twin.is_whole = False  # which keeps it from being sent
            history.attach(call, history.restore(parent))
            if call.result:
                history.add({**call.result, "id": history.free_id(call.result["id"])})

    def _state_snapshot(self, event: Json) -> None:
        version = self._state.replace(event.get("snapshot"))
        self._record.emit(StateMessage.deferred(version.read), self._size)

    def _state_delta(self, event: Json) -> None:
        patch = [
            operation
            for operation in event["delta"]
            if events.OPERATION.check(operation)["op"] in patches.OPERATIONS
        ]
        if len(patch) < len(event["delta"]):
            self._log.warning("Skipped an unknown operation in a state delta.")
        try:
            version = self._state.patch(patch)
        except patches.FAILURES as error:
            # Its message would hold the user's state.
            self._log.warning(
                "Ignored a state delta that does not apply (%s).", type(error).__name__
            )
        else:
            self._record.emit(StateMessage.deferred(version.read), self._size)


def _message_key(event: Json) -> tuple[str, str]:
    return event["type"].partition("_")[0], event["messageId"]


def _merge_metadata(target: Json, event: Json) -> None:
    if "metadata" in event:
        target.setdefault("metadata", {}).update(event["metadata"])
