"""The chat API as a backend. Its extensions are used only with a server that announces them."""

from __future__ import annotations

import functools
import os
import threading
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from attrs import evolve

from .._base import json as _json
from .._base import threads
from .._base.deadline import Deadline
from .._base.errors import IFlowError, ProtocolError
from .._base.json import Json, SplitPairs
from .._data.enums import PermissionMode, StopReason
from .._data.messages import PermissionRequest, UnknownMessage
from .._data.options import Options
from .._data.prompt import Prompt
from .._transports.addresses import is_local_url
from .._transports.http import Answer, Http, cut_short
from .._turns.consulting import ask_permission
from .._turns.turn import Turn
from . import chat_events
from .chat_events import Decoder, named_errors
from .http import CLOSE_GRACE, MALFORMED, HttpBackend, Outcome, bearer, prompt_text, show_frame

_ACCEPT_GRACE = 1.0  # an abort that overtakes its prompt stops nothing
_ABORT_GRACE = 3.0


class Chat(HttpBackend):
    name = "The chat API"
    supported = ("model", "session_id", "permission_mode")

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._is_extended = False
        self._is_known = options.session_id is not None  # to the server
        self._exchange: _Exchange | None = None
        self._is_discarded = False
        self._is_held = False  # whether the server counts this client among those that are open

    def credentials(self, url: str) -> dict[str, str]:
        key = self.options.api_key
        if key is None and is_local_url(url):
            key = os.getenv(chat_events.TOKEN_VARIABLE)
        return bearer(key)

    def fetch(self, http: Http, method: str, path: str, body: Any = None) -> Any:
        with named_errors():
            return http.json(method, path, body)

    def attach(self, deadline: Deadline) -> None:
        status = self.call(deadline, "GET", "/status")
        self._is_extended = isinstance(status, dict) and status.get("extended") is True

    def open(self, deadline: Deadline) -> None:
        self.is_private = self._is_extended
        if not self._is_extended:
            if self.session_id is not None:
                self.unsupported("session_id= on a server that has only one conversation")
            with suppress(ProtocolError, *MALFORMED):  # the history's shape is each server's own
                self.records += chat_events.records(self.call(deadline, "GET", "/history"))
        elif self.session_id is None:
            self.session_id = os.urandom(16).hex()
        else:
            with self.reading():
                history = self.call(deadline, "GET", _history_path(self.session_id) + "&hold=true")
                self._is_held = True
                self.records += chat_events.records(history)

    @property
    def address(self) -> Json:
        """What names the conversation in a request's body."""
        return {"conversation": self.session_id} if self._is_extended else {}

    def run(self, turn: Turn, prompt: Prompt, http: Http) -> Outcome:
        self._exchange = exchange = _Exchange(self, turn, http)
        try:
            if turn.stopping:
                return StopReason.CANCELLED, None
            body = self._body(prompt)
            self._is_held = self._is_extended  # the answer may come long after, or never
            with named_errors(), http.open("POST", "/chat", body, stream=True) as answer:
                self._is_known = True
                return exchange.read(answer)
        finally:
            self._exchange = None
            exchange.end()

    def _body(self, prompt: Prompt) -> Json:
        options = self.options
        body = {"message": prompt_text(prompt), "stream": True, **self.address}
        if options.model is not None:
            body["model"] = options.model
        if self._is_extended:
            has_judge = "on_permission_request" in options.callbacks or bool(options.auto_approve)
            body["can_answer"] = (
                has_judge or self.gate.hands_over or self.gate.mode == PermissionMode.YOLO
            )
            body["create"] = not self._is_known
        return body

    def cancel(self, turn: Turn) -> None:
        if exchange := self._exchange:
            exchange.cancel()

    def set_model(self, model: str, deadline: Deadline) -> None:
        self.options = evolve(self.options, model=model)

    def delete_session(self, session_id: str, deadline: Deadline) -> None:
        if not self._is_extended:
            self.unsupported("delete_session() on a server that has only one conversation")
        self.call(deadline, "DELETE", _history_path(session_id))

    def discard(self) -> None:
        self._is_discarded = self._is_extended

    def close(self) -> None:
        if self._exchange is not None:
            self.await_run(CLOSE_GRACE)  # for the abort to go out
        self.hang_up()
        is_held, self._is_held = self._is_held, False
        try:
            if is_held and self._is_discarded and self.session_id:
                self.take_leave("DELETE", _history_path(self.session_id))
            elif is_held:
                self.take_leave("POST", "/release", self.address)
        finally:
            super().close()


