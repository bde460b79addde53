"""`Pool`: a bound on concurrent conversations, over agents that stay warm."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Generator, Iterable
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, cast

from attrs import evolve

from ._backends import backend_for
from ._base.deadline import NEVER, Deadline, turn_deadline
from ._base.errors import AgentConnectionError
from ._batch.caller import wait_serving
from ._batch.failures import Backoff
from ._batch.job import Job, lasting, merged, pinned
from ._client import Client, one_turn, split
from ._conversation import Conversation
from ._data.callbacks import Callbacks
from ._data.options import Options
from ._data.prompt import Files
from ._data.reply import Reply
from ._keywords import Keywords, lists_options
from ._slots import Slots

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from typing_extensions import Self, Unpack

    from ._batch.crew import Crew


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
        is_seconds = isinstance(wait_timeout, (int, float)) and wait_timeout >= 0
        if wait_timeout is not None and not is_seconds:
            raise ValueError(f"wait_timeout= is 0 or more seconds, or None, not {wait_timeout!r}.")
        self.size = size
        self.wait_timeout = wait_timeout
        options = lasting(options)
        self._options = pinned(options, split(options)[0])
        self._tag = os.urandom(8).hex()
        self._slots = Slots(size)
        self._conversations: weakref.WeakSet[Conversation] = weakref.WeakSet()
        self._crews: weakref.WeakSet[Crew] = weakref.WeakSet()
        self._backoff = Backoff()

    @lists_options
    def client(self, **options: Unpack[Keywords]) -> Client:
        """Wait for a slot, and return a new conversation that holds it until it is closed."""
        return self._client(*split(merged(self._options, options)), NEVER)

    def _client(self, settings: Options, callbacks: Callbacks, limit: Deadline) -> Client:
        settings.pool, wait_timeout = self._tag, self.wait_timeout
        made: list[weakref.ref[Client]] = []

        def admit(conversation: Conversation) -> None:
            opener, identity = threading.current_thread(), id(conversation)

            def last_user() -> threading.Thread:
                client = made[0]() if made else None
                if client and client._latest and id(client._conversation) == identity:  # no fork
                    return client._latest.thread
                return opener

            conversation.on_close = self._slots.take(wait_timeout, wait_serving, last_user, limit)
            self._conversations.add(conversation)

        client = Client._over(backend_for(settings), callbacks, admit)
        made.append(weakref.ref(client))
        return client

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
        settings, callbacks = split(merged(self._options, options))
        limit = turn_deadline(settings.timeout)
        return one_turn(self._client(settings, callbacks, limit), prompt, files, output, limit)

    @lists_options
    def map(
        self,
        prompts: Iterable[str | Job],
        *,
        output: Any = None,
        retries: int = 0,
        checkpoint: str | os.PathLike[str] | None = None,
        executor: Executor | None = None,
        progress: bool | None = None,
        **options: Unpack[Keywords],
    ) -> Generator[Reply, None, None]:
        """Run each prompt in a new conversation, `size` at a time, and yield the replies in order.

        A job that fails is a reply with `ok` false; an error that every job would meet raises.
        Closing the generator cancels the running jobs. `retries` repeats a job after a failure
        that may pass. `checkpoint` is a file that records finished jobs, which a later run skips.
        `executor` runs the jobs in its workers. `progress` turns the bar on or off.
        """
        from ._batch.batch import Batch
        from ._batch.crew import Crew

        if type(retries) is not int or retries < 0:
            raise ValueError(f"retries= is a whole number from 0 up, not {retries!r}.")
        if not isinstance(checkpoint, (str, os.PathLike, type(None))):
            raise TypeError(f"checkpoint= is a path, not {type(checkpoint).__name__}.")
        if not isinstance(progress, (bool, type(None))):
            raise TypeError(f"progress= is True, False or None, not {type(progress).__name__}.")
        if hasattr(executor, "get_executor"):  # a Dask client
            executor = cast(Any, executor).get_executor()
        if executor is not None and (isinstance(executor, type) or not hasattr(executor, "submit")):
            raise TypeError(f"executor= is a concurrent.futures.Executor, not {executor!r}.")
        crew = Crew(self._slots, self._backoff, retries, executor)
        self._crews.add(crew)
        batch = Batch(prompts, output, merged(self._options, lasting(options)), self._tag, crew)
        return batch.start(checkpoint, progress)

    def warm(self) -> None:
        """Start enough agents for `size` conversations now. They stay for `keep_warm`."""
        from concurrent.futures import ThreadPoolExecutor

        def attach(conversation: Conversation) -> None:
            conversation.connected(in_session=False)

        self._slots.check_open()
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
        for crew in list(self._crews):
            crew.stop(AgentConnectionError("The pool was closed before the batch was over."))
        for conversation in list(self._conversations):
            conversation.close()
        warm_agents.close_idle(self._tag)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Pool size={self.size}>"
