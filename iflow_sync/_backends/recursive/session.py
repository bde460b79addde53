"""A Recursive session as a backend: its options, and its life on the server."""

from __future__ import annotations

import os
from typing import Any
from urllib.parse import urlsplit

from attrs import evolve

from ..._base.deadline import Deadline
from ..._base.errors import (
    AgentError,
    AgentTimeoutError,
    IFlowError,
    SessionNotFoundError,
    UnsupportedOptionError,
)
from ..._base.json import Json, without_none
from ..._data.enums import PermissionMode
from ..._data.options import Options
from ..._data.prompt import Prompt
from ..._data.values import SessionInfo
from ..._transports.addresses import is_loopback
from ..._transports.http import Http
from ..._turns.turn import Turn
from .. import Backend
from ..http import HttpBackend, Outcome, prompt_text
from . import api
from .exchange import Exchange
from .transcript import Snapshot

_DEFAULT_URL = "http://127.0.0.1:3000"
_SERVER_MODES = ("default", "auto", "strict", "bypass")
_PROMPTS = frozenset({"system_prompt", "append_system_prompt"})
_CLOSE_GRACE = 3.0
_LIMITER_PATIENCE = 60.0  # a batch's other jobs take most of what the limiter allows


class Session(HttpBackend):
    name = "Recursive"
    supported = (*_PROMPTS, "session_id", "session_name", "max_turns", "permission_mode")
    modes = (*_SERVER_MODES, PermissionMode.MANUAL, PermissionMode.YOLO)

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self.snapshot = Snapshot({"messages": [], "prompt_tokens": 0, "completion_tokens": 0})
        """The session as the last turn left it."""
        self.has_queued_prompt = False
        """A prompt failed midway, and the server would run it again before the next one."""
        self._exchange: Exchange | None = None
        self._is_resumed = options.session_id is not None  # so its past is unknown
        self._is_discarded = self._lacks_past = False
        fixed = [*self._limits(), *sorted(f"{name}=" for name in _PROMPTS & options.given)]
        if options.session_id is not None and fixed:
            raise UnsupportedOptionError(
                f"Recursive takes {', '.join(fixed)} for a new conversation only. "
                "Leave that out with session_id=."
            )

    def url(self) -> str:
        return self.options.url or os.environ.get("RECURSIVE_BASE_URL") or _DEFAULT_URL

    def credentials(self, url: str) -> dict[str, str]:
        key, target = self.options.api_key, urlsplit(url)
        # To the server this variable is the model provider's key, so it must not travel far.
        named = urlsplit(os.environ.get("RECURSIVE_BASE_URL", ""))
        if key is None and (is_loopback(target.hostname or "") or target[:2] == named[:2]):
            key = os.environ.get("RECURSIVE_API_KEY")
        return {"X-API-Key": key} if key else {}

    @property
    def path(self) -> str:
        return api.session_path(self.session_id or "")

    @property
    def _server_mode(self) -> str | None:
        """Any mode erases the server's own rules, so one is sent only if the user named it."""
        mode, is_given = self.options.permission_mode, "permission_mode" in self.options.given
        return str(mode) if is_given and mode in _SERVER_MODES else None

    def _limits(self) -> list[str]:
        limits = {"max_turns=": self.options.max_turns, "permission_mode=": self._server_mode}
        return [name for name, value in limits.items() if value is not None]

    def _lost_in_a_fork(self) -> str:
        if self._is_resumed:  # the server does not tell
            return "any max_turns= or permission_mode= that this resumed one was created with"
        return ", ".join(self._limits())

    def fetch(self, http: Http, method: str, path: str, body: Any = None) -> Any:
        return api.fetch(http, method, path, body)

    def open(self, deadline: Deadline) -> None:
        with self.reading():
            if self.session_id is None:
                self.session_id = self._new_id(deadline, "/sessions", self._settings())
                return
            self.snapshot = Snapshot(self.call(deadline, "GET", self.path))
            self._lacks_past = True
            self.learn_past(self.snapshot)
        self.has_queued_prompt = self._is_resumed and self.snapshot.is_unanswered
        if (title := self.options.session_name) is not None:
            self.call(deadline, "PATCH", self.path, {"title": title})

    def learn_past(self, snapshot: Snapshot, end: int | None = None) -> None:
        """Take the turns from before a resume, which another caller's running turn hides."""
        if self._lacks_past and snapshot.messages and len(self.records) <= 1:
            self._lacks_past = False
            self.records[:0] = snapshot.records(end)

    def _new_id(self, deadline: Deadline, path: str, body: Json | None = None) -> str:
        return str(self.call(deadline, "POST", path, body)["id"])

    def _settings(self) -> Json:
        options = self.options
        base, extra = options.system_prompt, options.append_system_prompt
        if base is not None and extra is not None:  # the server would drop the second
            base, extra = f"{base}\n\n{extra}", None
        settings = {
            "system_prompt": base,
            "append_system_prompt": extra,
            "session_name": options.session_name,
            "max_steps": options.max_turns,
            "permission_mode": self._server_mode,
        }
        return without_none(settings)

    def prepare(self, prompt: Prompt, deadline: Deadline) -> None:
        super().prepare(prompt, deadline)
        self._await_last_step(deadline)
        if self.has_queued_prompt:
            way_on = "Go on in client.fork(), where it stays in the history but is not queued."
            if lost := self._lost_in_a_fork():
                way_on = f"Start a new conversation, since fork() would lose {lost}."
            raise AgentError(
                f"An earlier prompt got no answer, and Recursive may run it again first. {way_on}"
            )

    def _await_last_step(self, deadline: Deadline) -> None:
        if self._exchange is not None:
            deadline.wait(self.await_run, "previous turn")

    def run(self, turn: Turn, prompt: Prompt, http: Http) -> Outcome:
        self._exchange = exchange = Exchange(self, turn, prompt_text(prompt), http)
        try:
            return exchange.run()
        finally:
            self._exchange = None

    def cancel(self, turn: Turn) -> None:
        if exchange := self._exchange:
            exchange.wake()

    def abandon(self) -> None:
        """An interrupt waits for the step under way, however long. So does the next prompt."""

    def set_mode(self, mode: str, deadline: Deadline) -> None:
        if {mode, self._server_mode} & set(_SERVER_MODES[1:]):
            self.unsupported("changing the server's mode after a conversation has begun")
        super().set_mode(mode, deadline)

    def list_sessions(self, deadline: Deadline) -> list[SessionInfo]:
        listed = self.call(deadline, "GET", "/sessions")
        with self.reading():
            sessions = listed if isinstance(listed, list) else listed["sessions"]
            return [SessionInfo(info["id"], info.get("title")) for info in sessions]

    def delete_session(self, session_id: str, deadline: Deadline) -> None:
        self.call(deadline, "DELETE", api.session_path(session_id))

    def fork(self, deadline: Deadline) -> Backend:
        options = self.options
        if lost := self._lost_in_a_fork():
            raise UnsupportedOptionError(
                f"Recursive's copy of a conversation would lose {lost}. "
                "Start a new conversation with those options."
            )
        self._await_last_step(deadline)
        with self.reading():
            copy_id = self._new_id(deadline, f"{self.path}/fork")
        given = options.given - _PROMPTS  # the copied transcript holds them
        copy = Session(evolve(options, session_id=copy_id, url=self.http.url, given=given))
        copy._is_resumed, copy.gate.mode = False, self.gate.mode
        return copy

    def discard(self) -> None:
        self._is_discarded = True

    def close(self) -> None:
        if self._exchange is not None:
            self.await_run(_CLOSE_GRACE)  # for the interrupt, and the rejection of a plan
        self.hang_up()
        try:
            if self._is_discarded:
                api.patiently(self.http, self._delete, Deadline(_LIMITER_PATIENCE, ""))
        except SessionNotFoundError:
            pass
        except IFlowError as error:
            reason = "no answer came in time" if isinstance(error, AgentTimeoutError) else error
            self.options.log.warning(
                "The conversation %s stays on the server until it expires or "
                "delete_session() removes it: %s",
                self.session_id,
                reason,
            )
        finally:
            super().close()

    def _delete(self) -> None:
        grace = Deadline(_CLOSE_GRACE, "")
        self.http.within(grace, "close", lambda http: http.json("DELETE", self.path))