class _Exchange:
    """One `POST /chat`, and the requests that go out beside it."""

    def __init__(self, chat: Chat, turn: Turn, http: Http) -> None:
        self._chat, self._turn, self._http = chat, turn, http
        self._decoder = Decoder(turn, self._ask)
        self._pairs = SplitPairs()
        self._accepted, self._ended = threads.Latch(), threads.Latch()
        self._canceller: threading.Thread | None = None

    def read(self, answer: Answer) -> Outcome:
        self._accepted.set()
        if not answer.is_stream:
            return self._take_whole(answer.json())
        turn, decoder = self._turn, self._decoder
        say, loads, mend = turn.say, _json.loads, self._mend
        fast = None if "on_frame" in turn.options.callbacks else "text"
        for events in answer.batches():
            turn.pulse += 1
            for name, data in events:
                if name == fast and not decoder.is_parted:
                    fields = loads(data, mend)
                    text = fields["content"]
                    if text and type(text) is str and "agent" not in fields:
                        say(text, len(data))
                    else:
                        decoder.take(name, fields, len(data))
                elif outcome := self._take(name, data):
                    return outcome
        raise cut_short("POST /chat")

    def _mend(self, fields: Any) -> None:
        if isinstance(fields, dict) and isinstance(fields.get("content"), str):
            fields["content"] = self._pairs.rejoin(None, fields["content"])

    def _take(self, name: str, data: bytes) -> Outcome | None:
        turn = self._turn
        try:
            fields = _json.loads(data, self._mend)
        except ValueError:
            fields = data.decode(errors="replace")
        if "on_frame" in turn.options.callbacks:
            show_frame(turn, {"event": name, "data": fields}, len(data))
        if name == "error":
            if isinstance(fields, dict) and fields.get("stop_reason") == StopReason.END_TURN:
                return self._finish(fields)  # an empty turn, which this end can tell for itself
            with suppress(*MALFORMED):
                turn.count(chat_events.usage(fields))
            raise chat_events.error(fields)
        if name == "done":
            return self._finish(fields if isinstance(fields, dict) else {})
        if name == "message" and not isinstance(fields, dict):  # such as a `[DONE]`
            turn.emit(UnknownMessage({"event": name, "data": fields}), len(data))
        else:
            self._decoder.take(name, fields, len(data))
        return None

    def _take_whole(self, answer: Json) -> Outcome:
        for result in answer.get("tool_calls") or ():
            self._decoder.take("tool_result", result)
        self._decoder.take("text", answer)
        return self._finish(answer)

    def _finish(self, done: Json) -> Outcome:
        turn, reason = self._turn, chat_events.stop_reason(done)
        if reason == StopReason.END_TURN and not turn.stopping:
            self._decoder.finish()
        turn.count(chat_events.usage(done), int(done.get("num_turns") or 0))
        if not turn.stopping:
            turn.denied += chat_events.other_denials(done, turn.denied)
        return reason, done.get("finish_reason")

    def _ask(self, request_id: str, request: PermissionRequest) -> None:
        def respond(allowed: bool) -> None:
            if not self._turn.stopping:  # the abort denies it
                self._http.spawn(functools.partial(self._post_answer, request_id, allowed))

        ask_permission(self._turn, request, respond, self._chat.verdict(request))

    def _post_answer(self, request_id: str, allowed: bool) -> None:
        body = {**self._chat.address, "id": request_id, "allow": allowed}
        try:
            self._chat.fetch(self._http, "POST", "/permission", body)
        except IFlowError as error:
            if error.code != 409 and not self._ended.is_set:  # 409: it is settled already
                self._turn.abort(error)

    def cancel(self) -> None:
        self._canceller = self._http.spawn(self._abort)

    def _abort(self) -> None:
        self._accepted.wait(_ACCEPT_GRACE)
        deadline = Deadline(_ABORT_GRACE, "")

        def post(http: Http) -> None:
            with http.open("POST", "/abort", self._chat.address):
                pass

        with suppress(IFlowError):
            if not self._ended.is_set:
                self._http.within(deadline, "abort", post)
                self._ended.wait(deadline.remaining())
        self._http.abort()

    def end(self) -> None:
        """Wait for an abort that is on its way, which must not hit the next prompt."""
        self._ended.set()
        self._accepted.set()
        threads.join(self._canceller, _ABORT_GRACE)


def _history_path(session_id: str) -> str:
    return f"/history?{urlencode({'conversation': session_id})}"


create = Chat
