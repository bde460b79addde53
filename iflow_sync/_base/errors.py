"""Every error that the library raises about an agent."""

from __future__ import annotations

import copy
from typing import TYPE_CHECKING, Any, TypeVar

from .secrets import redact

if TYPE_CHECKING:
    from .._data.reply import Reply

_E = TypeVar("_E", bound=Exception)


class IFlowError(Exception):
    """The root of the library's errors. A detail that is not known is `None`."""

    __module__ = "iflow_sync"  # the name that tracebacks and pickles give

    def __init__(
        self,
        message: str = "",
        *,
        partial: str | None = None,
        code: int | str | None = None,
        data: Any = None,
        exit_status: int | None = None,
        stderr: str | None = None,
        phase: str | None = None,
        retry_after: float | None = None,
        reply: Reply | None = None,
    ) -> None:
        super().__init__(redact(message))
        self.partial = partial
        self.code = code
        self.data = redact(data)
        self.exit_status = exit_status
        self.stderr: str | None = redact(stderr)
        self.phase = phase
        self.retry_after = retry_after
        self.reply = reply

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = IFlowError.__module__

    def __str__(self) -> str:
        return str(self.args[0])


def fresh(error: _E) -> _E:
    """Copy an error that several callers will raise, so that none sees another's traceback."""
    twin = copy.copy(error)
    twin.__cause__ = error.__cause__
    return twin


def without_frames(error: _E) -> _E:
    """A copy to keep. A traceback, or a cause's, would keep the caller's `Client` alive."""
    return copy.copy(error)


class AgentNotFoundError(IFlowError):
    """The agent's program is not installed."""


class AgentConnectionError(IFlowError, ConnectionError):
    """The agent could not be reached, or went away. See `exit_status` and `stderr`."""


class AgentTimeoutError(IFlowError, TimeoutError):
    """A deadline passed. `phase` says what was being waited for."""


class AuthError(IFlowError):
    """The agent or its model provider refused the credentials, or has none."""


class RateLimitError(IFlowError):
    """The model provider is limiting requests. See `retry_after`."""


class ContextWindowError(IFlowError):
    """The conversation no longer fits the model."""


class AgentError(IFlowError):
    """The agent reported a failure. See `code` and `data`."""


class ProtocolError(IFlowError):
    """The other end broke its protocol, or a size limit."""


class SessionNotFoundError(IFlowError):
    """The agent knows no conversation with that id."""


class UnsupportedOptionError(IFlowError):
    """This agent would ignore the option, and the client cannot enforce it."""


class IncompleteReplyError(IFlowError):
    """The turn was refused, cut short or empty. `reply` holds what there is."""


class OutputError(IFlowError):
    """The answer does not fit `output=`. `partial` is its raw text."""


BY_NAME = {"IFlowError": IFlowError} | {cls.__name__: cls for cls in IFlowError.__subclasses__()}
"""The classes above, for an error that was stored or sent under its name."""
