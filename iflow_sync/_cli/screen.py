"""All output: results on stdout, the rest on stderr, and none of it able to drive a terminal."""

from __future__ import annotations

import io
import itertools
import logging
import os
import stat
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .._base.json import dumps
from .._base.log import log
from .._base.threads import spawn
from .._dialogue.describe import CONTROLS, one_line, visible, without_controls
from .agent_options import with_flags

_TICK = 0.2
_QUIET_BEFORE_SPINNER = 0.4
_QUIET_BEFORE_BREAKING_A_LINE = 2.0


class Screen(logging.Handler):
    """Keeps the answer, notes, the library's warnings and a spinner out of each other's way."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", errors="replace")
        self.is_terminal = sys.stderr.isatty()
        # A pipe may end at the terminal, through `tee` or `head`. A file does not.
        self._is_to_file = stat.S_ISREG(os.fstat(1).st_mode)
        self._is_shared = os.path.sameopenfile(1, 2) or (self.is_terminal and not self._is_to_file)
        self._writing = threading.RLock()
        self._answer_is_open = self._is_mid_line = False
        self._label: str | None = None
        self._spinner_width = 0
        self._last_output = time.monotonic()
        self._closed_down = threading.Event()

    def __enter__(self) -> Screen:
        log.addHandler(self)
        if self.is_terminal:
            spawn("spinner", self._spin)
        return self

    def __exit__(self, *exception: object) -> None:
        log.removeHandler(self)
        with self._writing:
            self._closed_down.set()
            self._erase_spinner()

    def write(self, text: str) -> None:
        """Add to stdout."""
        if not self._is_to_file:
            text = without_controls(text)
        with self._writing:
            self._erase_spinner()
            self._answer_is_open = not text.endswith("\n")
            self._is_mid_line = self._answer_is_open and self._is_shared
            sys.stdout.write(text)
            sys.stdout.flush()

    def write_json(self, data: Any) -> None:
        """Add one line of JSON to stdout."""
        line = CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", dumps(data).decode())
        self.write(line + "\n")

    def end_answer(self) -> None:
        if self._answer_is_open:
            self.write("\n")

    def note(self, *lines: str, end: str = "\n") -> None:
        """Add whole lines to stderr."""
        with self._writing:
            self._erase_spinner()
            self._to_stderr("\n".join(map(visible, lines)) + end)

    def complain(self, message: str, *details: str) -> None:
        self.note(f"iflow-sync: {one_line(message)}")
        for detail in details:
            self.note(f"  {one_line(detail)}")

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # this may be one of the library's threads
            self.complain(with_flags(record.getMessage()))

    @contextmanager
    def waiting(self, label: str | None) -> Iterator[None]:
        """Show a sign of life on a terminal while nothing is written. `None` holds it off."""
        before = self._label
        try:
            self._relabel(label)
            yield
        finally:
            self._relabel(before)

    def _relabel(self, label: str | None) -> None:
        with self._writing:
            self._erase_spinner()
            self._label = label

    def _to_stderr(self, text: str) -> None:
        sys.stderr.write("\n" * self._is_mid_line + text)
        sys.stderr.flush()
        self._is_mid_line = False

    def _erase_spinner(self) -> None:
        self._last_output = time.monotonic()
        if self._spinner_width:
            # Two more, for the ^C that the terminal may have echoed.
            self._to_stderr("\r" + " " * (self._spinner_width + 2) + "\r")
            self._spinner_width = 0

    def _spin(self) -> None:
        for frame in itertools.cycle("|/-\\"):
            time.sleep(_TICK)
            with self._writing:
                if self._closed_down.is_set():
                    return
                quiet = time.monotonic() - self._last_output
                due = _QUIET_BEFORE_BREAKING_A_LINE if self._is_mid_line else _QUIET_BEFORE_SPINNER
                if self._label and quiet > due:
                    line = f"{frame} {self._label} {quiet:.0f} s"
                    self._spinner_width = len(line)
                    self._to_stderr("\r" + line)
