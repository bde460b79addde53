"""Our end of a pipe to a child, which another thread can interrupt or close."""

from __future__ import annotations

import os
import select
import sys
import threading
from io import FileIO
from typing import IO

_LARGEST_PIPE = 1024 * 1024


class Pipe:
    """One thread reads or writes. Any thread may interrupt or close.

    Windows cannot poll a pipe. There a blocked call returns when the child's job ends.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._files = [file]
        self._in_use = threading.Lock()  # keeps the descriptor's number from being reused
        self._closing = False
        self._left_to_drain = _LARGEST_PIPE
        if sys.platform != "win32":
            alarm, trigger = os.pipe()
            self._trigger = FileIO(trigger, "w")
            self._files += [FileIO(alarm), self._trigger]
            os.set_blocking(file.fileno(), False)
            self._poll = select.poll()
            self._poll.register(file, select.POLLIN if file.readable() else select.POLLOUT)
            self._poll.register(alarm, select.POLLIN)

    def read(self, size: int) -> bytes:
        """Wait for bytes. Once interrupted, return what the pipe holds and then nothing."""
        try:
            with self._in_use:
                if self._closing or self._left_to_drain <= 0:
                    return b""
                both_ready = sys.platform != "win32" and len(self._poll.poll()) == 2
                data = self._file.read(size) or b""
                if both_ready:  # another holder of the pipe might write for ever
                    self._left_to_drain -= len(data)
                return data
        finally:
            if self._closing:
                self.close()

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            with self._in_use:
                while rest := rest[self._file.write(rest) or 0 :]:
                    if sys.platform != "win32":
                        self._poll.poll()
                        if self._trigger.closed:
                            raise BrokenPipeError
        finally:
            if self._closing:
                self.close()

    def write_now(self, data: bytes, counts: list[int]) -> None:
        """Write what fits without blocking, and add the number of bytes to `counts`."""
        if sys.platform != "win32":
            try:
                with self._in_use:
                    counts.extend(map(os.write, [self._file.fileno()], [data]))
            finally:
                if self._closing:
                    self.close()

    def interrupt(self) -> None:
        if sys.platform != "win32":
            self._trigger.close()

    def close(self) -> None:
        """Close now, or have the thread that is using the pipe do so on its way out."""
        self._closing = True
        self.interrupt()
        if self._in_use.acquire(blocking=False):
            try:
                self.close_descriptors()
            finally:
                self._in_use.release()

    def close_descriptors(self) -> None:
        for file in self._files:
            file.close()
