"""`sse()`: a turn as the body of a streaming response."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Literal, cast

from .._backends.chat_events import HEARTBEAT
from .._base.errors import IFlowError
from .._base.json import Json
from .._client import Client, dispose
from .._data.enums import StopReason
from .._data.messages import Message, PermissionRequest
from .._data.reply import Reply
from .._pool import Pool
from .._run import Run, whole
from ._agui_encoder import AGUIEncoder
from ._chat_encoder import ChatEncoder

SSE_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
    "Cache-Control": "no-cache, no-transform",
    "X-Accel-Buffering": "no",
}
"""The headers of an event stream, with those that keep proxies from holding it back."""

_Close = Callable[[Client], None]


def sse(
    source: Pool | Run,
    prompt: str | None = None,
    *,
    protocol: Literal["chat", "agui"] = "chat",
    run_input: Json | None = None,
    heartbeat: float = 1.0,
    close_client: bool = False,
    **options: Any,
) -> EventStream:
    """A turn as server-sent events: `Response(sse(pool, prompt), headers=SSE_HEADERS)`.

    With a pool, the prompt runs in a new conversation with these `options`, whose slot is freed
    however the turn ends. A conversation of your own gives the `Run` from `client.send()` instead,
    and `close_client` closes that client once the turn is over.

    `run_input` is the body of an AG-UI request. A comment goes out after `heartbeat` seconds of
    silence, which is how a server notices that the browser has gone.
    """
    is_run = isinstance(source, Run) and prompt is None and not options
    if not (is_run or (isinstance(source, Pool) and prompt is not None)):
        raise TypeError(
            "sse() takes a Pool with a prompt and options, or only the Run from client.send()."
        )
    turn = None
    if isinstance(source, Run):
        turn = Served(source, Client.close if close_client else None)
    try:
        if not 0 < heartbeat <= threading.TIMEOUT_MAX:
            raise ValueError(f"heartbeat= is more than 0 seconds, not {heartbeat!r}.")
        if protocol not in ("chat", "agui"):
            raise ValueError(f"protocol= is 'chat' or 'agui', not {protocol!r}.")
        if protocol == "chat" and run_input is not None:
            raise ValueError("run_input= needs protocol='agui'.")
        encoder = ChatEncoder() if protocol == "chat" else AGUIEncoder(run_input)
    except BaseException:
        if turn:
            turn.end()
        raise
    if turn is None:
        turn = _send_once(cast(Pool, source).client(**options), cast(str, prompt))
    return EventStream(turn, encoder, heartbeat)


def _send_once(client: Client, prompt: str) -> Served:
    try:
        client._need_own_conversation()
        return Served(client.send(prompt), dispose)
    except BaseException:
        dispose(client)
        raise


class Served:
    """A turn that responses read. It is cancelled by `end()`, or once they are all dropped."""

    def __init__(self, run: Run, close: _Close | None = None, can_answer: bool = True) -> None:
        self.run = run
        self.client = cast(Client, run._client)
        self._can_answer = can_answer
        self.end = weakref.finalize(self, _end, run, self.client, close)

    def batches(self, interval: float) -> Iterator[list[Message]]:
        for batch in self.run.batches(interval):
            if not self._can_answer and PermissionRequest in map(type, batch):
                for message in batch:
                    if type(message) is PermissionRequest:
                        message.deny()
                batch = [message for message in batch if type(message) is not PermissionRequest]
            yield batch

    def reply(self) -> Reply:
        """Raises for a reply that is not whole, unless its stop reason tells a caller so."""
        reply = self.run.wait()
        is_told = reply.stop_reason in set(StopReason) - {StopReason.END_TURN}
        return reply if is_told else whole(reply)


def _end(run: Run, client: Client, close: _Close | None) -> None:
    run.cancel()
    if close:
        close(client)


class EventStream:
    """A response body. Callbacks and tools run on the thread that iterates over it."""

    def __init__(
        self,
        turn: Served,
        encoder: ChatEncoder | AGUIEncoder,
        heartbeat: float,
        on_end: Callable[[], object] | None = None,
    ) -> None:
        self._is_paused = False
        self._turn, self._encoder, self._heartbeat = turn, encoder, heartbeat
        self._on_end = on_end
        self._ending = threading.Lock()
        self._pieces: Iterator[tuple[bytes, bool]] = _pieces(turn, encoder, heartbeat)
        if isinstance(encoder, AGUIEncoder):  # nobody is connected during an interrupt
            turn.run._cursor.turn.on_unanswered = turn.end

    @property
    def is_interrupted(self) -> bool:
        """Whether an AG-UI run has ended in an interrupt, and its turn waits for `resume()`."""
        return self._is_paused and self._turn.end.alive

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
        request = self._encoder.requests.get(request_id)
        return request is not None and (request.allow() if allow is True else request.deny())

    def resume(self, run_input: Json) -> EventStream:
        """Take the answers in an AG-UI request's `resume`, and return the body of its response."""
        if not (self.is_interrupted and isinstance(self._encoder, AGUIEncoder)):
            raise ValueError("This stream waits at no interrupt. It may be resumed or expired.")
        for request, allowed in self._encoder.resume(run_input):
            request.allow() if allowed else request.deny()
        self._is_paused = False
        return EventStream(self._turn, self._encoder, self._heartbeat, self._on_end)

    def _end(self, is_interrupted: bool) -> None:
        if self._ending.acquire(blocking=False):
            self._pieces, self._is_paused = iter(()), is_interrupted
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
            last = encoder.finish(turn.reply())
    except Exception as error:  # the status has gone out, so an event must tell of it
        log = turn.client._options.log
        log.error("A streamed turn failed: %s", error, exc_info=not isinstance(error, IFlowError))
        last = encoder.fail(error)
    yield last, True
