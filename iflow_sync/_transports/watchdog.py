"""Ends an agent's tree and removes its scratch folder when this process dies, however it dies.

The watchdog is a shell that sleeps on a pipe whose other end only we hold. Python starts only
once that pipe closes. Windows needs a watchdog for the folder alone: a job ends the processes.
"""

from __future__ import annotations

import os
import subprocess
import sys
from contextlib import suppress

_SHELL_SCRIPT = """
scratch=$1; shift
read -r leader; read -r _
[ $# -gt 0 ] && "$@" "${leader:--1}"
[ -n "$leader" ] && kill -s KILL -- "-$leader"
[ -n "$scratch" ] && command -p rm -rf -- "$scratch"
"""
_RUN_TREE = (
    "import os, runpy, sys; sys.path += sys.argv.pop(1).split(os.pathsep); "
    "runpy.run_path(sys.argv.pop(1), run_name='__main__')"
)
# Files stay locked until the job's processes are gone, hence the retries.
_REMOVE_FOLDER = """
import os, shutil, sys, time
sys.stdin.read()
for _ in range(50):
    shutil.rmtree(sys.argv[1], ignore_errors=True)
    if not os.path.exists(sys.argv[1]):
        break
    time.sleep(0.1)
"""


class Watchdog:
    """Start it before the agent, so that the agent is never unwatched."""

    def __init__(self, mark: str, scratch: str | None) -> None:
        # In a frozen application, sys.executable is the application.
        has_python = sys.executable and not getattr(sys, "frozen", False)
        python = [sys.executable, "-I", "-S", "-c"]
        self._child: subprocess.Popen[bytes] | None = None
        if sys.platform != "win32":
            path = os.pathsep.join(os.path.abspath(folder) for folder in sys.path if folder)
            script = os.path.join(os.path.dirname(__file__), "tree.py")
            end_tree = [*python, _RUN_TREE, path, script, mark] if has_python else []
            shell = ["/bin/sh", "-c", _SHELL_SCRIPT, "iflow_sync-watchdog"]
            self._start([*shell, scratch or "", *end_tree])
        elif scratch and has_python:
            self._start([*python, _REMOVE_FOLDER, scratch])
        self.pid = self._child.pid if self._child else os.getpid()

    def _start(self, command: list[str]) -> None:
        needed = ("SYSTEMROOT", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")  # for Python to start
        self._child = subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=os.path.abspath(os.sep),
            env={name: os.environ[name] for name in needed if name in os.environ},
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )

    def watch(self, leader: int) -> None:
        if self._child and self._child.stdin:
            self._child.stdin.write(b"%d\n" % leader)

    def dismiss(self) -> None:
        if self._child:
            self._child.kill()
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(1)
            self.let_go()

    def let_go(self) -> None:
        """Close this process's end of the pipe, and forget the child."""
        if self._child and self._child.stdin:
            self._child.stdin.close()
            self._child.returncode = 0  # or Popen warns, in a fork, about a child that runs
