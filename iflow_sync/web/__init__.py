"""Turns as server-sent events, and a gateway that serves an agent over HTTP."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ._agui_encoder import AGUIEncoder
from ._stream import SSE_HEADERS, EventStream, sse

if TYPE_CHECKING:
    from ._gateway import Gateway as Gateway

__all__ = ["SSE_HEADERS", "AGUIEncoder", "EventStream", "sse"]


def __getattr__(name: str) -> Any:
    if name != "Gateway":  # which needs an extra
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        from ._gateway import Gateway
    except ModuleNotFoundError as error:
        raise ImportError("The gateway needs: pip install 'iflow_sync[serve]'") from error
    return Gateway
