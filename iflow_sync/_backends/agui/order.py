"""The order in which events may come."""

from __future__ import annotations

from ..._base.json import Json
from .events import violation

_OPENS, _CONTINUES, _CLOSES = range(3)
# What each event does, to which kind of thing, named by which key.
_MOVES = {
    f"{prefix}_{suffix}": (move, thing, key)
    for prefix, thing, key, suffixes in (
        ("TEXT_MESSAGE", "message", "messageId", "START CONTENT END"),
        ("REASONING_MESSAGE", "reasoning message", "messageId", "START CONTENT END"),
        ("TOOL_CALL", "tool call", "toolCallId", "START ARGS END"),
        ("REASONING", "reasoning span", "messageId", "START END"),
        ("STEP", "step", "stepName", "STARTED FINISHED"),
        ("SUBAGENT", "sub-agent", "subagentRunId", "STARTED FINISHED ERROR"),
    )
    for suffix in suffixes.split()
    for move in [
        _OPENS if "START" in suffix else _CONTINUES if suffix in ("CONTENT", "ARGS") else _CLOSES
    ]
}


class Order:
    def __init__(self) -> None:
        self.phase: str | None = None
        """The latest `RUN_*` event."""
        self._owners: dict[tuple[str, str, str | None], str | None] = {}  # of all that is open
        self._sub_agents: set[str] = set()

    def check(self, event: Json) -> None:
        kind = event["type"]
        if kind == "RUN_STARTED":
            if self.phase == "RUN_STARTED":
                raise violation("RUN_STARTED came inside a run")
            self._owners.clear()
            self._sub_agents.clear()
        elif self.phase != "RUN_STARTED" and (kind != "RUN_ERROR" or self.phase == "RUN_ERROR"):
            when = f"after {self.phase}" if self.phase else "before RUN_STARTED"
            raise violation(f"{kind} came {when}")
        elif kind in _MOVES:
            self._move(event)
        elif kind == "RUN_FINISHED" and self._owners:
            thing, name, _ = next(iter(self._owners))
            raise violation(f"RUN_FINISHED came while the {thing} {name!r} was open")
        if kind.startswith("RUN_"):
            self.phase = kind

    def _move(self, event: Json) -> None:
        kind, owner = event["type"], event.get("subagentRunId")
        move, thing, key = _MOVES[kind]
        # Each agent has steps of its own, whose names may be the same.
        name, owners = (thing, event[key], owner if thing == "step" else None), self._owners
        if (name in owners) == (move == _OPENS):
            state = "already" if move == _OPENS else "not"
            raise violation(f"{kind} came for the {thing} {event[key]!r}, which is {state} open")
        if move == _OPENS:
            owners[name] = owner
            if thing == "sub-agent":
                self._admit(event[key], event.get("parentSubagentRunId"))
        elif owner not in (None, owners[name]):
            raise violation(f"{kind} came from another agent than the one that began the {thing}")
        elif move == _CLOSES:
            del owners[name]

    def _admit(self, sub_agent: str, parent: str | None) -> None:
        if sub_agent in self._sub_agents:
            raise violation(f"the sub-agent id {sub_agent!r} is used twice")
        if parent is not None and parent not in self._sub_agents:
            raise violation(f"the parent sub-agent {parent!r} is unknown")
        self._sub_agents.add(sub_agent)
