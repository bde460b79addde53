"""How agents spell the names of MCP servers and tools for a model."""

from __future__ import annotations

import re


def plain(name: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_-]", "_", name)
