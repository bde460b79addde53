"""What a scripted agent can do in a turn, as plain data."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from attrs import field, frozen, validators


class Step:
    """The base of every step."""

    __slots__ = ()


Steps: TypeAlias = str | Step | Sequence[str | Step]
Path: TypeAlias = str | os.PathLike[str]


def as_steps(turn: Steps) -> tuple[Step, ...]:
    items = turn if isinstance(turn, list | tuple) else [turn]
    steps = []
    for item in items:
        if not isinstance(item, str | Step):
            raise TypeError(
                f"A turn is a str, a step such as Echo(), or a list of them, not {item!r}"
            )
        steps.append(Text(item) if isinstance(item, str) else item)
    return tuple(steps)


@frozen
class Text(Step):
    """A piece of the answer, sent as `repeat` chunks."""

    text: str = field(validator=validators.instance_of(str))
    repeat: int = field(default=1, validator=validators.ge(0))


@frozen
class Thought(Step):
    """A piece of reasoning."""

    text: str = field(validator=validators.instance_of(str))


@frozen
class Echo(Step):
    """Answer with the prompt's text, or with the conversation's last tool result."""

    source: Literal["prompt", "tool"] = field(
        default="prompt", validator=validators.in_(("prompt", "tool"))
    )


@frozen
class ToolCall(Step):
    """Report a call of one of the agent's own tools. Nothing is run or written.

    `diff` is `(path, old_text, new_text)`. An `output` that is a function is called once the
    call may go ahead. `allowed` and `denied` imply `ask`, and are played after the call.
    """

    name: str
    input: Mapping[str, Any] | None = None
    kind: str = field(default="other", kw_only=True)
    title: str | None = field(default=None, kw_only=True)
    output: str | Callable[[], str] = field(default="", kw_only=True)
    status: str = field(default="completed", kw_only=True)
    ask: bool = field(default=False, kw_only=True)
    diff: tuple[Path, str | None, str] | None = field(default=None, kw_only=True)
    locations: Sequence[Path] = field(default=(), kw_only=True)
    allowed: tuple[Step, ...] = field(default=(), converter=as_steps, kw_only=True)
    denied: tuple[Step, ...] = field(default=(), converter=as_steps, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.diff is not None and not (
            isinstance(self.diff, tuple | list) and len(self.diff) == 3
        ):
            raise TypeError("diff is (path, old_text, new_text); old_text is None for a new file")
        if isinstance(self.locations, str) or not all(
            isinstance(path, str | os.PathLike) for path in self.locations
        ):
            raise TypeError("locations is a list of paths")


@frozen
class CallTool(Step):
    """Really call a tool on one of the session's HTTP MCP servers, and report the result."""

    name: str
    arguments: Mapping[str, Any] | None = None
    ask: bool = field(default=False, kw_only=True)


def _plan_entries(
    entries: Iterable[str | tuple[str, str] | Mapping[str, Any]],
) -> tuple[dict[str, Any], ...]:
    if isinstance(entries, str):
        raise TypeError("Plan takes a list of entries")
    full = []
    for entry in entries:
        if isinstance(entry, str):
            entry = {"content": entry}
        elif not isinstance(entry, Mapping):
            entry = {"content": entry[0], "status": entry[1]}
        full.append({"priority": "medium", "status": "pending", **entry})
    return tuple(full)


@frozen
class Plan(Step):
    """The whole plan. An entry is its text, a `(text, status)` pair, or ACP's own mapping."""

    entries: tuple[dict[str, Any], ...] = field(converter=_plan_entries)


@frozen
class Tokens(Step):
    """Add to the turn's usage. `input` includes `cached`; `cost` is in US dollars."""

    input: int
    output: int
    cached: int | None = None
    cost: float | None = None


@frozen
class Fail(Step):
    """Answer with a JSON-RPC error."""

    message: str
    code: int = -32603
    data: Any = None


@frozen
class Delay(Step):
    """Say nothing for a while, or until cancelled."""

    seconds: float


@frozen
class Hang(Step):
    """Say nothing until cancelled or, with `ignore_cancel`, until the connection ends."""

    ignore_cancel: bool = False


@frozen
class Stop(Step):
    """Send the turn's result now. Later steps are played as late output."""

    reason: str = "end_turn"


@frozen
class Exit(Step):
    """Die: the process exits on stdio, and a WebSocket is cut with no close frame."""

    status: int = 1
    stderr: str = ""


@frozen
class Update(Step):
    """Send this as the `update` of a `session/update`."""

    update: Mapping[str, Any]


@frozen
class Raw(Step):
    """Send this, unchanged, as one line or text frame."""

    text: str | bytes = field(validator=validators.instance_of((str, bytes)))


@frozen
class Request(Step):
    """Send a request, with `sessionId` added, and wait for the client's answer."""

    method: str
    params: Mapping[str, Any] | None = None
