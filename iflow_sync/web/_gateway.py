"""`Gateway`: an agent behind the chat API and AG-UI, as a WSGI app."""

from __future__ import annotations

import hmac
import os
import re
import secrets
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from werkzeug.exceptions import HTTPException, MethodNotAllowed, NotFound
from werkzeug.routing import Map, Rule
from werkzeug.wrappers import Request, Response

from .._backends.chat_events import TOKEN_VARIABLE
from .._base.errors import IFlowError
from .._base.secrets import Secrets
from .._client import split
from .._keywords import Keywords, lists_options
from . import _agui_route, _chat_routes
from ._hosting import Host
from ._refusals import Refused
from ._requests import json_body

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


_ROUTES = {
    ("POST", "/chat"): _chat_routes.chat,
    ("GET", "/status"): _chat_routes.status,
    ("POST", "/abort"): _chat_routes.abort,
    ("POST", "/permission"): _chat_routes.permission,
    ("POST", "/release"): _chat_routes.release,
    ("GET", "/history"): _chat_routes.history,
    ("DELETE", "/history"): _chat_routes.forget,
    ("POST", "/agui"): _agui_route.run,
    ("DELETE", "/agui"): _agui_route.cancel,
}
_MAP = Map(
    [Rule(path, methods=[method], endpoint=route) for (method, path), route in _ROUTES.items()],
    merge_slashes=False,
)
_LISTED = ", ".join(map(" ".join, _ROUTES))


class Gateway:
    """A WSGI app that gives each conversation a `Client` with these options.

    Callers need the bearer `token`, which defaults to `IFLOW_SYNC_TOKEN` and then to a random one;
    `False` leaves the check to the app that mounts this. A conversation is closed `expire_after`
    seconds after its last turn. With `ask_callers` false, what would be asked is denied.
    """

    @lists_options
    def __init__(
        self,
        *,
        token: str | Literal[False] | None = None,
        max_conversations: int = 16,
        expire_after: float = 1800,
        max_body_size: int = 16 << 20,
        ask_callers: bool = True,
        **options: Unpack[Keywords],
    ) -> None:
        for name, number in (
            ("max_conversations", max_conversations),
            ("max_body_size", max_body_size),
        ):
            if type(number) is not int or number < 1:
                raise ValueError(f"{name}= is a whole number from 1 up, not {number!r}.")
        if not expire_after > 0:
            raise ValueError(f"expire_after= is more than 0 seconds, not {expire_after!r}.")
        if options.get("session_id") is not None:
            raise ValueError(
                "session_id= would put every caller in one conversation. Leave it out."
            )
        self.token = _token(token)
        self.max_conversations, self.max_body_size = max_conversations, max_body_size
        self._secrets = Secrets(self.token)
        options = _without_token(options, self.token)
        self._host = Host(max_conversations, expire_after, ask_callers, options)

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        try:
            response = self._answer(Request(environ))
        except Refused as refusal:
            response = refusal.response()
        except Exception as error:
            is_ours = isinstance(error, IFlowError)
            self._host.log.error("A gateway request failed: %s", error, exc_info=not is_ours)
            response = Refused.failure(error).response()
        return response(environ, start_response)

    def check(self) -> None:
        """Open a conversation and close it, to raise now what every caller would meet."""
        self._host.check()

    def close(self) -> None:
        """Cancel the turns, close the conversations and end the agents."""
        self._host.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _answer(self, request: Request) -> Response:
        self._authorise(request)
        try:
            route, _ = _MAP.bind("").match(request.path, request.method)
            body = json_body(request, self.max_body_size)
        except NotFound:
            raise Refused(404, f"There is no such route. Use {_LISTED}.") from None
        except MethodNotAllowed as error:
            allowed = ", ".join(sorted(error.valid_methods or ()))
            refusal = Refused(405, f"This route takes {allowed}.").response()
            refusal.headers["Allow"] = allowed
            return refusal
        except HTTPException as error:
            raise Refused(error.code or 400, "The request could not be read.") from None
        response: Response = route(self._host, request, body)
        return response

    def _authorise(self, request: Request) -> None:
        if self.token is None:
            return
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        is_right = hmac.compare_digest(given.strip().encode(), self.token.encode())
        if not is_right or scheme.lower() != "bearer":
            raise Refused(
                401,
                "The gateway needs its token, in the header Authorization: Bearer. "
                "Give it to a Client as api_key=.",
            )


def _token(given: str | Literal[False] | None) -> str | None:
    if given is False:
        return None
    if given is None:
        given = os.environ.get(TOKEN_VARIABLE) or secrets.token_urlsafe(32)
    if not isinstance(given, str) or not re.fullmatch("[!-~]+", given):
        raise ValueError(f"The token (token= or {TOKEN_VARIABLE}) must be ASCII with no spaces.")
    return given


def _without_token(options: Keywords, token: str | None) -> Keywords:
    """An agent that inherited the token could answer its own permission requests."""
    if token == os.environ.get(TOKEN_VARIABLE) and split(options)[0].protocol == "chat":
        return {**options, "api_key": options.get("api_key") or ""}
    url = options.get("url") or (not options.get("agent") and os.environ.get("IFLOW_SYNC_URL"))
    is_started_here = options.get("auto_start_process")
    if is_started_here is None:
        is_started_here = not (url or options.get("remote"))
    if is_started_here and TOKEN_VARIABLE in os.environ:
        return {**options, "env": {TOKEN_VARIABLE: "", **(options.get("env") or {})}}
    return options
