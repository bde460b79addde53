"""Keeps an agent in the mode in which it asks."""

from __future__ import annotations

from ..._base.deadline import Deadline
from ..._base.json import Json
from .link import Link


class AgentMode:
    def __init__(self, link: Link, session_id: str, opened: Json) -> None:
        modes = opened.get("modes") or {}
        self._link = link
        self._session_id = session_id
        self._offered = [mode.get("id") for mode in modes.get("availableModes") or ()]
        self._current: str | None = modes.get("currentModeId")
        self.is_aligned = False

    def align(self, mode: str, deadline: Deadline) -> None:
        """Put the agent in its mode for one of ours, and wait until it is."""
        if params := self._change_for(mode):
            self._link.call("session/set_mode", params, deadline)
            self._current = params["modeId"]
        self.is_aligned = True

    def restore(self, mode: str) -> None:
        """The same with no wait, for the reader thread. The next turn makes sure."""
        if params := self._change_for(mode):
            self._link.connection.request("session/set_mode", params, lambda _: None)
            self.changed_to(None)

    def changed_to(self, current: str | None) -> None:
        """Note the agent's own word on its mode, or that the mode is not known."""
        self._current, self.is_aligned = current, False

    def _change_for(self, mode: str) -> Json | None:
        wanted = self._link.profile.agent_mode(mode, self._offered)
        if wanted in (None, self._current):
            return None
        return {"sessionId": self._session_id, "modeId": wanted}
