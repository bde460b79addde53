"""The thread's messages, which the client keeps and sends whole with every run."""

from __future__ import annotations

import copy
import uuid
from collections.abc import Iterator

from attrs import Factory, define

from ..._base import json as _json
from ..._base.json import Json
from .events import text_of

_NO_RESULT = "The call has no known result. It may or may not have run."


def new_id() -> str:
    return str(uuid.uuid4())


@define(eq=False)
class Call:
    """A tool call. `wire` lacks the arguments, which are in `pieces`."""

    wire: Json
    name: str
    owner: str | None = None
    pieces: list[str] = Factory(list)
    is_whole: bool = False
    result: Json | None = None

    @property
    def id(self) -> str:
        return str(self.wire["id"])

    @property
    def arguments(self) -> str:
        return _joined(self.pieces)

    def parsed_arguments(self) -> Json | None:
        """`None` if they are not a JSON object."""
        try:
            value = _json.loads(self.arguments.strip() or "{}")
        except ValueError:
            return None
        return value if isinstance(value, dict) else None

    def answer(self, content: str, *, failed: bool) -> None:
        self.result = {"id": new_id(), "role": "tool", "toolCallId": self.id, "content": content}
        if failed:
            self.result["error"] = content
        if self.owner is not None:
            self.result["subagentRunId"] = self.owner

    def give_up(self) -> None:
        """Model providers refuse a history in which a call has no result."""
        self.answer(_NO_RESULT, failed=True)

    @property
    def is_given_up(self) -> bool:
        """Told by its words, since a snapshot may echo that result under another id."""
        return self.result is not None and self.result["content"] == _NO_RESULT


@define(eq=False)
class Entry:
    """A message. Text that is streamed goes to `pieces`, and each call holds its own result."""

    wire: Json
    pieces: list[str] = Factory(list)
    calls: list[Call] = Factory(list)

    def messages(self) -> Iterator[Json]:
        message = dict(self.wire)
        if self.pieces:
            message["content"] = _joined(self.pieces)
        # The rest of a call that was cut off will never come, and servers refuse half of one.
        calls = [call for call in self.calls if call.is_whole]
        if calls:
            message["toolCalls"] = [
                {**call.wire, "function": {"name": call.name, "arguments": call.arguments or "{}"}}
                for call in calls
            ]
        if message["role"] != "assistant":
            yield {"content": "", **message}
        elif calls or message.get("content") or "encryptedValue" in message:
            yield message
        yield from (call.result for call in calls if call.result)


class History:
    def __init__(self) -> None:
        self.entries: dict[str, Entry] = {}
        self.calls: dict[str, Call] = {}
        """The latest call with each id: some models number their calls afresh in every run."""
        self._results: dict[str, Json] = {}

    def messages(self) -> list[Json]:
        return [message for entry in self.entries.values() for message in entry.messages()]

    def copy(self) -> History:
        twin = History()
        for message in copy.deepcopy(self.messages()):
            twin.add(message)
        return twin

    def __contains__(self, message_id: str) -> bool:
        return message_id in self.entries or message_id in self._results

    def free_id(self, wanted: str) -> str:
        return new_id() if wanted in self else wanted

    def find(self, message_id: str) -> Json | None:
        entry = self.entries.get(message_id)
        return entry.wire if entry else self._results.get(message_id)

    def add(self, message: Json) -> Entry:
        """Take over a whole message. A tool's result goes to its call."""
        entry = Entry(message)
        if message["role"] == "tool":
            # One with no call would make a model's provider refuse the whole history.
            if call := self.calls.get(message.get("toolCallId", "")):
                call.result = self._results[message["id"]] = {"content": "", **message}
        elif message["role"] != "activity":  # which is for display, and never sent
            self.entries[message["id"]] = entry
            if isinstance(message.get("content"), str):
                entry.pieces.append(message.pop("content"))
            for wire in message.pop("toolCalls", ()):
                function = wire.pop("function")
                call = Call(wire, function["name"], message.get("subagentRunId"))
                call.pieces, call.is_whole = [function["arguments"]], True
                self.attach(call, entry)
        return entry

    def attach(self, call: Call, entry: Entry) -> None:
        call.wire["type"] = "function"
        entry.calls.append(call)
        self.calls[call.id] = call

    def restore(self, entry: Entry) -> Entry:
        """The snapshot's version of a message, or else the message again, without its calls."""
        kept = self.entries.get(entry.wire["id"])
        if kept is None or kept.wire["role"] != entry.wire["role"]:
            entry.wire["id"] = self.free_id(entry.wire["id"])
            kept = self.entries[entry.wire["id"]] = Entry(entry.wire, entry.pieces)
        return kept

    def current(self, call: Call) -> Call:
        """The history's own copy of a call, which a snapshot may have replaced or dropped."""
        if call.id not in self.calls:
            self.attach(call, self.add({"id": new_id(), "role": "assistant"}))
        return self.calls[call.id]

    def withdraw(self, prompt: str) -> None:
        """Drop the last prompt if nothing came of it: the next run would carry it out."""
        tail = []
        for message_id, entry in reversed(self.entries.items()):
            tail.append(message_id)
            message = next(entry.messages(), {})
            if message.get("role") == "user" and text_of(message) == prompt:
                for dropped in tail:
                    del self.entries[dropped]
                return
            if message.get("role") == "assistant":
                return

    def move_to_end(self, message_id: str) -> None:
        if message_id in self.entries:
            self.entries[message_id] = self.entries.pop(message_id)

    def new_answers(self, snapshot: list[Json]) -> list[Json]:
        """What a snapshot adds after the latest prompt. One that ends before it adds nothing."""
        prompts = [at for at, message in enumerate(snapshot) if message["role"] == "user"]
        if prompts:
            theirs = snapshot[prompts[-1]]
            ours = (e for e in reversed(self.entries.values()) if e.wire["role"] == "user")
            if (entry := next(ours, None)) and text_of(next(entry.messages())) != text_of(theirs):
                return []
            snapshot = snapshot[prompts[-1] + 1 :]
        return [message for message in snapshot if message["id"] not in self]

    def replace(self, messages: list[Json]) -> None:
        """Take a snapshot's messages. Local reasoning stays in its place if it has none."""
        earlier, self.entries, self.calls, self._results = self.entries, {}, {}, {}
        named = {message["id"] for message in messages}
        before: dict[str, list[Entry]] = {}
        waiting: list[Entry] = []
        if all(message["role"] != "reasoning" for message in messages):
            for message_id, entry in earlier.items():
                if message_id in named:
                    before[message_id], waiting = waiting, []
                elif entry.wire["role"] == "reasoning":
                    waiting.append(entry)
        for message in messages:
            self._keep(before.pop(message["id"], []))
            self.add(message)
        self._keep(waiting)

    def _keep(self, entries: list[Entry]) -> None:
        self.entries.update((entry.wire["id"], entry) for entry in entries)

    def unanswered(self) -> list[Call]:
        return [
            call
            for entry in self.entries.values()
            for call in entry.calls
            if call.is_whole and call.result is None
        ]


def _joined(pieces: list[str]) -> str:
    if len(pieces) != 1:
        pieces[:] = ["".join(pieces)]
    return pieces[0]
