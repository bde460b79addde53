"""What was said and done in one exchange: the source of replies and of history."""

from __future__ import annotations

from typing import Any, NamedTuple

from attrs import evolve

from .._data.messages import Message, PlanMessage, ToolCallMessage, ToolResultMessage
from .._data.prompt import Prompt
from .._data.values import HistoryEntry, PlanEntry


class _Passage(NamedTuple):
    """Unbroken answer text. `gap` is what makes a blank line between it and the one before."""

    gap: str
    pieces: list[str]


class Record:
    """Written by one thread at a time, and read by any."""

    def __init__(self, prompt: Prompt | None) -> None:
        self.prompt = prompt
        self.plan: tuple[PlanEntry, ...] = ()
        self.calls: dict[str, ToolCallMessage | ToolResultMessage] = {}
        self._blocks: list[_Passage | ToolCallMessage | ToolResultMessage] = []
        self._passages: list[_Passage] = []
        self._pieces: list[str] | None = None  # of the passage that is still open

    def say(self, text: str, size: int = 0) -> None:
        """Add a piece of the main agent's answer, which took `size` bytes on the wire."""
        if self._pieces is None:
            self._begin_passage(text)
        else:
            self._pieces.append(text)

    def emit(self, message: Message, size: int = 0) -> None:
        """Add any other message."""
        if isinstance(message, (ToolCallMessage, ToolResultMessage)):
            is_new = message.id not in self.calls
            if is_new or isinstance(message, ToolResultMessage):
                self._blocks.append(message)
            if is_new and message.agent_info is None:
                self.part()
            self.calls[message.id] = message
        elif isinstance(message, PlanMessage) and message.agent_info is None:
            self.plan = message.entries

    def part(self) -> None:
        """Make the next text a new paragraph, as a tool call does."""
        self._pieces = None

    def _begin_passage(self, text: str) -> str:
        gap = ""
        if self._passages:
            before = "".join(self._passages[-1].pieces[-2:])[-2:]
            newlines = 4 - len(before.rjust(2).rstrip("\n")) - len(text[:2].ljust(2).lstrip("\n"))
            gap = "\n" * max(0, 2 - newlines)
        passage = _Passage(gap, [text])
        self._passages.append(passage)
        self._blocks.append(passage)
        self._pieces = passage.pieces
        return gap

    def compact(self) -> None:
        """Join the pieces, which take several times the memory of their text."""
        for passage in self._passages:
            count = len(passage.pieces)
            if count > 1:
                passage.pieces[:count] = ["".join(passage.pieces[:count])]

    @property
    def text(self) -> str:
        return "".join([p.gap + "".join(p.pieces) for p in self._passages])

    @property
    def has_words(self) -> bool:
        for passage in self._passages:
            for piece in passage.pieces:
                if piece and not piece.isspace():
                    return True
        return False

    @property
    def final(self) -> str:
        """The text after the last tool call."""
        return "".join(self._pieces or ())

    @property
    def last_passage(self) -> str:
        return "".join(self._passages[-1].pieces) if self._passages else ""

    def for_history(self) -> Record:
        """A view that grows with this record, and keeps alive only what `history` reads."""
        prompt = self.prompt
        if prompt and prompt.attachments:
            files = tuple(evolve(file, content="") for file in prompt.attachments)
            prompt = evolve(prompt, attachments=files)
        view = Record(prompt)
        view._blocks, view._passages = self._blocks, self._passages
        return view

    def history(self) -> list[HistoryEntry]:
        entries = []
        if prompt := self.prompt:
            files = [
                {"type": "file", "path": file.path, "mime_type": file.mime_type}
                for file in prompt.attachments
            ]
            said = {"type": "text", "text": prompt.text}
            entries.append(HistoryEntry("user", (said, *files), prompt.text))
        if blocks := tuple(map(_history_block, list(self._blocks))):
            entries.append(HistoryEntry("assistant", blocks, self.text))
        return entries


def _history_block(block: _Passage | ToolCallMessage | ToolResultMessage) -> dict[str, Any]:
    if isinstance(block, _Passage):
        return {"type": "text", "text": "".join(block.pieces)}
    if isinstance(block, ToolCallMessage):
        return {"type": "tool_use", "id": block.id, "name": block.tool_name, "input": block.input}
    return {"type": "tool_result", "id": block.id, "status": block.status, "content": block.text}
