"""Where a search by glob pattern can reach."""

from __future__ import annotations

import re

from .._base.json import Json

_LEAVES = re.compile(r"(^|[{,])([/\\~]|[A-Za-z]:)|\.\.")


def searched_paths(folder: str, pattern: str) -> list[str]:
    """The folder, and the root as well if the pattern could lead out of it."""
    return [folder, "/"] if _LEAVES.search(pattern) else [folder]


def searched_with(arguments: Json, pattern_key: str, cwd: str) -> list[str]:
    """The same for a tool that searches its `path`, or else the working folder."""
    return searched_paths(str(arguments.get("path") or cwd), str(arguments.get(pattern_key) or ""))
