"""The gateway's conversations: bounded in number, one turn at a time, and closed when idle."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from .._base import fork as _fork
from .._base.deadline import later
from .._base.errors import RateLimitError, SessionNotFoundError, UnsupportedOptionError
from .._client import Client, dispose, split
from .._data.enums import Status
from .._data.prompt import Prompt
from .._keywords import Keywords
from .._pool import Pool
from .._run import Run
from ._refusals import Refused
from ._stream import EventStream, Served

HEARTBEAT = 0.5
# A caller who hung up is noticed at the second write, and may have sent its next prompt by then.
# The rest is room for a loaded machine.
_BUSY_GRACE = 8 * HEARTBEAT
_RETRY_AFTER = 5

Identity = tuple[str, str, int]
"""An AG-UI message's id, its text and the hash of its other parts."""


class Key(NamedTuple):
    protocol: str
    id: str | None
    """`None` is the chat API's shared conversation."""


class Hosted:
    """A conversation. Whoever has claimed it may change it."""

    def __init__(self, key: Key, client: Client) -> None:
        self.key, self.client = key, client
        self.model: str | None = None
        self.turn: Served | None = None
        self.stream: EventStream | None = None
        self.prompts: set[Identity] = set()
        """An AG-UI thread's user messages that the agent was given."""
        self.instructions: list[Identity] = []
        """Likewise, the system messages that the agent was given."""
        self.joiner: str | None = None
        """What the AG-UI client that began it called itself, if it was given the thread's id."""
        self.holders = 1
        """How many of the chat API's callers have it open."""
        self.is_busy = self.is_awaited = self.is_aborted = False
        self.expiry: threading.Timer | None = None

    def send(self, prompt: Prompt, can_answer: bool) -> Served:
        if self.turn:
            self.turn.end()  # one that waits at an interrupt
        self.stream = None
        self.turn = Served(self._start(prompt), can_answer=can_answer)
        if self.is_aborted:  # before there was a turn to stop
            self.turn.run.cancel()
        return self.turn

    def _start(self, prompt: Prompt) -> Run:
        try:
            return self.client._start(prompt, None, None)
        except UnsupportedOptionError:
            if not prompt.attachments or self.client._conversation.is_unused:  # an option, then
                raise
            kinds = " with ".join(sorted({file.kind for file in prompt.attachments}))
            advice = f"This agent does not take {kinds} attachments. Send the message without them."
            raise Refused(400, UnsupportedOptionError(advice)) from None

    def abort(self) -> None:
        self.is_aborted = True
        self.client.abort()

    @property
    def is_lost(self) -> bool:
        return self.client._conversation.backend.lost is not None

    @property
    def is_interrupted(self) -> bool:
        return self.stream is not None and self.stream.is_interrupted

    @property
    def is_over(self) -> bool:
        """Whether nobody is using it, or can. The shared one stays, to tell of its loss."""
        if self.key.protocol == "agui":
            return self.is_lost
        return self.key.id is not None and (self.is_lost or not self.holders)

    @property
    def is_rebuildable(self) -> bool:
        """An AG-UI client never says goodbye, and sends its history again with each run."""
        is_asking = self.is_interrupted and self.client.status == Status.WAITING_FOR_PERMISSION
        return self.key.protocol == "agui" and not is_asking


