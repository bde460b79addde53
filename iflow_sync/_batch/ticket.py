"""Leave to start a job in an executor's worker: once, and only while the batch still wants it.

Dask runs a task again when its worker dies, and a process pool cannot cancel the calls that it has
put in its workers' queue. Every ticket is unique, too, or Dask would run equal jobs only once.
"""

from __future__ import annotations

import os
import sys
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any


class Ticket:
    """For an executor with which nothing is known to be shared, so it is always good."""

    def __init__(self) -> None:
        self._name = f"iflow_sync-{os.urandom(16).hex()}"

    def use(self) -> bool:
        """Whether it was still good."""
        return True

    def withdraw(self) -> None:
        self.use()


class _FileTicket(Ticket):
    def __init__(self) -> None:
        import tempfile

        descriptor, self._name = tempfile.mkstemp(prefix="iflow_sync-")
        os.close(descriptor)

    def use(self) -> bool:
        with suppress(FileNotFoundError):
            os.remove(self._name)
            return True
        return False

    def withdraw(self) -> None:
        with suppress(OSError):  # on Windows, if a worker is using it at this moment
            self.use()


class _DaskTicket(Ticket):
    """An event, which the scheduler keeps only while it is set."""

    def __init__(self, client: Any) -> None:
        super().__init__()
        self._event = sys.modules["distributed"].Event(self._name, client)
        if not self._is_connected():
            raise RuntimeError("The Dask client is closed. Give executor= an open one.")
        self._event.set()

    def _is_connected(self) -> bool:
        """A client that is closing takes calls and jobs, and may never answer."""
        return self._event.client.status not in ("closing", "closed")

    def use(self) -> bool:
        is_good: bool = self._event.is_set()
        self._event.clear()
        return is_good

    def withdraw(self) -> None:
        with suppress(Exception):  # the cluster is gone, which the job's future reports
            if self._is_connected():
                self._event.clear()


def ticket_for(executor: Executor) -> Ticket:
    def is_a(module: str, name: str) -> bool:
        return isinstance(executor, getattr(sys.modules.get(module), name, ()))

    if is_a("distributed.cfexecutor", "ClientExecutor"):
        return _DaskTicket(vars(executor)["_client"])  # the default client may be another's
    return _FileTicket() if is_a("concurrent.futures.process", "ProcessPoolExecutor") else Ticket()
