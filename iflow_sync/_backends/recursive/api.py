"""Recursive's paths, its rate limiter, and what its errors mean."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote

from ..._base.deadline import NEVER, Deadline
from ..._base.errors import AgentError, AuthError, IFlowError, SessionNotFoundError
from ..._transports.http import Http

_T = TypeVar("_T")

REFILL_TIME = 1.0
"""Seconds in which the server's limiter earns one more request."""
_REFUSED_AT_THE_DOOR = (400, 401, 413, 415, 422, 429, 503)


def session_path(session_id: str) -> str:
    if not session_id.strip("."):  # it would name another route
        raise SessionNotFoundError(f"There is no conversation {session_id!r}.")
    return f"/sessions/{quote(session_id, safe='')}"


def fetch(http: Http, method: str, path: str, body: Any = None) -> Any:
    return patiently(http, lambda: http.json(method, path, body))


def patiently(http: Http, request: Callable[[], _T], until: Deadline = NEVER) -> _T:
    """Make a request, again for as long as the server's own limiter turns it away."""
    while True:
        try:
            return request()
        except IFlowError as error:
            # The model provider's 429 has JSON and Retry-After, and comes after a run.
            if error.code != 429 or isinstance(error.data, dict) or error.retry_after is not None:
                raise _explained(error) from None
            if not until.remaining():
                raise
        http.pause(REFILL_TIME)


def started_no_run(error: IFlowError) -> bool:
    """Whether a message that failed like this is sure not to be in the session's queue."""
    is_from_a_run = isinstance(error.data, dict)
    return error.code == 404 or (error.code in _REFUSED_AT_THE_DOOR and not is_from_a_run)


def _explained(error: IFlowError) -> IFlowError:
    code, data = error.code, error.data
    said = data.get("error") if isinstance(data, dict) else None
    if code == 404 and said == "session not found":
        message = "The server has no such conversation. It forgets one at a restart, and when idle."
        return SessionNotFoundError(message, code=code, data=data)
    if code == 503 and isinstance(data, str) and data.startswith("auth not configured"):
        message = "The server has no keys. Start it with RECURSIVE_HTTP_AUTH_KEYS, and give one as"
        return AuthError(f"{message} api_key=.", code=code, data=data)
    if code in (403, 503) and isinstance(said, str):  # a denied tool or a cancel ended the run
        return AgentError(f"The agent reported: {said.rstrip('.')}.", code=code, data=data)
    return error
