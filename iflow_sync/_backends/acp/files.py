"""Serves the agent's `fs/*` requests, inside the allowed folders only."""

from __future__ import annotations

import itertools
import os

from ..._base.json import Json
from ..._data.enums import PermissionMode
from ..._data.options import Options
from ..._turns.gate import Gate

READ, WRITE = "fs/read_text_file", "fs/write_text_file"


def real(path: str, options: Options) -> str:
    return os.path.realpath(os.path.join(options.cwd, path.replace("\0", "")))


def serve(method: str, params: Json, options: Options, gate: Gate) -> Json:
    """Return the result, or raise `OSError` or `ValueError` with what to tell the agent."""
    path = real(params["path"], options)
    folders = options.file_allowed_dirs
    if gate.place(path, (options.cwd, *options.add_dirs) if folders is None else folders) is None:
        raise PermissionError(f"{params['path']} is outside the allowed folders")
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"{params['path']} is not a regular file")
    if method == READ:
        _check_size(os.path.getsize(path), options)
        first, limit = max(0, (params.get("line") or 1) - 1), params.get("limit")
        with open(path, encoding="utf-8", newline="") as file:
            lines = itertools.islice(file, first, None if limit is None else first + limit)
            return {"content": "".join(lines)}
    if options.file_read_only or gate.mode == PermissionMode.PLAN:
        raise PermissionError("files are read-only in this conversation")
    data = params["content"].encode()
    _check_size(len(data), options)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "wb") as target:
        target.write(data)
    return {}


def _check_size(size: int, options: Options) -> None:
    if size > options.file_max_size:
        raise ValueError(f"{size} bytes is more than file_max_size={options.file_max_size}")
