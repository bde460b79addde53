"""`sse()`: a turn as the body of a streaming response."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Literal, cast

from .._backends.chat_events import HEARTBEAT
from .._client import Client
from .._errors import IFlowError
from .._json import Json
from .._messages import Message, PermissionRequest
from .._run import Run
from ._agui_encoder import AGUIEncoder
from ._chat_encoder import ChatEncoder

SSE_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache, no-transform",
    "X-Accel-Buffering": "no",
}
"""The headers of an event stream, with those that keep proxies from holding it back."""


def sse(
    run: Run,
    *,
    protocol: Literal["chat", "agui"] = "chat",
    run_input: Json | None = None,
    heartbeat: float = 1.0,
    close_client: bool = False,
) -> EventStream:
    """A turn as server-sent events: `Response(sse(client.send(prompt)), headers=SSE_HEADERS)`.

    `run_input` is the body of an AG-UI request. A comment goes out after `heartbeat` seconds of
    silence, which is how a server notices that the browser has gone. `close_client` closes the
    run's client once the turn is over.
    """
    if not isinstance(run, Run):
        raise TypeError(f"sse() takes the Run from client.send(), not {type(run).__name__}.")
    turn = Served(run, close_client)
    try:
        if not 0 < heartbeat <= threading.TIMEOUT_MAX:
            raise ValueError(f"heartbeat= is more than 0 seconds, not {heartbeat!r}.")
        if protocol not in ("chat", "agui"):
            raise ValueError(f"protocol= is 'chat' or 'agui', not {protocol!r}.")
        if protocol == "chat" and run_input is not None:
            raise ValueError("run_input= needs protocol='agui'.")
        encoder = ChatEncoder() if protocol == "chat" else AGUIEncoder(run_input)
    except BaseException:
        turn.end()
        raise
    return EventStream(turn, encoder, heartbeat)


class Served:
    """A turn that responses read. It is cancelled by `end()`, or once they are all dropped."""

    def __init__(self, run: Run, close_client: bool = False, can_answer: bool = True) -> None:
        self.run = run
        self.client = cast(Client, run._client)
        self.requests: dict[str, PermissionRequest] = {}
        self.is_answered = False
        """Whether it was read to its end, and is whole."""
        self._can_answer = can_answer
        self.end = weakref.finalize(self, _end, run, self.client if close_client else None)

    def batches(self, interval: float) -> Iterator[list[Message]]:
        for batch in self.run.batches(interval):
            if PermissionRequest in map(type, batch):
                asked = [message for message in batch if type(message) is PermissionRequest]
                if self._can_answer:
                    self.requests.update((request.id, request) for request in asked)
                else:
                    batch = [message for message in batch if type(message) is not PermissionRequest]
                    for request in asked:
                        request.deny()
            yield batch

    def answer(self, request_id: str, allow: bool) -> bool:
        request = self.requests.pop(request_id, None)
        return request is not None and (request.allow() if allow is True else request.deny())


def _end(run: Run, client: Client | None) -> None:
    run.cancel()
    if client is not None:
        client.close()


class EventStream:
    """A response body. Callbacks and tools run on the thread that iterates over it."""

    def __init__(
        self,
        turn: Served,
        encoder: ChatEncoder | AGUIEncoder,
        heartbeat: float,
        on_end: Callable[[], object] | None = None,
    ) -> None:
        self.is_interrupted = False
        """Whether an AG-UI run has ended in an interrupt, and its turn waits for `resume()`."""
        self._turn, self._encoder, self._heartbeat = turn, encoder, heartbeat
        self._on_end = on_end
        self._ending = threading.Lock()
        self._pieces: Iterator[tuple[bytes, bool]] = _pieces(turn, encoder, heartbeat)

    def __iter__(self) -> EventStream:
        return self

    def __next__(self) -> bytes:
        piece, is_last = next(self._pieces)
        if is_last:  # ended first, so that whoever reads it finds the conversation free
            self._end(isinstance(self._encoder, AGUIEncoder) and bool(self._encoder.requests))
        return piece

    def close(self) -> None:
        """Cancel the turn, unless the stream has reached its end. The web server calls this."""
        self._end(is_interrupted=False)

    def answer(self, request_id: str, allow: bool) -> bool:
        """Answer a `permission_request` event, from any thread. False if none such is open."""
        return self._turn.answer(request_id, allow)

    def resume(self, run_input: Json) -> EventStream:
        """Take the answers in an AG-UI request's `resume`, and return the body of its response."""
        if not (self.is_interrupted and isinstance(self._encoder, AGUIEncoder)):
            raise ValueError("This stream did not end in an interrupt, or was resumed before.")
        for request, allowed in self._encoder.resume(run_input):
            self._turn.answer(request.id, allowed)
        self.is_interrupted = False
        return EventStream(self._turn, self._encoder, self._heartbeat, self._on_end)

    def _end(self, is_interrupted: bool) -> None:
        if self._ending.acquire(blocking=False):
            self._pieces, self.is_interrupted = iter(()), is_interrupted
            try:
                if not is_interrupted:
                    self._turn.end()
            finally:
                if self._on_end:
                    self._on_end()


def _pieces(
    turn: Served, encoder: ChatEncoder | AGUIEncoder, heartbeat: float
) -> Iterator[tuple[bytes, bool]]:
    """Each piece of the body, and whether it is the last."""
    yield encoder.start(), False
    try:
        for batch in turn.batches(heartbeat):
            piece = encoder.encode(batch)
            if isinstance(encoder, AGUIEncoder) and encoder.requests:
                last = piece + encoder.interrupt()
                break
            yield piece or HEARTBEAT, False
        else:
            reply = turn.run.wait()
            turn.is_answered, last = reply.ok, encoder.finish(reply)
    except Exception as error:  # the status has gone out, so an event must tell of it
        log = turn.client._options.log
        log.error("A streamed turn failed: %s", error, exc_info=not isinstance(error, IFlowError))
        last = encoder.fail(error)
    yield last, True
