"""The offline agent behind `agent="demo"`: `python -m iflow_sync.testing.demo`, on stdio."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
import threading
from collections.abc import Iterator

from ._connection import Connection
from ._script import Conversation, Script
from ._steps import Delay, Plan, Step, Text, Thought, ToolCall

_TASKS = ("List the folder", "Ask to check Python's version", "Write the answer")
_COMMAND = [sys.executable, "--version"]
_MAX_NAMES = 20
_MAX_PROMPT = 500
_WORDS_PER_CHUNK = 4
_CHUNK_DELAY = 0.015


class _Demo(Script):
    def next_turn(self, conversation: Conversation, prompt: str) -> Iterator[Step]:
        yield Thought("I have no model, so I follow the same script for every prompt.")
        yield _plan(done=0)
        listing, listed = _list_folder(conversation.cwd)
        yield ToolCall(
            "list_directory",
            {"path": conversation.cwd},
            kind="read",
            title=_TASKS[0],
            locations=[conversation.cwd],
            output=listing,
            status="completed" if listed else "failed",
        )
        yield _plan(done=1)
        version = ""

        def check_version() -> str:
            nonlocal version
            version = subprocess.check_output(_COMMAND, stdin=subprocess.DEVNULL, text=True).strip()
            return version

        yield ToolCall(
            "run_command",
            {"command": shlex.join(_COMMAND)},
            kind="execute",
            title="Check Python's version",
            ask=True,
            output=check_version,
        )
        yield _plan(done=2)
        words = re.findall(r"\s*\S+", _answer(prompt, listing, listed, version))
        for start in range(0, len(words), _WORDS_PER_CHUNK):
            yield Text("".join(words[start : start + _WORDS_PER_CHUNK]))
            yield Delay(_CHUNK_DELAY)
        yield _plan(done=3)


def _plan(done: int) -> Plan:
    statuses = ["completed"] * done + ["in_progress"] + ["pending"] * len(_TASKS)
    return Plan(zip(_TASKS, statuses, strict=False))


def _list_folder(folder: str) -> tuple[str, bool]:
    try:
        with os.scandir(folder) as entries:
            names = sorted(entry.name + "/" * os.path.isdir(entry) for entry in entries)
    except OSError as error:
        return _printable(str(error)), False
    lines = [_printable(name) for name in names[:_MAX_NAMES]]
    if len(names) > _MAX_NAMES:
        lines.append(f"... and {len(names) - _MAX_NAMES} more")
    return "\n".join(lines) or "(empty)", True


def _printable(line: str) -> str:
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)


def _quote(text: str) -> str:
    """Fence text so that nothing in it is taken for Markdown or a terminal's escape."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return "\n".join([f"{fence}text", *map(_printable, text.splitlines()), fence])


def _answer(prompt: str, listing: str, listed: bool, version: str) -> str:
    outcome = (
        f"was allowed, and it printed `{version}`" if version else "was denied, so nothing ran"
    )
    return "\n\n".join(
        [
            "**This is a scripted demo.** No model read your prompt, which was:",
            _quote(prompt[:_MAX_PROMPT] + "..." * (len(prompt) > _MAX_PROMPT)),
            "The working folder holds:" if listed else "I could not list the working folder:",
            _quote(listing),
            f"I asked to run `python --version`. That {outcome}. No file was changed.",
            "For real answers, choose an installed agent: `iflow-sync doctor` lists them.",
        ]
    )


class _Stdio:
    def __init__(self) -> None:
        self._writing = threading.Lock()

    def messages(self) -> Iterator[bytes]:
        return (line for line in sys.stdin.buffer if not line.isspace())

    def send(self, message: bytes, times: int) -> None:
        with self._writing:
            sys.stdout.buffer.write((message + b"\n") * times)
            sys.stdout.buffer.flush()

    def exit(self, status: int, stderr: str) -> None:
        print(stderr, end="", file=sys.stderr, flush=True)
        os._exit(status)

    def shutdown(self) -> None:
        # A write to a full pipe cannot be woken, and the client has left.
        os._exit(0)


if __name__ == "__main__":
    Connection(_Stdio(), _Demo()).serve()
