"""Passes an agent's model requests on, and tells the turn what the agent keeps to itself."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from .._base.errors import AgentError, AuthError, ContextWindowError, IFlowError
from .._base.json import Json, dumps, loads
from .._transports.addresses import public_url
from .._transports.loopback import JSON_TYPE, Exchange, LoopbackServer
from .._turns.turn import Turn
from .completions import Reading, failure
from .profile import Endpoint

if TYPE_CHECKING:
    from email.message import Message
    from http.client import HTTPResponse

    from .._transports.upstream import Upstream

_CHUNK = 1 << 16
_LONGEST_ERROR = 1 << 20
_SHORTEST_KEY = 6
_CANCEL_WAIT = 1.0
_TOKEN_LIMITS = ["max_tokens", "max_completion_tokens"]
# These describe one hop. Location would send the agent, with the prompt, to another host.
_NOT_PASSED = frozenset(
    """accept-encoding authorization connection content-length expect host keep-alive location
    proxy-authenticate proxy-authorization te trailer transfer-encoding upgrade""".split()  # noqa: SIM905
)


class Relay:
    """The agent is given `url` and `token` in place of the endpoint's address and key."""

    def __init__(self, endpoint: Endpoint, turn_of: Callable[[str | None], Turn | None]) -> None:
        self._endpoint = endpoint
        self._turn_of = turn_of
        self._upstreams: dict[str, Upstream] = {}
        self._server = LoopbackServer(self._handle)
        self.url, self.token = self._server.url, self._server.token

    def close(self) -> None:
        self._server.close()
        for upstream in list(self._upstreams.values()):
            upstream.close()

    def _handle(self, exchange: Exchange) -> None:
        from .._transports.upstream import FAILURES, Upstream  # not while the agent is starting

        endpoint = self._endpoint
        header = exchange.headers.get
        session_id = header(endpoint.parent_header) or header(endpoint.session_header)
        call = _Call(exchange, self._turn_of(session_id))
        if not call.begin():
            call.refuse(400, "The turn was stopped.")
            return
        upstream = self._upstreams.get(endpoint.base_url) or self._upstreams.setdefault(
            endpoint.base_url, Upstream(endpoint.base_url, dict(endpoint.network))
        )
        headers = _passed(exchange.headers)
        if endpoint.api_key:
            headers["Authorization"] = f"Bearer {endpoint.api_key}"
        try:
            with upstream.request(
                exchange.method, exchange.path, headers, call.body(), exchange.on_hang_up
            ) as response:
                call.pass_on(response, endpoint.api_key)
        except FAILURES as error:
            if not exchange.gone.is_set:
                what = "was lost" if exchange.is_started else "failed"
                failed = AgentError(
                    f"The connection to the model at {public_url(endpoint.base_url)} {what}: "
                    f"{error}. Check base_url= and the network."
                )
                call.report(failed)
                if not exchange.is_started:
                    call.refuse(502, str(failed))
        finally:
            call.count()


class _Call:
    """One request, and what it means for the turn that it belongs to."""

    def __init__(self, exchange: Exchange, turn: Turn | None) -> None:
        is_completion = exchange.path.partition("?")[0].endswith("/chat/completions")
        self._exchange = exchange
        self._turn = turn if is_completion else None
        self._reading = Reading()
        self._is_counted = False
        self._request: Json = {}
        with suppress(ValueError, TypeError):
            self._request = dict(loads(exchange.body)) if self._turn else {}
        # A request on the side, such as for a summary, costs tokens but is no step of the turn.
        self._is_step = bool(self._request.get("stream") or self._request.get("tools"))

    def body(self) -> bytes:
        """The agent's own bytes, unless they lack the user's limit on tokens."""
        limit = self._turn.options.max_tokens if self._turn and self._is_step else None
        names = [name for name in _TOKEN_LIMITS if name in self._request] or _TOKEN_LIMITS[:1]
        if limit is None or all(self._request.get(name) == limit for name in names):
            return self._exchange.body
        return dumps(self._request | dict.fromkeys(names, limit))

    def begin(self) -> bool:
        """Whether the request may go ahead."""
        turn = self._turn
        if turn is None:
            return True
        turn.pulse += 1
        return not (turn.stop_at_limit() if self._is_step else turn.stopping)

    def pass_on(self, response: HTTPResponse, key: str) -> None:
        headers = _passed(response.headers)
        if response.status == 200:
            self._exchange.stream(200, headers, self._chunks(response))
            return
        body = response.read(_LONGEST_ERROR)
        if len(key) >= _SHORTEST_KEY:  # providers quote a wrong key, and agents log the error
            body = body.replace(key.encode(), b"***")
        if response.status >= 300:
            self.report(failure(response.status, body, response.headers.get("Retry-After")))
            self._await_cancel()
        self._exchange.respond(response.status, body, headers)

    def _chunks(self, response: HTTPResponse) -> Iterator[bytes]:
        # The turn hears of everything before the agent does, which may then end it at once.
        turn, reading = self._turn, self._reading
        if turn is not None and self._is_step:
            turn.model_outcome, turn.model_arguments = None, {}
            turn.count(None, model_calls=1)
        for chunk in iter(functools.partial(response.read1, _CHUNK), b""):
            if turn is not None:
                turn.pulse += 1
                reading.feed(chunk)
                if reading.is_complete:
                    self._conclude()
                    turn = None  # the agent may by now have made its next request
            yield chunk
        if response.length:
            raise ConnectionError("the answer is shorter than announced")
        if turn is not None:
            reading.end()
            self._conclude()

    def _conclude(self) -> None:
        self.count()
        if self._turn is not None and self._is_step:
            self._turn.model_arguments = self._reading.arguments()
        self.report(self._reading.outcome)

    def count(self) -> None:
        if self._turn is not None and self._reading.usage and not self._is_counted:
            self._is_counted = True
            self._turn.count(self._reading.usage)

    def report(self, outcome: IFlowError | str | None) -> None:
        turn = self._turn
        if turn is None or turn.stopping or not self._is_step:
            return
        turn.pulse += 1
        turn.model_outcome = outcome
        if isinstance(outcome, (AuthError, ContextWindowError)):  # no retry can mend these
            turn.abort(outcome)

    def refuse(self, status: int, message: str) -> None:
        self._await_cancel()
        self._exchange.respond(status, dumps({"error": {"message": message}}), JSON_TYPE)

    def _await_cancel(self) -> None:
        """An agent that gets an error before the cancel would sleep until its next attempt."""
        if self._turn is not None and self._turn.stopping:
            self._exchange.gone.wait(_CANCEL_WAIT)


def _passed(headers: Message) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name.lower() not in _NOT_PASSED}
