"""Recursive's HTTP API."""

from .session import Session as create

__all__ = ["create"]
