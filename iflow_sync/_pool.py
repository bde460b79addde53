"""`Pool`: a bound on concurrent conversations, over agents that stay warm."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, cast

from attrs import evolve

from ._backends import backend_for
from ._client import Client, one_turn, split
from ._conversation import Conversation
from ._keywords import Keywords, lists_options
from ._prompt import Files
from ._reply import Reply
from ._slots import Slots

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class Pool:
    """At most `size` conversations at once, all with these options.

    Creating one starts nothing, so it is safe at import time, also before a fork. A caller waits
    its turn for up to `wait_timeout` seconds, and then gets an `AgentTimeoutError`.
    """

    @lists_options
    def __init__(
        self, size: int = 4, *, wait_timeout: float | None = 60, **options: Unpack[Keywords]
    ) -> None:
        if type(size) is not int or size < 1:
            raise ValueError(f"size= is a whole number from 1 up, not {size!r}.")
        if wait_timeout is not None and not wait_timeout >= 0:
            raise ValueError(f"wait_timeout= is 0 or more seconds, or None, not {wait_timeout!r}.")
        self.size = size
        self.wait_timeout = wait_timeout
        lasting = {n: list(v) if isinstance(v, Iterator) else v for n, v in options.items()}
        self._options = cast(Keywords, lasting)
        self._options["cwd"] = split(self._options)[0].cwd  # as it is now, not at each call
        self._tag = os.urandom(8).hex()
        self._slots = Slots(size)
        self._conversations: weakref.WeakSet[Conversation] = weakref.WeakSet()

    @lists_options
    def client(self, **options: Unpack[Keywords]) -> Client:
        """Wait for a slot, and return a new conversation that holds it until it is closed."""
        return self._client(options, self.wait_timeout)

    @lists_options
    def chat(
        self,
        prompt: str,
        *,
        files: Files | None = None,
        output: Any = None,
        **options: Unpack[Keywords],
    ) -> Reply:
        """Run one turn in a new conversation."""
        return one_turn(self.client(**options), prompt, files, output)

    def warm(self) -> None:
        """Start enough agents for `size` conversations now. They stay for `keep_warm`."""
        from concurrent.futures import ThreadPoolExecutor

        def attach(conversation: Conversation) -> None:
            conversation.connected(conversation.deadline(), in_session=False)

        settings = evolve(split(self._options)[0], pool=self._tag)
        conversations = [Conversation(backend_for(settings)) for _ in range(self.size)]
        with ThreadPoolExecutor(self.size, "iflow_sync-warm") as threads, ExitStack() as closing:
            for conversation in conversations:
                closing.callback(conversation.close)
            attach(conversations[0])  # it shows whether the others can share its agent
            list(threads.map(attach, conversations[1:]))

    def close(self) -> None:
        """Close the open conversations, fail those who wait, and end the pool's agents."""
        from ._backends.acp.warm import warm_agents

        self._slots.close()
        for conversation in list(self._conversations):
            conversation.close()
        warm_agents.close_idle(self._tag)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Pool size={self.size}>"

    def _client(self, options: Keywords, wait_timeout: float | None) -> Client:
        settings, callbacks = split({**self._options, **options})
        settings.pool = self._tag

        def admit(conversation: Conversation) -> None:
            conversation.on_close = self._slots.take(wait_timeout)
            self._conversations.add(conversation)

        return Client._over(backend_for(settings), callbacks, admit)
