"""The process's environment variables."""

from __future__ import annotations

import os


def variables() -> dict[str, str]:
    """A copy. `os.environ.copy()` raises if another thread removes a variable meanwhile."""
    return {name: value for name in os.environ if (value := os.environ.get(name)) is not None}
