"""Reads usage and the outcome from an OpenAI-compatible response. There is no I/O here."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from typing import Any

from .._base.errors import AgentError, AuthError, IFlowError
from .._base.failures import classify
from .._base.json import Json, loads
from .._data.enums import StopReason
from .._data.values import Usage
from .._transports.headers import seconds_to_wait

_LONGEST_KEPT = 32 << 20
_LONGEST_QUOTE = 2000
_STOPS = {"length": StopReason.MAX_TOKENS, "content_filter": StopReason.REFUSAL}
_WRONG_SHAPE = (ValueError, TypeError, AttributeError, KeyError)


class Reading:
    """A successful response so far, whether events or one JSON document."""

    def __init__(self) -> None:
        self.usage: Usage | None = None
        self.is_complete = False
        self._error: IFlowError | None = None
        self._finish_reason: str | None = None
        self._has_events = False
        self._has_choices = False
        self._calls: list[tuple[str, list[str]]] = []  # each id, with the pieces of its arguments
        self._pieces_by_index: dict[Any, list[str]] = {}
        self._rest = bytearray()  # the last, unfinished line; or all of a body with no events

    def feed(self, data: bytes) -> None:
        rest = self._rest
        if len(rest) < _LONGEST_KEPT:
            rest += data
        if b"\n" not in data:
            return
        if self._has_events or rest.startswith(b"data:") or b"\ndata:" in rest:
            self._has_events = True
            *lines, self._rest = rest.split(b"\n")
            for line in lines:
                if line.startswith(b"data:"):
                    self._event(bytes(line[5:]).strip())

    def end(self) -> None:
        self.feed(b"\n")
        if not self._has_events:
            self._event(bytes(self._rest))
            if not self._has_choices:
                self._error = failure(200, bytes(self._rest))
            self.is_complete = True

    @property
    def outcome(self) -> IFlowError | str | None:
        if self._error is None and not self.is_complete and self._finish_reason is None:
            return AgentError("The model's answer ended before it was complete. Try again.")
        return self._error or _STOPS.get(self._finish_reason or "")

    def _event(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.is_complete = True
            return
        with suppress(*_WRONG_SHAPE):
            event = loads(data)
            self.usage = _usage(event.get("usage")) or self.usage
            if event.get("error"):
                self._error = failure(200, data)
            for choice in event["choices"]:
                self._has_choices = True
                self._finish_reason = str(choice.get("finish_reason") or "") or self._finish_reason
                for call in (choice.get("delta") or {}).get("tool_calls") or ():
                    self._add_to_call(call)

    def _add_to_call(self, call: Json) -> None:
        index, call_id = call.get("index"), call.get("id")
        pieces = self._pieces_by_index.get(index)
        if pieces is None or (call_id and (call_id, pieces) not in self._calls):
            pieces = self._pieces_by_index[index] = []
            self._calls.append((str(call_id), pieces))
        pieces.append((call.get("function") or {}).get("arguments") or "")

    def arguments(self) -> dict[str, Json]:
        """The arguments of each streamed tool call, by its id, unless two calls share that."""
        uses = Counter(call_id for call_id, _ in self._calls)
        found = {}
        for call_id, pieces in self._calls:
            with suppress(*_WRONG_SHAPE):
                if uses[call_id] == 1 and isinstance(given := loads("".join(pieces)), dict):
                    found[call_id] = given
        return found


def _usage(counts: Any) -> Usage | None:
    if not isinstance(counts, dict):
        return None
    cached = (counts.get("prompt_tokens_details") or {}).get("cached_tokens")
    if cached is None:
        cached = counts.get("prompt_cache_hit_tokens")
    taken, given, cached = (
        value if type(value) is int else None
        for value in (counts.get("prompt_tokens"), counts.get("completion_tokens"), cached)
    )
    return None if taken is None and given is None else Usage(taken, given, cached)


def failure(status: int, body: bytes, retry_after: str | None = None) -> IFlowError:
    """The error in a response. With status 200, the body may name the true one."""
    text = body[:_LONGEST_QUOTE].decode(errors="replace").strip()
    message, data, code = text, None, status
    with suppress(*_WRONG_SHAPE):
        data = loads(body)
        told = data.get("error") or data
        if isinstance(told, str):
            told = {"message": told}
        message = str(told.get("message") or told.get("msg") or text)[:_LONGEST_QUOTE]
        if status == 200:
            code = int(told.get("status") or told.get("error_code") or told["code"])
    if 300 <= status < 400:
        message = "a redirect, which is not followed. Put the final address in base_url="
    message = f"the model's provider answered HTTP {status}: {message or 'an empty body'}"
    seconds = seconds_to_wait(retry_after)
    error = classify(message, code=code, data=data, retry_after=seconds)
    if status >= 500 and isinstance(error, AuthError):  # a gateway's own trouble, worth a retry
        return AgentError(
            f"The agent reported: {message}", code=code, data=data, retry_after=seconds
        )
    return error
