"""ACP v1, written once for WebSocket and stdio."""

from .session import Session as create

__all__ = ["create"]
