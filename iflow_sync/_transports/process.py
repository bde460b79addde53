"""An agent's process, from its start to the end of its whole tree."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING

from .._base import fork as _fork
from .._base.errors import AgentConnectionError, AgentNotFoundError
from .._base.threads import Latch, join, spawn
from .pipe import Pipe
from .programs import command_line
from .watchdog import Watchdog

if TYPE_CHECKING:
    import psutil

    from .tree import Tree

_GRACE = 2.0
_TIME_TO_LEAVE = 0.25  # between the end of stdin and SIGTERM
_TAIL_BYTES = 16 * 1024
_QUOTED_LINES = 10
_QUOTED_CHARACTERS = 2000

# A fork in the middle of a start would keep pipes open that it does not know about.
_starting = threading.RLock()
if sys.platform == "win32":
    # A console of its own, which Ctrl-C does not reach. 4 is CREATE_SUSPENDED.
    _CREATION_FLAGS = subprocess.CREATE_NO_WINDOW | 4
else:
    _CREATION_FLAGS = 0
    os.register_at_fork(
        before=_starting.acquire,
        after_in_parent=_starting.release,
        after_in_child=_starting.release,
    )


class Process:
    """A child in its own session. When it exits or is closed, its descendants are ended.

    Its environment is `env` and one variable, `IFLOW_SYNC_TREE_<random>`, that marks the tree.
    With `pipes=False` there is no stdin, and stdout joins the tail of stderr.
    """

    stdin: Pipe | None
    stdout: Pipe | None

    def __init__(
        self,
        command: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: str,
        pipes: bool = True,
        scratch: str | None = None,
    ) -> None:
        self._mark = f"IFLOW_SYNC_TREE_{os.urandom(8).hex().upper()}"
        self._tail = b""
        self._grace = _GRACE
        self._exited = Latch()
        self._callbacks: list[Callable[[], object]] = []
        self._ending = threading.RLock()  # reentrant, since a finalizer may call close()
        self._ended = self._forked = False
        self._tree: Tree | None = None
        self._threads: list[threading.Thread] = []
        self._pipes: list[Pipe] = []
        self._cleanup = ExitStack()
        with _starting:
            try:
                self._launch(command, env, cwd, pipes, scratch and os.path.abspath(scratch))
                _fork.watch(self)
                self._listener = spawn("stderr", self._collect_stderr)
                self._threads += [self._listener, spawn("process", self._await_exit)]
            except BaseException:
                self._cleanup.close()
                self._close_pipes()
                raise

    def _launch(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        cwd: str,
        pipes: bool,
        scratch: str | None,
    ) -> None:
        if scratch:
            self._cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
        line = command_line(command, env)
        self._name = os.path.basename(command[0])
        if not os.path.isdir(cwd):
            raise AgentConnectionError(f"The agent cannot start in {cwd!r}: no such folder.")
        try:
            self._watchdog = Watchdog(self._mark, scratch)
            self._cleanup.callback(self._watchdog.dismiss)
            self._child = child = subprocess.Popen(
                line,
                bufsize=0,
                stdin=subprocess.PIPE if pipes else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if pipes else subprocess.STDOUT,
                cwd=cwd,
                env={**env, self._mark: "1"},
                start_new_session=True,
                creationflags=_CREATION_FLAGS,
            )
            self.pid = child.pid
            self._cleanup.callback(self._reap)
            self._watchdog.watch(child.pid)
            if sys.platform == "win32":
                from .windows_job import Job

                self._cleanup.callback(Job(child.pid).close)
            self._pipes += (
                Pipe(file) for file in (child.stdin, child.stdout, child.stderr) if file
            )
        except FileNotFoundError as error:
            raise AgentNotFoundError(
                f"{self._name} could not be run. Install the interpreter that its first line names."
            ) from error
        except OSError as error:
            raise AgentConnectionError(f"{self._name} could not be started: {error}") from error
        self.stdin, self.stdout = self._pipes[:2] if pipes else (None, None)

    @property
    def alive(self) -> bool:
        return not self._forked and not self._exited.is_set

    def on_exit(self, callback: Callable[[], object]) -> None:
        """Call `callback()` once, as soon as the launched process has exited."""
        self._callbacks.append(callback)
        if self._exited.is_set:
            self._run_callbacks()

    def wait(self, timeout: float | None) -> bool:
        """Whether the launched process exits within `timeout` seconds."""
        return self._forked or self._exited.wait(timeout)

    def exit_error(self) -> AgentConnectionError:
        """What happened to the process, with the end of its stderr."""
        if not self.alive:
            join(self._listener, 1)
        status, tail = self._child.returncode, self._tail
        if len(tail) > _TAIL_BYTES:
            tail = tail.partition(b"\n")[2].strip() or tail[-_TAIL_BYTES:]
        stderr = tail.decode(errors="replace")
        message = f"The agent ({self._name}) {_describe(status)}."
        if quote := "\n".join(stderr.strip().splitlines()[-_QUOTED_LINES:]):
            message += f" Its last output:\n{quote[-_QUOTED_CHARACTERS:]}"
        return AgentConnectionError(message, exit_status=status, stderr=stderr)

    def members(self) -> list[psutil.Process]:
        """The living processes of the whole tree."""
        return [] if self._ended else self._find_tree().members()

    def memory(self) -> int:
        """The resident memory of the whole tree, in bytes."""
        return 0 if self._ended else self._find_tree().memory()

    def close(self, grace: float = _GRACE) -> None:
        """End the whole tree. What ignores SIGTERM is killed after `grace` seconds."""
        if self._forked or sys.is_finalizing():  # at exit, the watchdog takes over
            return
        self._grace = grace
        if self.stdin and self.alive:
            self._find_tree().members()  # while each child can still be traced to its parent
            self.stdin.close()
            self.wait(min(grace, _TIME_TO_LEAVE))
        self._end_tree(grace)
        for thread in self._threads:
            join(thread, 1)
        self._close_pipes()

    def after_fork(self) -> None:
        self._forked = self._ended = True
        self._child.returncode = self._child.returncode or 0  # it is not this process's child
        self._watchdog.let_go()
        for pipe in self._pipes:
            pipe.close_descriptors()

    def _find_tree(self) -> Tree:
        from .tree import Tree

        if self._tree is None:
            self._tree = Tree(self.pid, self._mark, self._watchdog.pid)
        return self._tree

    def _end_tree(self, grace: float) -> None:
        if self._ended:
            return
        # Outside the lock, so that a short grace need not wait for another thread's long one.
        self._find_tree().end(grace)
        with self._ending:
            self._cleanup.close()
            self._ended = True

    def _reap(self) -> None:
        self._child.kill()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(1)

    def _close_pipes(self) -> None:
        for pipe in self._pipes:
            pipe.close()

    def _collect_stderr(self) -> None:
        for data in iter(partial(self._pipes[-1].read, _TAIL_BYTES), b""):
            self._tail = (self._tail + data)[-_TAIL_BYTES - 1 :]  # one more byte shows a cut

    def _await_exit(self) -> None:
        self._child.wait()
        for pipe in self._pipes:
            pipe.interrupt()
        self._exited.set()
        try:
            self._run_callbacks()
        finally:
            # Now, because later the leader's id could name someone else's session.
            self._end_tree(self._grace if sys.platform != "win32" else 0)

    def _run_callbacks(self) -> None:
        while True:
            try:
                callback = self._callbacks.pop(0)  # atomic, so each runs once
            except IndexError:
                return
            callback()


def _describe(status: int | None) -> str:
    if status is None:
        return "closed its input or output, but is still running"
    if status >= 0:
        return f"exited with status {status}"
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-status).name}"
    return f"was killed by signal {-status}"
