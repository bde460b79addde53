"""What the shell and the user are told about an error."""

from __future__ import annotations

from .._base import errors as _errors
from .._base.secrets import redact
from .agent_options import with_flags

FAILED, USAGE, INTERRUPTED, CLOSED_PIPE = 1, 2, 130, 141

_CODES: dict[type[BaseException], int] = {
    ValueError: USAGE,
    FileNotFoundError: USAGE,
    IsADirectoryError: USAGE,
    NotADirectoryError: USAGE,
    _errors.UnsupportedOptionError: USAGE,
    _errors.SessionNotFoundError: USAGE,
    _errors.AgentNotFoundError: 3,
    _errors.AgentConnectionError: 4,
    _errors.AuthError: 5,
    _errors.RateLimitError: 6,
    _errors.AgentTimeoutError: 7,
    _errors.IncompleteReplyError: 8,
    _errors.ContextWindowError: 9,
}


def exit_code(error: BaseException) -> int:
    return next((code for kind, code in _CODES.items() if isinstance(error, kind)), FAILED)


def explain(error: BaseException) -> str:
    """The error's message, in the command line's terms."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return with_flags(redact(str(error)))
