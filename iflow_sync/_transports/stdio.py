"""Newline-delimited messages over a child's stdin and stdout."""

from __future__ import annotations

from .._base.errors import IFlowError
from .duplex import PATIENCE, READ_SIZE, Duplex
from .framing import Lines
from .process import Process


class StdioTransport(Duplex):
    """Talks to a process, and closes it when the connection ends."""

    def __init__(self, process: Process, *, max_message_size: int) -> None:
        if process.stdin is None or process.stdout is None:
            raise ValueError("The process was started without pipes.")
        self._process, self._stdin, self._stdout = process, process.stdin, process.stdout
        self._drained = False
        super().__init__(Lines(max_message_size).feed, keepalive=None)

    def _encode(self, message: bytes) -> bytes:
        return message + b"\n"

    def _read(self) -> bytes:
        if self._drained:
            return b""
        data = self._stdout.read(READ_SIZE)
        self._drained = not data
        return data or b"\n"  # the last line may lack its end

    def _write(self, data: bytes) -> None:
        self._stdin.write(data)

    def _write_now(self, data: bytes, counts: list[int]) -> None:
        self._stdin.write_now(data, counts)

    def _loss(self) -> IFlowError:
        self._process.wait(PATIENCE)  # a pipe closes just before the exit status is known
        return self._process.exit_error()

    def _let_peer_finish(self) -> None:
        self._process.close()

    def _interrupt(self) -> None:
        self._stdin.interrupt()
        self._stdout.interrupt()

    def _release(self) -> None:
        self._stdin.close()
        self._stdout.close()
