"""Lets whatever owns a descriptor, thread or lock disown it in a forked child."""

from __future__ import annotations

import os
import weakref
from typing import Protocol


class ForkAware(Protocol):
    def after_fork(self) -> None:
        """Runs in the child. It must take no lock, and leave the parent undisturbed."""


_owners: weakref.WeakSet[ForkAware] = weakref.WeakSet()


def watch(owner: ForkAware) -> None:
    """Call `owner.after_fork()` in every child that is forked while the owner lives."""
    _owners.add(owner)


def _disown() -> None:
    for owner in list(_owners):
        owner.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
