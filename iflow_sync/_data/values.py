"""The plain values that messages, replies and callbacks carry."""

from __future__ import annotations

from typing import Any, TypeVar

from attrs import field, frozen

_N = TypeVar("_N", int, float)


@frozen
class AgentInfo:
    """The sub-agent that a message came from."""

    agent_id: str
    agent_index: int | None = None
    task_id: str | None = None
    timestamp: int | None = None
    name: str | None = None


@frozen
class Usage:
    """Token counts and cost in US dollars. `input_tokens` includes the cached ones."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    estimated_cost: float | None = None

    def __add__(self, other: Usage | None) -> Usage:
        if other is None:
            return self
        return Usage(
            _sum(self.input_tokens, other.input_tokens),
            _sum(self.output_tokens, other.output_tokens),
            _sum(self.cache_read_input_tokens, other.cache_read_input_tokens),
            _sum(self.estimated_cost, other.estimated_cost),
        )


def _sum(first: _N | None, second: _N | None) -> _N | None:
    return second if first is None else first if second is None else first + second


@frozen
class Diff:
    """A change to one file. `old_text` is `None` for a new one; `str()` is a unified diff."""

    path: str
    old_text: str | None = field(repr=False)
    new_text: str = field(repr=False)

    def __str__(self) -> str:
        from .._base.differ import unified

        return unified(self.path, self.old_text, self.new_text)


@frozen
class PlanEntry:
    content: str
    status: str = "pending"
    priority: str | None = None


@frozen
class Question:
    """What an agent asks the user. Answer with text, or a list of it if `multi_select`."""

    text: str
    header: str | None = None
    options: tuple[str, ...] = ()
    multi_select: bool = False


@frozen
class HistoryEntry:
    """One side of an exchange. `content` has text, file, tool_use and tool_result blocks."""

    role: str
    content: tuple[dict[str, Any], ...]
    text: str


@frozen
class SessionInfo:
    session_id: str
    title: str | None = None
    cwd: str | None = None
    updated_at: str | None = None
