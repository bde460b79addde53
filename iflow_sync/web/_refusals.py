"""The gateway's JSON answers, and the status that each failure gets."""

from __future__ import annotations

import math

from werkzeug.wrappers import Response

from .._backends.chat_events import error_body
from .._base import errors as _errors
from .._base import json as _json
from .._base.errors import IFlowError
from .._base.json import Json
from ._public_errors import public

_KINDS: dict[int, type[IFlowError]] = {
    401: _errors.AuthError,
    409: _errors.AgentError,
    503: _errors.AgentConnectionError,
}
_STATUSES: dict[type[IFlowError], int] = {
    _errors.UnsupportedOptionError: 400,
    _errors.RateLimitError: 429,
    _errors.AgentTimeoutError: 504,
    IFlowError: 500,
}


class Refused(Exception):
    """A request that the gateway will not carry out. Its words are for the caller."""

    def __init__(self, status: int, error: str | IFlowError) -> None:
        kind = _KINDS.get(status, _errors.ProtocolError)
        self.status = status
        self.error = kind(error) if isinstance(error, str) else error

    @classmethod
    def failure(cls, error: Exception) -> Refused:
        told = public(error)
        return cls(_STATUSES.get(type(told), 502), told)

    def response(self) -> Response:
        response = json_response(error_body(self.error), self.status)
        if self.status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
        if self.error.retry_after is not None:
            response.headers["Retry-After"] = str(math.ceil(self.error.retry_after))
        return response


def json_response(body: Json, status: int = 200) -> Response:
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return Response(_json.dumps(body), status, headers, mimetype="application/json")
