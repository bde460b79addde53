"""Turns what went wrong in an HTTP exchange into a typed error."""

from __future__ import annotations

from collections.abc import Mapping
from http.client import BadStatusLine, RemoteDisconnected
from typing import Any

from .._base import json as _json
from .._base.errors import (
    AgentConnectionError,
    AgentError,
    AgentTimeoutError,
    AuthError,
    IFlowError,
    ProtocolError,
    RateLimitError,
)
from .._base.failures import classify
from .._base.secrets import redact
from .headers import seconds_to_wait

CHECK_PROTOCOL = "Check url= and protocol=."
_LONGEST_QUOTE = 500
_BY_STATUS: list[tuple[tuple[int, ...], type[IFlowError], str]] = [
    ((401, 403), AuthError, "Check api_key= and headers=."),
    ((404, 405, 406, 415, 422, 426, 501), ProtocolError, CHECK_PROTOCOL),
    ((407,), AgentConnectionError, "Check the proxy's credentials."),
    ((413,), AgentError, "The request is too large for the server. Send less."),
    ((429,), RateLimitError, "Wait and try again, or send fewer requests at once."),
    ((502, 503, 504), AgentConnectionError, "The server is down or busy. Try again later."),
]


def status_error(what: str, status: int, headers: Mapping[str, str], body: bytes) -> IFlowError:
    """The error for an answer that is not 2xx. Its `data` is the body: JSON, or else text."""
    data: Any
    try:
        data = _json.loads(body)
    except ValueError:
        data = body.decode(errors="replace")
    is_page = isinstance(data, str) and data.lstrip().startswith("<")
    quote = "an HTML page" if is_page else " ".join(redact(_reason(data)).split())[:_LONGEST_QUOTE]
    message = f"{what} answered HTTP {status}{quote and ': '}{quote.rstrip('.')}."
    seconds = seconds_to_wait(headers.get("Retry-After"))
    details: Any = {"code": status, "data": data, "retry_after": seconds}
    for statuses, kind, advice in _BY_STATUS:
        if status in statuses:
            return kind(f"{message} {advice}", **details)
    if is_page and status < 500:
        return ProtocolError(f"{message} {CHECK_PROTOCOL}", **details)
    if not is_page and type(known := classify(quote, **details)) is not AgentError:
        return known
    return AgentError(message, **details)


def _reason(data: Any) -> str:
    if isinstance(data, dict):
        for key in ("message", "error", "detail"):
            if data.get(key):
                return _reason(data[key])
    return data if isinstance(data, str) else _json.dumps(data).decode()


def network_error(what: str, error: BaseException) -> IFlowError:
    """The error for a request that got no answer. Those of `requests` quote the URL's query."""
    while inner := next((x for x in (error.__cause__, *error.args) if _is_error(x)), None):
        error = inner
    if isinstance(error, TimeoutError):
        return AgentTimeoutError(
            f"{what} could not connect in time. If it needs longer, raise connect_timeout=.",
            phase="connect",
        )
    if isinstance(error, BadStatusLine) and not isinstance(error, RemoteDisconnected):
        return ProtocolError(f"The answer to {what} is not HTTP. {CHECK_PROTOCOL}")
    return AgentConnectionError(
        f"{what} got no answer: {str(error).rstrip('.')}. Check url=, and that the server runs."
    )


def _is_error(value: object) -> bool:
    return isinstance(value, BaseException)
