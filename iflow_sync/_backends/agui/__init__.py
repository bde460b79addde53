"""AG-UI 1.0: one POST per run, answered with a stream of events."""

from .thread import Thread as create

__all__ = ["create"]
