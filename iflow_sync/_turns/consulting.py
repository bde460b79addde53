"""What a backend asks of the user during a turn. Each request gets exactly one response."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from attrs import evolve

from .._data.callbacks import Callbacks
from .._data.enums import HookEventType
from .._data.messages import PermissionRequest
from .._data.values import Question
from .gate import Refusal
from .turn import Turn

_T = TypeVar("_T")


def consult(
    turn: Turn, ask: Callable[[Callbacks], _T], respond: Callable[[_T], None], otherwise: _T
) -> None:
    """Respond with what `ask` gives on the reader's thread, or `otherwise` if the turn stops."""
    answer, is_open = turn.expect(respond, otherwise)
    turn.call(lambda callbacks: is_open() and answer(ask(callbacks)))


def ask_questions(
    turn: Turn, questions: Sequence[Question], respond: Callable[[list[Any]], None]
) -> None:
    """Respond with one answer per question, which is `None` where there is none."""
    unanswered: list[Any] = [None] * len(questions)

    def ask(user: Callbacks) -> list[Any]:
        return list(map(user.on_question, questions)) if user.on_question else unanswered

    if "on_question" in turn.options.callbacks:
        consult(turn, ask, respond, unanswered)
    else:
        turn.options.log.warning("The agent's question got no answer: there is no on_question=")
        respond(unanswered)


def ask_permission(
    turn: Turn,
    request: PermissionRequest,
    respond: Callable[[bool], None],
    verdict: bool | Refusal | None = None,
) -> Callable[[], object]:
    """Respond now or later, and return a function that denies the request.

    `verdict` takes the place of the gate's.
    """
    if verdict is None:
        verdict = turn.gate.verdict(request)
    approval = _Approval(turn, request, respond, is_allowed=verdict is True)
    if isinstance(verdict, Refusal):
        approval.refuse(verdict.reason)
    elif HookEventType.PRE_TOOL_USE in turn.options.hooks:
        turn.call(approval.check_hooks)
    else:
        approval.route()
    return lambda: approval.decide(False)


class _Approval:
    """One request on its way past the hooks, to whoever decides."""

    def __init__(
        self,
        turn: Turn,
        request: PermissionRequest,
        respond: Callable[[bool], None],
        is_allowed: bool,
    ) -> None:
        self._turn = turn
        self._request = request
        self._respond = respond
        self._is_allowed = is_allowed
        self._timer: threading.Timer | None = None
        self.decide, self._is_open = turn.expect(self._settle, False)

    def check_hooks(self, user: Callbacks) -> None:
        hooks = self._turn.hooks
        if self._is_open() and hooks and (failure := hooks.before(self._request)):
            self.refuse(failure)
        elif self._is_open():
            self.route(user)

    def route(self, user: Callbacks | None = None) -> None:
        """`user` is given when this already runs on the thread that reads the turn."""
        turn = self._turn
        if self._is_allowed:
            self.decide(True)
        elif not turn.gate.hands_over and "on_permission_request" not in turn.options.callbacks:
            self.refuse(
                f"nobody is there to ask. To allow it, pass auto_approve="
                f"[{self._request.tool_name!r}], or decide with on_permission_request="
            )
        elif self._is_open():
            turn.open_requests[self] = self._is_open
            if turn.gate.hands_over:
                self._hand_over()
            elif user is None:
                turn.call(self._ask_handler)
            else:
                self._ask_handler(user)

    def refuse(self, reason: str) -> None:
        if self._is_open():
            name, title = self._request.tool_name, self._request.title[:200]
            self._turn.options.log.warning("Denied %s (%r): %s.", name, title, reason)
            self.decide(False)

    def _ask_handler(self, user: Callbacks) -> None:
        if user.on_permission_request and self._is_open():
            request = evolve(self._request, decide=self.decide, is_open=self._is_open)
            self.decide(user.on_permission_request(request) is True)

    def _hand_over(self) -> None:
        if (seconds := self._turn.options.permission_timeout) is not None:
            reason = f"nobody answered within permission_timeout={seconds:g}"
            self._timer = self._turn.after(seconds, lambda: self._time_out(reason))
        self._turn.emit(evolve(self._request, decide=self.decide))

    def _time_out(self, reason: str) -> None:
        if self._is_open() and (stop := self._turn.on_unanswered):
            self._turn.options.log.warning("Cancelled the turn: %s.", reason)
            stop()
        self.refuse(reason)

    def _settle(self, allowed: bool) -> None:
        turn = self._turn
        turn.open_requests.pop(self, None)
        if self._timer:
            self._timer.cancel()
        if not allowed and not turn.stopping and turn.reply is None:
            turn.denied.append(self._request)
        self._respond(allowed)
