"""A checkpoint's file: private, held by one run at a time, and only ever added to."""

from __future__ import annotations

import os
import stat
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from .._base import fork as _fork
from .._base.json import dumps, loads

_FORMAT, _VERSION = "iflow_sync checkpoint", 1
_HEADER = dumps({"format": _FORMAT, "version": _VERSION}) + b"\n"
_LONGEST_HEADER = 4096


class Journal:
    def __init__(self, path: str) -> None:
        self.path = path
        self._writing = threading.Lock()
        with ExitStack() as files:
            self._writer = files.enter_context(open(path, "ab", 0, opener=_private))
            if not stat.S_ISREG(os.fstat(self._writer.fileno()).st_mode):
                raise ValueError(f"checkpoint= names {path}, which is not a regular file.")
            self._lock()
            self._reader = files.enter_context(open(path, "rb"))
            self._check_header()
            with suppress(PermissionError):  # some mounts have no modes
                os.chmod(path, 0o600)
            files.pop_all()
        _fork.watch(self)

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """Each line after the header, with its offset. Read them all before adding any."""
        self._reader.seek(0)
        offset = len(self._reader.readline())
        for line in self._reader:
            if not line.endswith(b"\n"):
                try:
                    loads(line)
                except ValueError:  # the run was killed in mid-write
                    self._writer.truncate(offset)
                    return
                self.add(b"\n")
            yield offset, line
            offset += len(line)
            if not line.endswith(b"\n"):
                return

    def line_at(self, offset: int) -> bytes:
        self._reader.seek(offset)
        return self._reader.readline()

    def add(self, data: bytes) -> None:
        with self._writing:
            rest = memoryview(data)
            while rest:
                rest = rest[self._writer.write(rest) :]

    def close(self) -> None:
        with self._reader, self._writer:
            if not self._writer.closed:
                os.fsync(self._writer.fileno())

    def after_fork(self) -> None:
        self._writer.close()  # or an executor's worker would keep the lock after this run died

    def _lock(self) -> None:
        """The system lets go when the file is closed, however the process ends."""
        try:
            if sys.platform == "win32":
                import msvcrt

                self._writer.seek(2**31 - 2)  # a locked byte cannot be read, so it is far away
                msvcrt.locking(self._writer.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(self._writer, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise ValueError(
                f"Another batch is using the checkpoint {self.path}. "
                "Wait for it, close it, or name another file."
            ) from None

    def _check_header(self) -> None:
        line = self._reader.readline(_LONGEST_HEADER)
        if _HEADER.startswith(line):  # whole, torn or not yet written
            self.add(_HEADER[len(line) :])
            return
        header = None
        with suppress(ValueError):
            header = loads(line)
        if not isinstance(header, dict) or header.get("format") != _FORMAT:
            raise ValueError(
                f"{self.path} is not a checkpoint, and is left as it is. Name another file."
            )
        if header.get("version") != _VERSION:
            raise ValueError(
                f"{self.path} is a checkpoint of version {header.get('version')!r:.20}, and this "
                f"release reads version {_VERSION}. Upgrade iflow_sync, or name another file."
            )


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0), 0o600)  # opening a FIFO would block
