"""Finds the IPython shell that this program runs in, without importing IPython."""

from __future__ import annotations

import sys
from typing import Any


def running_shell() -> Any:
    """IPython's shell, or `None`."""
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


def in_notebook() -> bool:
    """Whether the shell is a kernel's, and not a terminal's."""
    return hasattr(running_shell(), "kernel")
