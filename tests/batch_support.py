"""What the tests of batches share. Workers in other processes import it too."""

import os
from contextlib import ExitStack
from dataclasses import dataclass

import psutil

from iflow_sync import Pool
from iflow_sync.testing import Echo, ScriptedAgent, ToolCall


@dataclass
class Place:
    worker: int
    agents: list[int]


def where() -> Place:
    """Name this process and its scripted agents."""
    children = psutil.Process().children()
    command = os.environ["SCRIPTED_AGENT"]
    return Place(os.getpid(), [c.pid for c in children if " ".join(c.cmdline()) == command])


def end_this_worker(request):
    os._exit(1)


def held_until(event):
    return [ToolCall("wait", output=lambda: str(event.wait(100))), Echo()]


def scripted_pools(tmp_path):
    """A fixture that makes an agent, and a pool over it."""
    with ExitStack() as stack:

        def make(*turns, size=2, options=None, **faults):
            agent = stack.enter_context(ScriptedAgent(*turns, **faults))
            pool = Pool(size, agent=agent.command, cwd=tmp_path, **options or {})
            return agent, stack.enter_context(pool)

        yield make
