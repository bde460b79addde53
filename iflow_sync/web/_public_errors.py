"""What a browser is told of a failure. An error's own words may hold stderr and host paths."""

from __future__ import annotations

from .._base import errors as _errors
from .._base.errors import IFlowError

_SEE_LOG = "The server's log has the details."
_WORDS: dict[type[IFlowError], str] = {
    _errors.AgentNotFoundError: f"The agent is not installed on the server. {_SEE_LOG}",
    _errors.AgentConnectionError: f"The server lost its agent, or could not reach it. {_SEE_LOG}",
    _errors.AgentTimeoutError: "The agent took too long, and was stopped.",
    _errors.AuthError: f"Authentication failed between the server and its model. {_SEE_LOG}",
    _errors.RateLimitError: "The model's rate limit was reached. Wait and try again.",
    _errors.ContextWindowError: "The model's context window is full. Start a new conversation.",
    _errors.ProtocolError: f"The agent broke its protocol, or a size limit. {_SEE_LOG}",
    _errors.SessionNotFoundError: "The agent no longer knows this conversation. Start a new one.",
    _errors.UnsupportedOptionError: f"The agent does not support what was asked. {_SEE_LOG}",
    _errors.IncompleteReplyError: "The answer was refused, cut short or empty.",
    _errors.OutputError: "The answer does not have the form that was asked for.",
    _errors.AgentError: f"The agent reported a failure. {_SEE_LOG}",
}


def public(error: BaseException) -> IFlowError:
    """An error of the same kind, in fixed words."""
    for kind, words in _WORDS.items():
        if isinstance(error, kind):
            code = error.code if isinstance(error.code, int) else None
            return kind(words, code=code, retry_after=error.retry_after, reply=error.reply)
    return IFlowError(f"The server failed. {_SEE_LOG}")
