"""An AG-UI thread as a backend: what lasts from one prompt to the next."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlencode

from attrs import evolve

from ..._base.deadline import Deadline
from ..._base.json import Json
from ..._data.enums import StopReason
from ..._data.options import Options
from ..._data.prompt import Prompt
from ..._transports.http import Http
from ..._turns.turn import Turn
from .. import Backend
from ..http import HttpBackend, Outcome, prompt_text
from . import extras
from .events import media_part
from .exchange import Exchange
from .history import History, new_id
from .interrupts import Interrupt
from .replay import RunIds
from .state import State

_SYSTEM_ID = "iflow-sync-system"


class Thread(HttpBackend):
    name = "An AG-UI server"
    opens_offline = True
    supported = (
        "append_system_prompt",
        "max_turns",
        "permission_mode",
        "session_id",
        "state",
        "system_prompt",
        "tools",
    )
    media = ("image", "audio")

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.state = {} if options.state is None else options.state
        self.messages = History()
        self.runs = RunIds(is_resumed=options.session_id is not None)
        self.interrupts: list[Interrupt] = []
        """Those that the server is waiting on. The next run answers them all."""
        self.withheld: dict[tuple[str, str], bool] = {}
        """By a call's id and name, whether its interrupt was refused. Such a call must not run."""
        self.is_gateway = self._is_unfinished = False

    def credentials(self, url: str) -> dict[str, str]:
        joiner = {} if self.options.session_id is None else {extras.JOINER: new_id()}
        return super().credentials(url) | joiner

    @property
    def state(self) -> Any:
        return self.shared.copy()

    @state.setter
    def state(self, value: Any) -> None:
        try:
            self.shared = State(value, self.options.max_message_size)
        except (TypeError, ValueError, RecursionError) as error:
            raise TypeError(f"Bad state=: it must be JSON data ({error}).") from None

    def open(self, deadline: Deadline) -> None:
        self.session_id = self.session_id or new_id()

    def run(self, turn: Turn, prompt: Prompt, http: Http) -> Outcome:
        self.withheld.clear()
        self._is_unfinished = True
        outcome = Exchange(self, turn, http).carry(_user_message(prompt))
        self._is_unfinished = outcome[0] != StopReason.END_TURN
        return outcome

    def close(self) -> None:
        self.hang_up()
        may_wait, self._is_unfinished = self._is_unfinished, False
        try:
            if may_wait and self.is_gateway:  # at an interrupt, there is no connection to close
                self.take_leave("DELETE", f"?{urlencode({'threadId': self.session_id})}")
        finally:
            super().close()

    def give_up_calls(self) -> None:
        paused = {interrupt.call_id for interrupt in self.interrupts}
        for call in self.messages.unanswered():
            if call.id not in paused:  # the server gives those their results
                call.give_up()

    def run_input(self) -> Json:
        """The body of the next run."""
        paused = {interrupt.call_id for interrupt in self.interrupts}
        refused = {interrupt.call_id for interrupt in self.interrupts if interrupt.is_refused}
        for call_id in paused:
            if asked := self.messages.calls.get(call_id or ""):
                self.withheld[asked.id, asked.name] = call_id in refused
        options, messages = self.options, self.messages.messages()
        if system := "\n\n".join(
            filter(None, [options.system_prompt, options.append_system_prompt])
        ):
            # A snapshot may have dropped it, or brought it into the history.
            others = (message for message in messages if message["id"] != _SYSTEM_ID)
            messages = [{"id": _SYSTEM_ID, "role": "system", "content": system}, *others]
        body = {
            "threadId": self.session_id,
            "runId": self.runs.next(),
            "protocolVersion": "1.0",
            "messages": messages,
            "state": self.shared.begin_run(),
            "tools": [
                {
                    "name": spec.name,
                    "description": spec.description,
                    "parameters": spec.input_schema,
                }
                for spec in options.tools
            ],
            "context": [],
            "forwardedProps": {},
        }
        resume = [interrupt.entry for interrupt in self.interrupts]
        return {**body, "resume": resume} if resume else body

    def fork(self, deadline: Deadline) -> Backend:
        if self.options.session_id is not None:
            self.unsupported("fork() after session_id=, since only it has the earlier messages")
        twin = Thread(evolve(self.options, state=None, permission_mode=self.gate.mode))
        twin.state, twin.messages = self.state, self.messages.copy()
        twin.records = list(self.records)
        return twin


def _user_message(prompt: Prompt) -> Json:
    text = prompt_text(prompt)
    media = [
        media_part(file.mime_type, "data", file.content)
        for file in prompt.attachments
        if file.kind != "text"
    ]
    parts = [{"type": "text", "text": text}, *media] if text else media
    return {"id": new_id(), "role": "user", "content": parts if media else text}
