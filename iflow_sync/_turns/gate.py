"""The rules by which the client judges a permission request before anyone is asked."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Callable, Collection

from attrs import frozen

from .._data.enums import PermissionMode, ToolKind
from .._data.messages import PermissionRequest
from .._data.options import Options

READING = (ToolKind.READ, ToolKind.SEARCH)
HARMLESS = (*READING, ToolKind.FETCH, ToolKind.THINK, ToolKind.SWITCH_MODE)
_PADDING = re.compile(r"^[\s\ufeff]+|(?<![\s\ufeff])[\s\ufeff]+$")


@frozen
class Refusal:
    reason: str


class Gate:
    def __init__(self, options: Options) -> None:
        self._options = options
        self.mode = options.permission_mode
        self.protected: Collection[str] = ()
        """Names of files and folders in which an edit could switch the questions off."""
        self.real_paths: Callable[[list[str]], list[str] | None] = self._real_paths_here
        """Follows the links in paths as the agent's machine does. `None` if that is not known."""

    @property
    def hands_over(self) -> bool:
        """Whether open requests come out of `messages()`."""
        return self.mode == PermissionMode.MANUAL or self._options.hands_over

    def verdict(self, request: PermissionRequest) -> bool | Refusal:
        """True to allow, False to ask somebody, or why not."""
        if refusal := self._refusal(request):
            return refusal
        options = self._options
        if self.mode == PermissionMode.YOLO or names(options.auto_approve, request):
            return True
        edits = self.mode == PermissionMode.AUTO_EDIT and request.kind == ToolKind.EDIT
        if not request.paths or not (edits or request.kind in READING):
            return False
        workspace = (options.cwd, *options.add_dirs)
        places = (self.place(path, workspace) for path in request.paths)
        guarded = {".git", *self.protected} if edits else set()
        return all(place is not None and guarded.isdisjoint(place) for place in places)

    def _refusal(self, request: PermissionRequest) -> Refusal | None:
        options = self._options
        if names(options.disallowed_tools, request):
            return Refusal("disallowed_tools= names it")
        if options.allowed_tools is not None and not names(options.allowed_tools, request):
            return Refusal("allowed_tools= does not name it")
        if request.kind not in HARMLESS:
            if self.mode == PermissionMode.PLAN:
                return Refusal("permission_mode='plan' changes nothing")
            if options.file_read_only and request.kind != ToolKind.OTHER:
                return Refusal("file_read_only= is set")
        if (folders := options.file_allowed_dirs) is not None:
            writes = request.kind in (ToolKind.EDIT, ToolKind.DELETE, ToolKind.MOVE)
            outside = any(self.place(path, folders) is None for path in request.paths)
            if outside or (writes and not request.paths):
                return Refusal("it is not known to stay inside file_allowed_dirs=")
        return None

    def place(self, path: str, folders: Collection[str]) -> list[str] | None:
        """The lower-case parts of a path below `folders`, or `None` if it may lie outside them.

        Agents differ in whether they trim a path, and in whether they take out `..` before they
        follow links. Every one of those readings must lie inside.
        """
        trimmed = _PADDING.sub("", path)
        if "\0" in path or trimmed.startswith("~"):
            return None
        paths = posixpath if self._options.remote else os.path
        joined = {paths.join(self._options.cwd, spelling) for spelling in (path, trimmed)}
        roots = [paths.join(self._options.cwd, folder) for folder in folders]
        real = self.real_paths([*roots, *{*joined, *map(paths.normpath, joined)}])
        if real is None:
            return None
        real = [paths.normcase(found).rstrip(paths.sep) + paths.sep for found in real]
        prefixes, targets = real[: len(roots)], real[len(roots) :]
        parts: list[str] = []
        for target in targets:
            prefix = next(filter(target.startswith, prefixes), None)
            if prefix is None:
                return None
            parts += target[len(prefix) :].lower().split(paths.sep)
        return parts

    def _real_paths_here(self, paths: list[str]) -> list[str] | None:
        return None if self._options.remote else [os.path.realpath(path) for path in paths]


def names(tools: Collection[str], request: PermissionRequest) -> bool:
    """Whether a tool list names the request's tool, or its kind."""
    return request.kind in tools or request.tool_name in tools
