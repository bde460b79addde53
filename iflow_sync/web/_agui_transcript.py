"""The messages that an AG-UI client has once it has read a run."""

from __future__ import annotations

from .._base.json import Json


class Transcript:
    def __init__(self, earlier: list[Json]) -> None:
        self._messages = list(earlier)
        self._pieces: dict[str, list[str]] = {}
        self._results: dict[str, Json] = {}

    def add(self, message: Json) -> None:
        self._messages.append(message)

    def begin(self, message: Json) -> list[str]:
        """Add a message, and return the list for the pieces of its content."""
        self.add(message)
        return self._pieces.setdefault(message["id"], [])

    def answer(self, result: Json) -> None:
        self._results[result["toolCallId"]] = result

    def snapshot(self) -> list[Json]:
        """Every message, with each result right after the one that made its call."""
        messages, results = [], dict(self._results)
        for message in self._messages:
            pieces = self._pieces.get(message["id"])
            messages.append({**message, "content": "".join(pieces)} if pieces else message)
            calls = (call["id"] for call in message.get("toolCalls") or ())
            messages += [results.pop(call_id) for call_id in calls if call_id in results]
        return [*messages, *results.values()]
