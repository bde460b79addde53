"""Gets what a finished run waits for: the results of frontend tools, and the user's answers."""

from __future__ import annotations

import queue
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from ..._base.json import Json
from ..._data.enums import ToolCallStatus
from ..._data.messages import PermissionRequest
from ..._turns.consulting import ask_permission, ask_questions
from ..._turns.turn import Turn
from . import extras
from .history import Call
from .interrupts import Interrupt
from .translator import Translator

if TYPE_CHECKING:
    from ..._tools.results import ToolResult
    from .thread import Thread


class Answers:
    def __init__(self, thread: Thread, turn: Turn, translator: Translator, outcome: Json) -> None:
        self._thread, self._turn, self._translator = thread, turn, translator
        self._reports, self._interrupts = translator.tools, thread.interrupts
        self._arrived: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._calls = self._pending(set(map(str, outcome.get("pendingToolCallIds", ()))))
        self.are_needed = bool(self._interrupts or self._calls)

    def _pending(self, named: set[str]) -> list[Call]:
        paused = {interrupt.call_id for interrupt in self._interrupts}
        ours = {spec.name for spec in self._turn.options.tools}
        # With none named, a call of a tool that is not ours is the server's, which may keep its
        # result to itself. To answer it would have the prompt run again.
        return [
            call
            for call, _ in self._reports.open.values()
            if call.id not in paused and (call.id in named if named else call.name in ours)
        ]

    def collect(self) -> None:
        """Ask for everything, and wait. A cancel answers whatever is still open."""
        for call in self._calls:
            self._call(call)
        for interrupt in self._interrupts:
            self._ask(interrupt)
        for _ in range(len(self._calls) + len(self._interrupts)):
            self._arrived.get()()

    def refused(self) -> set[tuple[str, ...]]:
        """What each interrupt that got a no, or no answer, asked for."""
        calls = self._thread.messages.calls
        return {
            (interrupt.text, call.name, call.arguments) if call else (interrupt.text,)
            for interrupt in self._interrupts
            if interrupt.is_refused
            for call in [calls.get(interrupt.call_id or "")]
        }

    def _then(self, action: Callable[[Any], None]) -> Callable[[Any], None]:
        """Answers come on any thread, and are acted on by the one that collects them."""
        return lambda answer: self._arrived.put(partial(action, answer))

    def _call(self, call: Call) -> None:
        from ..._tools.calls import call_tool, denial

        respond = self._then(partial(self._record_result, call))
        if self._thread.withheld.pop((call.id, call.name), False):
            respond(denial(call.name))
            return
        arguments = call.parsed_arguments()
        call_tool(
            self._turn,
            self._reports.open[call.id][1].id,
            call.name,
            call.arguments if arguments is None else arguments,
            respond,
        )

    def _record_result(self, call: Call, result: ToolResult) -> None:
        self._thread.messages.current(call).answer(result.text, failed=result.is_error)
        if not (result.is_error and self._turn.stopping):  # the turn's end reports it as cancelled
            status = ToolCallStatus.FAILED if result.is_error else ToolCallStatus.COMPLETED
            self._reports.end(call.id, status, (result.text,))

    def _ask(self, interrupt: Interrupt) -> None:
        if interrupt.is_expired:
            self._turn.options.log.warning("The interrupt %r had expired.", interrupt.text[:200])
            self._arrived.put(lambda: None)
        elif interrupt.is_approval:
            request = extras.described(self._request(interrupt), interrupt.wire)
            respond = self._then(partial(self._record_decision, interrupt))
            ask_permission(self._turn, request, respond, self._thread.verdict(request))
        else:
            ask_questions(self._turn, interrupt.questions(), self._then(interrupt.answer))

    def _request(self, interrupt: Interrupt) -> PermissionRequest:
        call_id = interrupt.call_id or ""
        call = self._thread.messages.calls.get(call_id)
        if call and call_id not in self._reports.open and call.result is None:
            self._reports.begin(call, self._translator.agent(call.owner))
        call, shown = self._reports.open.get(call_id, (call, None))
        return PermissionRequest(
            shown.id if shown else interrupt.id,
            call.name if call else interrupt.reason,
            title=interrupt.text,
            input=(call and call.parsed_arguments()) or {},
            agent_info=self._translator.agent(interrupt.owner or (call and call.owner)),
        )

    def _record_decision(self, interrupt: Interrupt, allowed: bool) -> None:
        interrupt.decide(allowed)
        if interrupt.call_id is not None:
            self._reports.decide(interrupt.call_id, allowed)
