"""Finds and ends every process that descends from an agent.

A process belongs to the tree if it is in the agent's session, carries the tree's mark in its
environment, or has a parent that belongs. The mark finds daemons, which leave both their session
and their parent.

The watchdog runs this file as a script, so it imports nothing from the package.
"""

from __future__ import annotations

import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

import psutil

_KILL_TIMEOUT = 2.0
_GRACE_FOR_ORPHANS = 1.0


class Tree:
    def __init__(self, leader: int, mark: str, elder: int) -> None:
        """`elder` is a process that started before the leader. Older ones are not examined."""
        self._leader, self._mark, self._elder = leader, mark, elder
        self._known: set[psutil.Process] = set()
        self._asked: set[psutil.Process] = set()

    def members(self) -> list[psutil.Process]:
        """The living members. They stay members even if their parent dies later."""
        born = 0.0
        with suppress(psutil.Error):
            born = psutil.Process(self._elder).create_time()
        found, children = [], defaultdict(list)
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process.create_time() >= born:
                    children[process.ppid()].append(process)
                    if process in self._known or self._belongs(process):
                        found.append(process)
        for process in found:  # the list grows while it is walked
            found += children.pop(process.pid, ())
        self._known = self._known.union(found)
        return _living(set(found))

    def memory(self) -> int:
        total = 0
        for process in self.members():
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total

    def end(self, grace: float) -> None:
        """Ask every member to stop, and kill what is left after `grace` seconds."""
        members = self.members()
        if not members:
            return
        _signal(members, self._ask_once, time.monotonic() + grace)
        deadline = time.monotonic() + _KILL_TIMEOUT
        while members := self.members():  # a member may fork before the signal reaches it
            if not _signal(members, psutil.Process.kill, deadline):
                return

    def _ask_once(self, process: psutil.Process) -> None:
        # Many programs take a second SIGTERM as an order to skip their clean-up.
        if process not in self._asked:
            self._asked.add(process)
            process.terminate()

    def _belongs(self, process: psutil.Process) -> bool:
        if sys.platform != "win32" and os.getsid(process.pid) == self._leader:
            return True
        return self._mark in process.environ()


def _living(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    living = []
    for process in processes:
        with suppress(psutil.Error):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                living.append(process)
    return living


def _signal(
    processes: list[psutil.Process], send: Callable[[psutil.Process], None], deadline: float
) -> bool:
    """Signal the processes, and say whether they ended before the deadline."""
    for process in processes:
        with suppress(psutil.Error):
            send(process)
    # psutil.wait_procs would take the leader's exit status, and wait for others' zombies.
    pause = 0.001
    while time.monotonic() < deadline:
        if not (processes := _living(processes)):
            return True
        time.sleep(pause)
        pause = min(pause * 2, 0.02)
    return False


if __name__ == "__main__":
    Tree(leader=int(sys.argv[2]), mark=sys.argv[1], elder=os.getppid()).end(_GRACE_FOR_ORPHANS)
