"""Where a search by glob pattern can reach."""

from __future__ import annotations

import re

_LEAVES = re.compile(r"(^|[{,])([/\\~]|[A-Za-z]:)|\.\.")


def searched_paths(folder: str, pattern: str) -> list[str]:
    """The folder, and the root as well if the pattern could lead out of it."""
    return [folder, "/"] if _LEAVES.search(pattern) else [folder]
