"""Logging that hides keys and leaves the application's set-up alone."""

from __future__ import annotations

import functools
import logging

from .secrets import redact

_LONGEST_LINE = 4000


def _scrub(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage())[:_LONGEST_LINE], None
    return True


log = logging.getLogger("iflow_sync")
log.addFilter(_scrub)


@functools.cache
def logger_for(level: int | str | None) -> logging.Logger:
    """The application's `iflow_sync` logger or, given a level, a private one on stderr."""
    if level is None:
        return log
    private = logging.Logger("iflow_sync", level.upper() if isinstance(level, str) else level)
    private.addFilter(_scrub)
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s %(levelname)s %(message)s"))
    private.addHandler(handler)
    return private
