"""One prompt's way through a Recursive server.

The POST blocks until the turn is over, and events come on a second connection, with no replay.
A thread for each reports to one inbox, as do the user's cancel and answers, and `Exchange.run`
acts on them in order. Live events lack ids, arguments and text, so they are only notices: the
turn's messages come from the transcript, whole and in order.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from ..._base import json as _json
from ..._base.deadline import Deadline
from ..._base.errors import AgentConnectionError, IFlowError
from ..._base.json import Json
from ..._data.enums import StopReason, ToolCallStatus, ToolKind
from ..._data.messages import PermissionRequest, PlanMessage, UnknownMessage
from ..._transports.http import Http
from ..._turns.consulting import ask_permission
from ..._turns.turn import Turn
from ..http import Outcome, show_frame
from . import api, transcript
from .transcript import Snapshot

if TYPE_CHECKING:
    from .session import Session

_DONE_GRACE = 2.0  # `done` is sent before the POST's answer, but may arrive after it
_REJECTION = "The user did not approve this plan. Do not carry it out."


class Exchange:
    def __init__(self, session: Session, turn: Turn, text: str, http: Http) -> None:
        self._session, self._turn, self._text, self._http = session, turn, text, http
        self._path = session.path
        self._inbox: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._is_posted = self._is_begun = self._is_interrupted = self._is_deaf = False
        self._is_withdrawn = self._has_looked_up_a_plan = False
        self._answer: Json | None = None
        self._done: Json | None = None
        self._streamed: list[Json] = []
        self._plans = 0
        self._open_plan: str | None = None
        self._running: deque[str] = deque()  # the names of the tools that have not ended
        self._succeeded = True
        self._ended: list[tuple[str, str, str]] = []  # id, name and status

    def wake(self) -> None:
        """Have `run` look at the turn again, after a cancel or an abort."""
        self._inbox.put(lambda: None)

    def run(self) -> Outcome:
        with self._http.on_abort(self.wake), self._http.branch() as listening:
            self._spawn(functools.partial(self._listen, listening))
            try:
                while self._answer is None:
                    if self._turn.stopping and (self._is_withdrawn or not self._is_posted):
                        return StopReason.CANCELLED, None
                    self._step(None)
            except IFlowError:
                self._report_tools_seen()
                raise
            grace = Deadline(_DONE_GRACE, "")
            with suppress(Empty):
                while not (self._is_begun and self._done) and not self._is_deaf:
                    self._step(grace.remaining())
        return self._conclude(self._answer)

    def _step(self, patience: float | None) -> None:
        self._http.check()
        self._interrupt_if_due()
        self._inbox.get(timeout=patience)()

    def _interrupt_if_due(self) -> None:
        # An interrupt before the turn has begun is lost, or stops another caller's.
        is_running = self._is_begun and self._answer is None and self._done is None
        if self._turn.stopping and is_running and not self._is_interrupted:
            self._is_interrupted = True
            api.fetch(self._http, "POST", f"{self._path}/interrupt")

    # The two other threads.

    def _spawn(self, work: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self._tell(_raise, error)

        self._http.spawn(guarded)

    def _tell(self, action: Callable[..., object], *arguments: Any) -> None:
        self._inbox.put(functools.partial(action, *arguments))

    def _listen(self, http: Http) -> None:
        subscriptions = 0

        def subscribe() -> None:
            nonlocal subscriptions
            with http.open("GET", f"{self._path}/events", stream=True) as answer:
                if answer.is_stream:
                    subscriptions += 1
                    self._tell(self._on_subscribed)
                for events in answer.batches():
                    for _, data in events:
                        self._tell(self._on_event, _json.loads(data), len(data))

        while True:
            try:
                api.patiently(http, subscribe)
            except AgentConnectionError:
                if not subscriptions:
                    raise
            # Hanging up would leave the prompt queued, so only the POST's failure ends the turn.
            self._tell(setattr, self, "_is_deaf", True)
            try:
                http.pause(api.REFILL_TIME)
            except AgentConnectionError:
                return

    def _post(self) -> None:
        def attempt() -> None:
            if self._turn.stopping:
                self._tell(setattr, self, "_is_withdrawn", True)
                return
            self._session.has_queued_prompt = True
            try:
                answer = self._http.json("POST", f"{self._path}/messages", {"content": self._text})
            except IFlowError as error:
                self._session.has_queued_prompt = not api.started_no_run(error)
                raise
            self._session.has_queued_prompt = False
            self._tell(setattr, self, "_answer", dict(answer))

        api.patiently(self._http, attempt)

    # What they report.

    def _on_subscribed(self) -> None:
        self._is_deaf = False
        if not self._is_posted:
            self._is_posted = True
            self._spawn(self._post)
        elif self._answer is None:  # the echo or a plan may have gone by unheard
            self._is_begun = True
            self._look_up_plan()

    def _look_up_plan(self) -> None:
        if plan := api.fetch(self._http, "GET", self._path).get("pending_plan"):
            self._has_looked_up_a_plan = True
            self._ask_about(plan)

    def _on_event(self, event: Json, size: int) -> None:
        turn, kind = self._turn, event["type"]
        turn.pulse += 1
        if "on_frame" in turn.options.callbacks:
            show_frame(turn, event, size)
        if not self._is_begun:  # until our prompt's echo, events may be another caller's
            if kind == "done":
                self._done = event
            elif kind == "message" and event["role"] == "user":
                self._is_begun = transcript.from_event(event)["content"] == self._text
                self._done = None
        elif self._done is not None:
            return
        elif kind == "done":
            self._done = event
        elif kind == "message":
            self._streamed.append(transcript.from_event(event))
        elif kind == "plan_proposed" and self._has_looked_up_a_plan:
            self._look_up_plan()  # this may be that plan, and a second yes would go to the next
        elif kind == "plan_proposed":
            self._ask_about(event["plan"])
        else:
            self._note_tool(kind, event)
            turn.emit(UnknownMessage(event), size)

    def _note_tool(self, kind: str, event: Json) -> None:
        if kind == "tool_call":
            self._running.append(event["name"])
        elif kind == "tool_result":
            self._succeeded = bool(event["success"])
        elif kind == "tool_progress":
            status = ToolCallStatus.COMPLETED if self._succeeded else ToolCallStatus.FAILED
            self._ended.append((event["tool_use_id"], event["tool_name"], status))
            with suppress(ValueError):
                self._running.remove(event["tool_name"])

    def _ask_about(self, plan: str) -> None:
        if plan == self._open_plan:
            return
        self._open_plan, self._plans = plan, self._plans + 1
        title = plan.strip().partition("\n")[0]
        request = PermissionRequest(
            f"plan-{self._plans}", transcript.PLAN_TOOL, ToolKind.SWITCH_MODE, title, {"plan": plan}
        )
        ask_permission(self._turn, request, functools.partial(self._tell, self._answer_plan))

    def _answer_plan(self, allowed: bool) -> None:
        self._open_plan = None
        self._interrupt_if_due()  # first, or the model would be called once more
        route, body = ("confirm", {}) if allowed else ("reject", {"reason": _REJECTION})
        try:
            api.fetch(self._http, "POST", f"{self._path}/plan/{route}", body)
        except IFlowError as error:
            if error.code != 409:  # somebody else has answered
                raise

    # The end.

    def _report_tools_seen(self) -> None:
        """A failed turn leaves no transcript, but its tools have run."""
        for call_id, name, status in self._ended:
            call = transcript.tool_call(call_id, name)
            self._turn.emit(call)
            self._turn.emit(call.finished(status))
        for number, name in enumerate(self._running, 1):
            self._turn.emit(transcript.tool_call(f"unfinished-{number}", name))

    def _conclude(self, answer: Json) -> Outcome:
        turn, before, done = self._turn, self._session.snapshot, self._done or {}
        finish_reason = done.get("finish_reason")
        try:
            now = self._session.snapshot = Snapshot(api.fetch(self._http, "GET", self._path))
        except IFlowError as error:
            turn.options.log.warning("The turn's tool output and usage are unknown: %s", error)
            now = self._session.snapshot = Snapshot({"messages": []})
        start = now.start_of(self._text)
        if start is not None:
            messages = now.after(start)
            self._session.learn_past(now, start)
        else:
            messages = self._streamed
            if not messages and finish_reason == "no_more_tool_calls":
                messages = [answer]  # after any other end it may be the turn before's
        transcript.play(messages, turn, {call_id: status for call_id, _, status in self._ended})
        if now.messages and now.plan != before.plan:
            turn.emit(PlanMessage(now.plan))
        is_shared = start is not None and (  # with another caller, before or after
            start > len(before.messages) or start + 1 + len(messages) < len(now.messages)
        )
        usage = None if is_shared else transcript.usage_between(before.tokens, now.tokens)
        turn.count(usage, done.get("total_steps") or 0)
        if finish_reason is not None:
            return transcript.stop_reason(finish_reason), finish_reason
        last = messages[-1] if messages else {}
        is_answered = last.get("role") == "assistant" and not last.get("tool_calls")
        return StopReason.END_TURN if is_answered else StopReason.ERROR, None


def _raise(error: Exception) -> None:
    raise error
