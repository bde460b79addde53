"""What this process holds."""

import gc
import os
import sys
import threading
import time
from collections import Counter
from contextlib import suppress

import psutil

import iflow_sync

_PER_CONVERSATION = ("Client", "Conversation", "Turn", "Agent", "Process", "ToolServer")


def holdings():
    """A count of each thread, descriptor, process and conversation, once garbage is collected."""
    gc.collect()
    iflow_sync.close_idle_agents()
    process = psutil.Process()
    held = Counter(f"thread {thread.name}" for thread in threading.enumerate())
    held["descriptors"] = process.num_fds() if os.name == "posix" else 0
    for child in process.children():
        with suppress(psutil.Error):
            held[f"process {child.name()}"] += 1
    for kind in map(type, gc.get_objects()):
        if kind.__name__ in _PER_CONVERSATION and kind.__module__.startswith("iflow_sync"):
            held[f"object {kind.__name__}"] += 1
    return held


def left_over(before, seconds=15):
    """What is held beyond `before`, after it has had time to go."""
    deadline = time.monotonic() + seconds
    while (extra := holdings() - before) and time.monotonic() < deadline:
        time.sleep(0.1)
    return dict(extra)


def memory():
    return {"blocks": sys.getallocatedblocks(), "MiB": psutil.Process().memory_info().rss >> 20}
