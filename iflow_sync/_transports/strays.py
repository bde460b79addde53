"""Tells the programs that a shell command left running from an agent's own helpers."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

import psutil

from .process import Process


def has_strays(agent: Process, *, is_idle: bool) -> bool:
    """A stray has outlived its shell, or is a job with a process group of its own.

    A command that is under way has such a group too, so that counts only in an idle agent.
    """
    members = {member.pid: member for member in agent.members()}
    for pid in members.keys() - {agent.pid}:
        with suppress(psutil.Error, OSError):
            if members[pid].ppid() not in members:
                return True
            if sys.platform != "win32" and is_idle and os.getpgid(pid) != agent.pid:
                return True
    return False
