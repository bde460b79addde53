"""Reads the file of `iflow-sync batch`: a prompt on each line, or JSON lines."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TextIO

from .._base.json import Json, loads

FORMATS = ("text", "jsonl")
_KEYS = ("prompt", "files", "id")


def format_of(name: str) -> str | None:
    return "jsonl" if os.path.splitext(name)[1].lower() in (".jsonl", ".ndjson", ".json") else None


def read_jobs(file: TextIO, name: str, format: str | None) -> Iterator[Json]:
    """Each job's `line`, `prompt`, `files` and `id`. With no format, the first line tells."""
    file.seek(0)
    try:
        for number, line in enumerate(file, 1):
            if "\0" in line:  # as in UTF-16 with no byte order mark
                raise ValueError(f"{name} is not UTF-8 text: line {number} has a NUL character.")
            if not (text := line.strip()):
                continue
            format = format or ("jsonl" if text.startswith('{"') or _is_object(text) else "text")
            try:
                job = _job(text) if format == "jsonl" else {"prompt": text}
            except ValueError as error:
                raise ValueError(f"{name}, line {number}: {error}") from None
            yield {"line": number, "id": None, "files": None, **job}
    except UnicodeDecodeError:
        raise ValueError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None


def _is_object(text: str) -> bool:
    with suppress(ValueError):
        return isinstance(loads(text), dict)
    return False


def _job(text: str) -> Json:
    advice = 'Write {"prompt": "..."} on each line, or pass --format text.'
    try:
        job: Any = loads(text)
    except ValueError as error:
        raise ValueError(f"this is not JSON ({getattr(error, 'msg', error)}). {advice}") from None
    if not isinstance(job, dict) or not isinstance(job.get("prompt"), str):
        raise ValueError(f'there is no text under "prompt". {advice}')
    if unknown := [key for key in job if key not in _KEYS]:
        raise ValueError(f"{unknown[0]!r} is not one of the keys ({', '.join(_KEYS)}).")
    files = job.get("files")
    paths = files if isinstance(files, list) else [] if files is None else [files]
    if not all(isinstance(path, str) for path in paths):
        raise ValueError('"files" is a path or a list of paths.')
    if isinstance(job.get("id"), (float, list, dict)):  # `loads` rounds integers over 64 bits
        job["id"] = json.loads(text)["id"]
    return job
