"""One prompt: its run, and the follow-up runs that carry the client's answers."""

from __future__ import annotations

import threading
from collections import Counter
from typing import TYPE_CHECKING

from ..._base import json as _json
from ..._base.deadline import later
from ..._base.errors import AgentConnectionError, IFlowError
from ..._base.failures import classify
from ..._base.json import Json
from ..._data.enums import StopReason
from ..._transports.http import Answer, Http
from ..._turns.record import Record
from ..._turns.turn import Turn
from ..chat_events import named_errors
from ..http import Outcome, show_frame
from . import events, extras
from .answers import Answers
from .interrupts import Interrupt
from .reader import Reader, Run
from .translator import Translator

if TYPE_CHECKING:
    from .thread import Thread

_MOST_RUNS = 100
_MOST_REPEATS = 3
"""How often a server may ask again for the very thing that it was refused."""
_LINGER = 2.0
"""Seconds to wait for a late `RUN_ERROR`, if the server leaves the stream open after a run."""
_BAD_REQUEST = (400, 404, 409, 410, 422)


class Exchange:
    def __init__(self, thread: Thread, turn: Turn, http: Http) -> None:
        self._thread, self._turn, self._http = thread, turn, http
        self._history = thread.messages
        self._translator = self._translator_for(turn)
        self._prompt_id = ""
        self._refusals: Counter[tuple[str, ...]] = Counter()

    def carry(self, message: Json) -> Outcome:
        """Send a user's message. However this ends, the history is fit for the next."""
        self._prompt_id, text = message["id"], events.text_of(message)
        self._history.add(message)
        outcome = None
        try:
            with named_errors():
                outcome = self._converse()
            return outcome
        finally:
            for interrupt in self._thread.interrupts:
                interrupt.cancel()  # what was allowed for this prompt must not run with the next
            if outcome is None or outcome[0] != StopReason.END_TURN:
                self._history.withdraw(text)

    def _converse(self) -> Outcome:
        thread, turn = self._thread, self._turn
        is_resume = False
        while True:
            if not is_resume:  # a call that was running beside an interrupt may yet end
                thread.give_up_calls()
            last = self._run()
            if not turn.stopping:
                turn.denied += extras.denied(last, turn.denied)
            if last["type"] == "RUN_ERROR":
                if reason := extras.cut_reason(last):
                    return reason, None
                raise extras.error(last)
            outcome = events.OUTCOME.check(last.get("outcome", {"type": "success"}))
            if outcome["type"] == "cancelled":
                return StopReason.CANCELLED, "cancelled"
            if outcome["type"] == "error":  # not in 1.0, but no success either
                raise classify(str(outcome.get("message", "the run failed")), data=outcome)
            thread.interrupts = [
                Interrupt(events.INTERRUPT.check(wire)) for wire in outcome.get("interrupts", ())
            ]
            if outcome["type"] == "interrupt" and not thread.interrupts:
                raise events.violation("a run was interrupted, with no interrupt to answer")
            is_resume = bool(thread.interrupts)
            answers = Answers(thread, turn, self._translator, outcome)
            if not answers.are_needed:
                return StopReason.END_TURN, outcome["type"]
            if (turn.model_calls or 0) >= (turn.options.max_turns or _MOST_RUNS):
                return StopReason.MAX_TURN_REQUESTS, outcome["type"]
            answers.collect()
            self._http.check()
            self._refusals.update(answers.refused())
            if any(self._refusals[asked] > _MOST_REPEATS for asked in answers.refused()):
                return StopReason.DENIED, outcome["type"]

    def _run(self) -> Json:
        """Post the thread, read the response, and return the run's last event."""
        thread = self._thread
        reader = Reader(self._turn, self._translator, thread.runs, self._recall)
        self._turn.count(None, model_calls=1)
        try:
            with (
                self._http.branch() as http,
                http.open("POST", body=thread.run_input(), stream=True) as answer,
            ):
                thread.interrupts = []
                self._read(answer, reader, http)
        except IFlowError as error:
            # A server that has forgotten its interrupts would refuse every later prompt.
            if error.code in _BAD_REQUEST and not any(i.is_answered for i in thread.interrupts):
                thread.interrupts = []
            raise
        if reader.last is None:
            raise AgentConnectionError(
                "The stream ended before RUN_FINISHED, so the answer was cut short. "
                "Check that url= is an AG-UI endpoint, and that no proxy limits a request's time."
            )
        return reader.last

    def _read(self, answer: Answer, reader: Reader, http: Http) -> None:
        is_shown = "on_frame" in self._turn.options.callbacks
        linger: threading.Timer | None = None
        try:
            for batch in answer.batches():
                reader.feed(batch, self._show if is_shown else None)
                self._thread.is_gateway |= reader.is_gateway
                if reader.has_ended and linger is None:
                    linger = later(_LINGER, http.abort)
                elif linger and not reader.has_ended:
                    linger.cancel()
                    linger = None
        except AgentConnectionError:
            if not reader.has_ended:
                raise
        finally:
            if linger:
                linger.cancel()
        reader.end()

    def _show(self, data: bytes) -> None:
        show_frame(self._turn, _json.loads(data), len(data))

    def _recall(self, run: Run) -> None:
        """Put an earlier run in the history, before this prompt and outside its reply."""
        record = Record(None)
        translator = self._translator_for(record)
        for event, size in run:
            translator.apply(event, size)
        self._thread.records.insert(-1, record)
        if self._turn.model_calls == 1:
            self._history.move_to_end(self._prompt_id)

    def _translator_for(self, record: Record) -> Translator:
        return Translator(record, self._history, self._thread.shared, self._turn.options.log)
