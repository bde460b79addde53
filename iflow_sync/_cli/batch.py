"""`iflow-sync batch`: a file of prompts in, a JSON line for each out."""

from __future__ import annotations

import argparse
import functools
import io
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from typing import IO, TextIO

from .._base.json import Json
from .._batch.job import Job
from .._data.messages import PermissionRequest
from .._data.serialise import to_dict
from .._pool import Pool
from .agent_options import add_agent_options, client_options
from .failures import explain
from .piped import stdin_is_terminal
from .prompt_file import FORMATS, format_of, read_jobs
from .screen import Screen

SUMMARY = "Run each prompt of a file in a new conversation, and print JSON lines in order."

SOME_FAILED = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help='a prompt or {"prompt", "files", "id"} a line; - is stdin')
    add("--format", choices=FORMATS, help="default: by the file's name and first line")
    add("-j", "--jobs", type=_at_least(1), default=4, metavar="N", help="at once (default: 4)")
    add("--retries", type=_at_least(0), default=0, metavar="N", help="for failures that may pass")
    add("--checkpoint", metavar="FILE", help="record finished jobs, and skip those recorded")
    add("-q", "--quiet", action="store_true", help="show no progress bar")
    add_agent_options(parser)


def run(arguments: argparse.Namespace, screen: Screen) -> int:
    name = "The piped input" if arguments.file == "-" else arguments.file
    format = arguments.format or format_of(arguments.file)
    with ExitStack() as stack:
        file = _copy(arguments.file, stack)
        total = sum(1 for _ in read_jobs(file, name, format))  # a bad line fails before any job
        if not total:
            raise ValueError(f"{name} has no prompts.")
        to_run, to_label = itertools.tee(read_jobs(file, name, format))
        pool = stack.enter_context(Pool(arguments.jobs, **client_options(arguments)))
        replies = pool.map(
            _Jobs(to_run, total),
            on_permission_request=functools.partial(_deny, screen),
            retries=arguments.retries,
            checkpoint=arguments.checkpoint,
            # On a terminal the lines show the progress, and a bar would be torn by them.
            progress=False if arguments.quiet or sys.stdout.isatty() else None,
        )
        failures, first = 0, ""
        for reply, job in zip(stack.enter_context(closing(replies)), to_label, strict=True):
            label = {key: job[key] for key in ("line", "id", "prompt")}
            screen.write_json({**label, **to_dict(reply)})
            if reply.error:
                failures += 1
                first = first or f"line {job['line']}: {explain(reply.error)}"
    if failures:
        screen.complain(f"{failures} of {total} jobs failed. The first is on {first}")
    return SOME_FAILED if failures else 0


def _deny(screen: Screen, request: PermissionRequest) -> bool:
    name = request.tool_name
    screen.complain(f"Denied {name}: a batch asks nobody. To allow it, pass --auto-approve {name}.")
    return False


class _Jobs:
    """Lazy, but with a length for the progress bar."""

    def __init__(self, lines: Iterator[Json], total: int) -> None:
        self._lines, self._total = lines, total

    def __iter__(self) -> Iterator[Job]:
        return (Job(line["prompt"], files=line["files"]) for line in self._lines)

    def __len__(self) -> int:
        return self._total


def _copy(path: str, stack: ExitStack) -> TextIO:
    """The input is read twice, and may be a pipe, or a file that is edited during the run."""
    import shutil
    import tempfile

    if path == "-" and (sys.stdin is None or stdin_is_terminal()):
        raise ValueError("Nothing is piped in. Name a file of prompts.")
    copy: IO[bytes] = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    with open(os.dup(0) if path == "-" else path, "rb") as source:
        shutil.copyfileobj(source, copy)
    return stack.enter_context(io.TextIOWrapper(copy, encoding="utf-8-sig"))


def _at_least(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"expected {least} or more")
        return int(text)

    return number
