"""The result of a turn."""

from __future__ import annotations

from typing import Any

from .._base.errors import IFlowError
from .enums import StopReason
from .messages import PermissionRequest, ToolResultMessage
from .values import PlanEntry, Usage


class Reply(str):
    """The text of an answer, with the facts of its turn. What is not known is `None`."""

    final: str
    """The text after the last tool call."""
    value: Any = None
    """The object asked for with `output=`."""
    error: IFlowError | None = None
    stop_reason: str = StopReason.END_TURN
    finish_reason: str | None = None
    """The other end's own word for why the turn ended."""
    usage: Usage | None = None
    tool_calls: tuple[ToolResultMessage, ...] = ()
    denied: tuple[PermissionRequest, ...] = ()
    plan: tuple[PlanEntry, ...] = ()
    num_turns: int | None = None
    """How many times the model was called."""
    duration_ms: int | None = None
    session_id: str | None = None

    def __new__(cls, text: str = "", **facts: Any) -> Reply:
        reply = super().__new__(cls, text)
        facts.setdefault("final", text)
        reply.__dict__ = facts
        return reply

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> Any:
        from ..notebook import mimebundle

        return mimebundle(self)

    @property
    def text(self) -> str:
        return str(self)

    @property
    def status(self) -> str:
        """`finished`, `error` or `cancelled`."""
        if self.error is not None:
            return "error"
        return "cancelled" if self.stop_reason == StopReason.CANCELLED else "finished"

    @property
    def ok(self) -> bool:
        return self.status == "finished"

    @property
    def subtype(self) -> str:
        """`success`, `cancelled`, `error_max_turns` or `error_during_execution`."""
        if self.error is None:
            return "success" if self.ok else "cancelled"
        at_limit = self.stop_reason == StopReason.MAX_TURN_REQUESTS
        return "error_max_turns" if at_limit else "error_during_execution"
