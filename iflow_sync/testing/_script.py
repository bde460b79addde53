"""What all the connections of one agent share: its script and its conversations."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from attrs import Factory, define

from ._steps import Echo, Step, Steps, as_steps


@define
class Conversation:
    id: str
    cwd: str
    title: str | None = None
    position: int = 0
    tool_calls: int = 0
    tool_result: str = ""
    cost: float = 0.0
    # Each update with the number of times that it was sent.
    history: list[tuple[dict[str, Any], int]] = Factory(list)


def prompt_text(params: Any) -> str:
    blocks = params.get("prompt") if isinstance(params, dict) else None
    return "\n".join(
        str(block.get("text", ""))
        for block in (blocks if isinstance(blocks, list) else ())
        if isinstance(block, dict) and block.get("type") == "text"
    )


class Script:
    def __init__(
        self,
        turns: Sequence[Steps] = (),
        when: Mapping[str, Steps] | None = None,
        results: Mapping[str, Mapping[str, Any] | Steps] | None = None,
        greeting: Sequence[str] = (),
    ) -> None:
        self._turns = [as_steps(turn) for turn in turns or [Echo()]]
        self._when = {text: as_steps(turn) for text, turn in (when or {}).items()}
        self.greeting = [greeting] if isinstance(greeting, str) else list(greeting)
        self.overrides: dict[str, Mapping[str, Any]] = {}
        self.preludes: dict[str, tuple[Step, ...]] = {}
        for method, result in (results or {}).items():
            if isinstance(result, Mapping):
                self.overrides[method] = result
            else:
                self.preludes[method] = as_steps(result)
        self.conversations: dict[str, Conversation] = {}
        self._numbers = itertools.count(1)

    def new_id(self, method: str) -> str:
        chosen = self.overrides.get(method, {}).get("sessionId")
        return str(chosen or f"session-{next(self._numbers)}")

    def next_turn(self, conversation: Conversation, prompt: str) -> Iterable[Step]:
        for text, turn in self._when.items():
            if text in prompt:
                return turn
        turn = self._turns[min(conversation.position, len(self._turns) - 1)]
        conversation.position += 1
        return turn