class Host:
    def __init__(self, size: int, lifetime: float, asks_callers: bool, options: Keywords) -> None:
        self._size, self._lifetime = size, lifetime
        self.asks_callers = asks_callers and options.get("on_permission_request") is None
        self._pool = Pool(sys.maxsize, **options)  # it owns the agents; the bound is kept here
        self.options = split(self._pool._options)[0]
        self.log = self.options.log
        self._is_closed = False
        self.after_fork()
        _fork.watch(self)

    def after_fork(self) -> None:
        self._changed = threading.Condition()
        self._hosted: dict[Key, Hosted] = {}  # the longest unused first

    def check(self) -> None:
        client = self._pool.client()
        try:
            client.connect()
            if not client._conversation.backend.is_private:
                raise UnsupportedOptionError(
                    "This server has one conversation for all its callers, so a gateway cannot "
                    "keep its own callers apart. Serve an agent, or use that server directly."
                )
        finally:
            dispose(client)

    def find(self, key: Key) -> Hosted | None:
        """A named conversation, which must exist, or the shared one if it does."""
        hosted = self._hosted.get(key)
        if hosted is None and key.id is not None:
            advice = "The conversation is unknown, or has expired. Start a new one."
            raise Refused(404, SessionNotFoundError(advice))
        return hosted

    @contextmanager
    def claim(self, key: Key, create: bool, model: str | None = None) -> Iterator[Hosted]:
        """Take a conversation for a turn, until `release()`. An exception releases it."""
        with self._changed:
            if known := self._hosted.get(key):  # before the wait, in which its caller may leave
                known.holders = max(known.holders, 1)
            self._await_release(key)
            if self._is_closed:
                raise Refused(503, "The gateway is shutting down.")
            hosted = self._hosted.get(key) if create else self.find(key)
            leaving = None
            if hosted is None:
                leaving = self._spare()
                hosted = Hosted(key, self._client(key, model))
                if leaving:
                    self._remove(leaving)
                self._hosted[key] = hosted
            hosted.is_busy, hosted.is_aborted = True, False
            if hosted.expiry:
                hosted.expiry.cancel()
        try:
            if leaving:
                dispose(leaving.client)
            yield hosted
        except BaseException:
            if hosted.turn is None:  # it never began, and must not hold a place
                self.forget(hosted)
            self.release(hosted)
            raise

    def release(self, hosted: Hosted) -> None:
        with self._changed:
            hosted.is_busy = False
            if self._hosted.get(hosted.key) is hosted:
                self._remove(hosted)
                self._hosted[hosted.key] = hosted
                hosted.expiry = later(self._lifetime, lambda: self._expire(hosted))
            self._changed.notify_all()

    def hold(self, key: Key, change: int) -> Hosted | None:
        """Count the callers that open and close a conversation."""
        with self._changed:
            if hosted := self.find(key):
                hosted.holders = max(hosted.holders + change, 0)
            return hosted

    def restart(self, hosted: Hosted) -> None:
        """Give a claimed conversation a new, empty client."""
        dispose(hosted.client)
        hosted.client, hosted.turn, hosted.stream = self._client(hosted.key, None), None, None
        hosted.prompts, hosted.instructions = set(), []

    def forget(self, hosted: Hosted) -> None:
        with self._changed:
            self._remove(hosted)
        hosted.abort()
        dispose(hosted.client)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            for hosted in (leaving := list(self._hosted.values())):
                self._remove(hosted)
        try:
            for hosted in leaving:
                dispose(hosted.client)
        finally:
            self._pool.close()

    def _client(self, key: Key, model: str | None) -> Client:
        client = self._pool.client() if model is None else self._pool.client(model=model)
        client._options.hands_over = self.asks_callers
        if key.id is not None:
            client._need_own_conversation()
        return client

    def _await_release(self, key: Key) -> None:
        """Only one request waits for each conversation, so that the threads needed are known."""
        hosted = self._hosted.get(key)
        if hosted and hosted.is_busy and not hosted.is_awaited:
            hosted.is_awaited = True
            self._changed.wait_for(lambda: not hosted.is_busy, _BUSY_GRACE)
            hosted.is_awaited = False
        if key in self._hosted and self._hosted[key].is_busy:
            raise Refused(409, "The conversation is in a turn. Wait for its end, or abort it.")

    def _spare(self) -> Hosted | None:
        """If there is no room, the conversation that loses least by leaving."""
        if len(self._hosted) < self._size:
            return None
        idle = [hosted for hosted in self._hosted.values() if not hosted.is_busy]
        if spare := [h for h in idle if h.is_over] or [h for h in idle if h.is_rebuildable]:
            return spare[0]
        advice = f"All {self._size} conversations are in use. Try again later, or end one."
        raise Refused(503, RateLimitError(advice, retry_after=_RETRY_AFTER))

    def _expire(self, hosted: Hosted) -> None:
        with self._changed:
            if hosted.is_busy or hosted.expiry is not threading.current_thread():
                return
            self._remove(hosted)
        dispose(hosted.client)

    def _remove(self, hosted: Hosted) -> None:
        if hosted.expiry:
            hosted.expiry.cancel()
        if self._hosted.get(hosted.key) is hosted:
            del self._hosted[hosted.key]
            self._changed.notify_all()
