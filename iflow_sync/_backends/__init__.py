"""One backend per protocol: each turns its wire format into a turn's messages."""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NoReturn

from .._base.deadline import Deadline
from .._base.errors import AgentConnectionError, IFlowError, UnsupportedOptionError
from .._base.json import Json
from .._data.callbacks import Job
from .._data.options import Options
from .._data.prompt import Prompt
from .._data.values import HistoryEntry, SessionInfo
from .._turns.follow_ups import as_users_saw_it
from .._turns.gate import Gate
from .._turns.record import Record
from .._turns.turn import Turn


class Backend(ABC):
    """The other end of one conversation.

    `send` and `cancel` are called with the turn's lock held, and must not block. Every
    other method may block, up to its deadline or until `close` is called from another thread.
    """

    name = "This agent"
    opens_offline = False
    """True if `open` sends nothing, and so does not show that the other end is there."""
    reconnects = False
    """True if each turn connects anew, so that the next may get through after one that did not."""
    is_private = True
    """False if all of the other end's clients share one conversation. Known once it is open."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.gate = Gate(options)
        self.session_id = options.session_id
        self.state: Any = None
        self.records: list[Record] = []
        self.jobs: list[Job] = []
        """User code that came due outside a turn, for the next caller to run."""
        self.lost: IFlowError | None = None
        """Why the conversation cannot go on, once it cannot."""

    def attach(self, deadline: Deadline) -> None:  # noqa: B027
        """Reach the other end, without starting a conversation."""

    @abstractmethod
    def open(self, deadline: Deadline) -> None:
        """Start or resume the conversation. Refuse the options that would be ignored."""

    def prepare(self, prompt: Prompt, deadline: Deadline) -> None:  # noqa: B027
        """Get ready for a new turn, or raise if the prompt cannot be sent."""

    @abstractmethod
    def send(self, turn: Turn, prompt: Prompt) -> None:
        """Send a prompt, and later call `turn.finish`, `turn.fail` or `turn.send`."""

    @abstractmethod
    def cancel(self, turn: Turn) -> None:
        """Ask the other end to stop; the turn is finished or failed when it has."""

    def abandon(self) -> None:
        """Give the conversation up, because the other end ignored a cancel."""
        self.lost = self.lost or AgentConnectionError(
            "The agent ignored a cancel, so this conversation was retired. Make a new Client."
        )

    @abstractmethod
    def close(self) -> None:
        """Release everything in bounded time, from any thread, and make blocked calls raise."""

    def discard(self) -> None:  # noqa: B027
        """Called before `close` when nobody will come back to the conversation."""

    def history(self) -> list[HistoryEntry]:
        return as_users_saw_it(entry for record in list(self.records) for entry in record.history())

    def set_mode(self, mode: str, deadline: Deadline) -> None:
        self.unsupported("set_mode()")

    def set_model(self, model: str, deadline: Deadline) -> None:
        self.unsupported("set_model()")

    def list_sessions(self, deadline: Deadline) -> list[SessionInfo]:
        self.unsupported("list_sessions()")

    def delete_session(self, session_id: str, deadline: Deadline) -> None:
        self.unsupported("delete_session()")

    def fork(self, deadline: Deadline) -> Backend:
        """A backend, not yet open, for a copy of the conversation."""
        self.unsupported("fork()")

    def request(self, method: str, params: Json | None, deadline: Deadline) -> Any:
        self.unsupported("request()")

    def unsupported(self, what: str) -> NoReturn:
        raise UnsupportedOptionError(f"{self.name} does not support {what}.")


def backend_for(options: Options) -> Backend:
    """Each protocol is a module with a `create`, imported only when it is used."""
    module = importlib.import_module(f"{__name__}.{options.protocol}")
    create: Callable[[Options], Backend] = module.create
    return create(options)
