"""Draws a batch's jobs, and yields their replies in order, on the caller's thread."""

from __future__ import annotations

import itertools
import operator
import os
from collections import deque
from collections.abc import Generator, Iterable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from .._backends import backend_for
from .._base.errors import IFlowError, UnsupportedOptionError
from .._client import Client, split
from .._data.options import Options
from .._data.prompt import compose
from .._data.reply import Reply
from .._keywords import Keywords
from .caller import serve
from .crew import Crew
from .job import Job, merged, pinned
from .progress import Progress
from .task import Outcome, Task, failed

if TYPE_CHECKING:
    from .checkpoint import Checkpoint

# Per slot. The first keeps the slots busy while the caller is in its loop's body.
_MOST_UNFINISHED = 2
_MOST_AHEAD = 64
_END: Any = object()


class Batch:
    def __init__(
        self, prompts: Iterable[str | Job], output: Any, options: Keywords, pool: str, crew: Crew
    ) -> None:
        is_table = hasattr(prompts, "columns")  # which would yield its headings
        if is_table or isinstance(prompts, (str, bytes, Job, os.PathLike, Mapping)):
            kind = type(prompts).__name__
            raise TypeError(f"map() takes an iterable of prompts, such as a list, not a {kind}.")
        self._settings = _checked(options)
        if self._settings.session_id is not None:
            raise UnsupportedOptionError(
                "Each job is a new conversation, so map() takes no session_id=. Give it to a Job."
            )
        if output is not None:
            from .._turns.output import Output

            Output(output)
        self._prompts = iter(prompts)
        self._total = operator.length_hint(prompts) or operator.length_hint(self._prompts) or None
        self._output, self._pool, self._crew = output, pool, crew
        self._options = pinned(options, self._settings)
        self._checkpoint: Checkpoint | None = None
        self._arrivals: deque[tuple[int, Reply]] = deque()  # from the crew's threads
        self._ready: dict[int, Reply] = {}
        self._drawn = self._finished = self._failed = 0
        self._is_drained = False
        self._source_error: Exception | None = None

    def start(
        self, checkpoint: str | os.PathLike[str] | None, progress: bool | None
    ) -> Generator[Reply, None, None]:
        replies = self._run(checkpoint, progress)
        next(replies)  # so that a bad checkpoint fails now, and closing the generator frees it
        return replies

    def _run(
        self, checkpoint: str | os.PathLike[str] | None, progress: bool | None
    ) -> Generator[Reply, None, None]:
        with ExitStack() as closing:
            if checkpoint is not None:
                from .checkpoint import Checkpoint
                from .fingerprint import Fingerprints

                self._checkpoint = Checkpoint(checkpoint)
                closing.callback(self._checkpoint.close)
                self._fingerprints = Fingerprints(
                    self._options,
                    self._settings,
                    self._output,
                    self._total,
                    self._checkpoint.folder,
                )
            yield Reply()
            bar = Progress(progress, self._total)
            closing.callback(bar.close)
            closing.callback(self._crew.close)
            for number in itertools.count():
                if not self._await(number, bar):
                    break
                yield self._ready.pop(number)
        is_whole = self._is_drained and number == self._drawn
        if error := self._source_error if is_whole else self._crew.fatal:
            raise error

    def _await(self, number: int, bar: Progress) -> bool:
        """Keep the batch going until that job's reply is ready. False if it never will be."""
        crew = self._crew
        if crew.is_inherited:
            raise IFlowError("This batch began before the process forked. Call map() in the child.")
        crew.caller.arrive()
        while True:
            serve()
            if is_stopped := crew.fatal is not None:
                crew.close()
            self._collect()
            bar.show(self._finished, self._failed)
            has_room = self._drawn - self._finished < _MOST_UNFINISHED * crew.size
            is_near = self._drawn - number < _MOST_AHEAD * crew.size
            if has_room and is_near and not (self._is_drained or is_stopped):
                self._draw()
            elif number in self._ready:
                return True
            elif is_stopped or number == self._drawn:
                return False
            else:
                crew.await_news()

    def _collect(self) -> None:
        while self._arrivals:
            number, reply = self._arrivals.popleft()
            self._ready[number] = reply
            self._finished += 1
            self._failed += not reply.ok

    def _draw(self) -> None:
        try:
            job = next(self._prompts, _END)
        except Exception as error:  # it is raised in its place, after the jobs before it
            job, self._source_error = _END, error
        if job is _END:
            self._is_drained = True
        else:
            self._begin(self._drawn, job if isinstance(job, Job) else Job(job))
            self._drawn += 1

    def _begin(self, number: int, job: Job) -> None:
        arrivals, checkpoint = self._arrivals, self._checkpoint
        options = merged(self._options, job.options)
        try:
            settings = _checked(options) if job.options else self._settings
            prompt = compose(job.prompt, job.files, settings)
        except (IFlowError, OSError, TypeError, ValueError) as error:
            arrivals.append((number, failed(error)))
            return
        task = Task(
            prompt, self._output, pinned(options, settings), frozenset(job.options), self._pool
        )
        entry = checkpoint and checkpoint.entry(
            number, self._fingerprints.next(number, task, settings)
        )
        recalled = checkpoint.recall(entry, self._output) if checkpoint and entry else None

        def deliver(outcome: Outcome) -> None:
            if checkpoint and entry:
                checkpoint.record(entry, outcome.reply, settings)
            arrivals.append((number, outcome.reply))

        if recalled is None:
            self._crew.submit(task, deliver)
        else:
            self._crew.has_answers = True
            arrivals.append((number, recalled))


def _checked(options: Keywords) -> Options:
    """The settings, if a client can be made of them. Nothing is started."""
    settings, callbacks = split(options)
    Client._over(backend_for(settings), callbacks, None)._refuse_manual("map()")
    return settings
