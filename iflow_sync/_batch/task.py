"""One attempt at a job, on a pool's thread or in an executor's worker."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from attrs import frozen

from .._backends import backend_for
from .._base.errors import AgentConnectionError, IFlowError, without_frames
from .._client import Client, dispose, split
from .._data.callbacks import Callbacks
from .._data.enums import StopReason
from .._data.prompt import Prompt
from .._data.reply import Reply
from .._keywords import Keywords
from .ticket import Ticket


@frozen
class Outcome:
    reply: Reply
    has_connected: bool
    was_sent: bool = False


@frozen(repr=False)  # executors log their tasks, and the options hold keys
class Task:
    prompt: Prompt
    output: Any
    options: Keywords
    own_options: frozenset[str]
    """The names of the options that the job set for itself."""
    pool: str

    def client(self, adapt: Callable[[Callbacks], Callbacks] = lambda same: same) -> Client:
        settings, callbacks = split(self.options)
        settings.pool, settings.has_media = self.pool, self.prompt.has_media
        return Client._over(backend_for(settings), adapt(callbacks), None)

    def attempt(self, client: Client, on_connect: Callable[[], None] = lambda: None) -> Outcome:
        """A failure of the job is an outcome. An exception in the user's code is raised."""
        has_connected = False
        is_lazy = client._conversation.backend.opens_offline
        try:
            try:
                client.connect()
                has_connected = True
                if not is_lazy:
                    on_connect()
                client._need_own_conversation()
                run = client._start(self.prompt, self.output, None)
            except (IFlowError, OSError, ValueError) as error:
                if not isinstance(error, IFlowError) and not self.own_options:
                    raise
                return Outcome(failed(error), has_connected)
            turn = run._cursor.turn
            try:
                return Outcome(run.wait(), True, was_sent=True)
            except IFlowError as error:
                if error.reply is None or error.reply is not turn.reply:
                    raise
                is_down = isinstance(error, AgentConnectionError) or error.phase == "connect"
                is_silent = is_lazy and is_down and error.code is None and not has_answered(client)
                return Outcome(error.reply, not is_silent, was_sent=True)
        finally:
            dispose(client)


def run_in_worker(task: Task, ticket: Ticket) -> Outcome:
    if ticket.use():
        return task.attempt(task.client())
    error = AgentConnectionError(
        "The worker that began this job was lost, and its prompt may have run. "
        "If it is safe to run twice, pass retries=."
    )
    return Outcome(failed(error), has_connected=True, was_sent=True)


def has_answered(client: Client) -> bool:
    turn = client._conversation.turn
    return turn is not None and bool(turn.pulse or turn.bytes_taken)


def failed(error: Exception) -> Reply:
    """The reply of a job that had no turn. It keeps no traceback, and so no attachments."""
    kept = without_frames(error) if isinstance(error, IFlowError) else IFlowError(str(error))
    return Reply(error=kept, stop_reason=StopReason.ERROR)
