"""Reads the events of one response. It has no I/O."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._base import json as _json
from ..._base.errors import ProtocolError
from ..._base.json import Json
from ..._data.values import Usage
from ..._turns.turn import Turn
from . import events, extras, thinking
from .chunks import Chunks
from .order import Order
from .replay import RunIds
from .translator import Translator, Voice

Run = list[tuple[Json, int]]


class Reader:
    """Checks each event, and hands those of the run that was asked for to `translator`.

    `recall` gets each earlier run that the history lacks.
    """

    def __init__(
        self, turn: Turn, translator: Translator, runs: RunIds, recall: Callable[[Run], None]
    ) -> None:
        self._has_begun = self.is_gateway = False
        self.last: Json | None = None
        """The `RUN_FINISHED` or `RUN_ERROR` of the run that was asked for."""
        self._turn, self._translator, self._runs, self._recall = turn, translator, runs, recall
        self._thinking, self._chunks, self._order = thinking.Thinking(), Chunks(), Order()
        self._pairs = _json.SplitPairs()
        self._is_known = False
        self._held: Run | None = None  # a run that is an earlier one if another follows
        self._held_size = 0
        self._repeat: tuple[Json, list[str], Voice] | None = None

    @property
    def has_ended(self) -> bool:
        return self.last is not None

    def feed(self, batch: list[tuple[str, bytes]], show: Callable[[bytes], None] | None) -> None:
        loads, mend, repeat = _json.loads, self._mend, self._repeat
        for _, data in batch:
            try:
                event = loads(data, mend)
            except ValueError:
                raise events.violation(f"an event is not JSON: {data[:80]!r}") from None
            if show:
                show(data)
            if type(event) is not dict:
                raise events.violation("an event is not an object")
            # Nearly every event is the one before with another delta, and needs no second check.
            if repeat and type(delta := event.get("delta")) is str and delta:
                pattern, pieces, voice = repeat
                pattern["delta"] = delta
                if "timestamp" in event:
                    pattern["timestamp"] = event["timestamp"]
                if "rawEvent" in event:
                    pattern["rawEvent"] = event["rawEvent"]
                if event == pattern:
                    pieces.append(delta)
                    voice(delta, len(data))
                    continue
            repeat = self._repeat = self._take(event, len(data))
        self._turn.pulse += 1

    def end(self) -> None:
        """The response has ended, so a run that is still held was the one asked for."""
        held, self._held = self._held, None
        if held and held[-1][0]["type"] in ("RUN_FINISHED", "RUN_ERROR"):
            self._runs.was_own()
            for event, size in held:
                self._apply(event, size)

    def _mend(self, event: Any) -> None:
        if isinstance(event, dict) and isinstance(event.get("delta"), str):
            # A later chunk may omit the id.
            ids = () if "CHUNK" in str(event.get("type")) else ("messageId", "toolCallId")
            stream = repr([event.get(key) for key in ("type", "subagentRunId", *ids)])
            event["delta"] = self._pairs.rejoin(stream, event["delta"])

    def _take(self, raw: Json, size: int) -> tuple[Json, list[str], Voice] | None:
        kind, event = raw.get("type"), raw
        if type(kind) is not str:
            raise events.violation("an event has no type")
        if kind in thinking.RENAMED:
            self._thinking.modernize(event := dict(raw))
        elif kind not in events.EVENTS:
            if not (self._is_known or self._held):
                self._translator.pass_on(raw, size)
            return None
        elif "delta" in raw:
            event = dict(raw)  # the check drops nulls, which the next event will have too
        self._translator.stream = None
        for step in self._chunks.expand(events.EVENTS[event["type"]].check(event)):
            self._order.check(step)
            self._route(step, size)
        stream = self._translator.stream
        return (raw, *stream) if stream else None

    def _route(self, event: Json, size: int) -> None:
        if event["type"] == "RUN_STARTED":
            self._begin(event.get("runId"))
            self.is_gateway = extras.is_gateway(event)
        elif event["type"] == "RUN_ERROR" and self._is_known:
            # Either the earlier run's own end, or the new one failed before it began.
            self._is_known, self._held = False, []
        if self._held is not None:
            self._hold(self._held, event, size)
        elif not self._is_known:
            self._apply(event, size)

    def _begin(self, run_id: str | None) -> None:
        if self._held and self._held[0][0]["type"] == "RUN_STARTED":
            self._runs.known.add(self._held[0][0].get("runId", ""))
            self._recall(self._held)
        self._is_known = run_id in self._runs.known
        is_doubtful = not (self._is_known or self._has_begun) and self._runs.may_be_earlier(run_id)
        self._held, self._held_size = [] if is_doubtful else None, 0

    def _hold(self, held: Run, event: Json, size: int) -> None:
        held.append((event, size))
        self._held_size += size
        if self._held_size > (limit := self._turn.options.max_buffer_size):
            raise ProtocolError(
                f"The server replayed a run of more than {limit} bytes. Raise max_buffer_size=."
            )

    def _apply(self, event: Json, size: int) -> None:
        kind = event["type"]
        if kind.startswith("RUN_"):
            self._has_begun, self.last = True, None if kind == "RUN_STARTED" else event
            for usage in map(events.USAGE.check, event.get("usage", ()) if self.last else ()):
                counts = Usage(
                    *map(usage.get, ("inputTokens", "outputTokens", "cachedInputTokens"))
                )
                self._turn.count(None if counts == Usage() else counts)
        self._translator.apply(event, size)
