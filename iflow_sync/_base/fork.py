"""Lets whatever owns a descriptor, thread or lock disown it in a forked child."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from typing import Protocol


class ForkAware(Protocol):
    def after_fork(self) -> None:
        """Runs in the child. It must take no lock, and leave the parent undisturbed."""


_owners: weakref.WeakSet[ForkAware] = weakref.WeakSet()


def watch(owner: ForkAware) -> None:
    """Call `owner.after_fork()` in every child that is forked while the owner lives."""
    _owners.add(owner)


def _forget_imports_under_way() -> None:
    """Let the child begin afresh what other threads were importing, or it would wait for ever.

    The library imports on first use, so a fork can come in the middle. Python offers no public
    way to its module locks; a test pins this one.
    """
    locks = getattr(sys.modules.get("_frozen_importlib"), "_module_locks", {})
    for name, reference in list(locks.items()):
        if getattr(reference(), "owner", None) == threading.get_ident():
            continue
        locks.pop(name, None)
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            for loaded in [each for each in sys.modules if f"{each}.".startswith(f"{name}.")]:
                del sys.modules[loaded]


def _disown() -> None:
    _forget_imports_under_way()
    for owner in list(_owners):
        owner.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
