"""What makes two jobs the same job. A change here orphans the records of stored checkpoints."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping, Set
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import attrs

from .._options import Options
from .._schema import shape_of
from .task import Task

_ALWAYS = ("model", "system_prompt", "append_system_prompt", "state")
_NEVER = frozenset(
    ("api_key", "headers", "cwd", "log_level", "timeout", "connect_timeout", "idle_timeout")
)


def fingerprint(task: Task, settings: Options, folder: str) -> str:
    """`folder` is the checkpoint's, so that it can move together with the workspace."""
    given: Mapping[str, Any] = task.options
    names = (name for name in {*_ALWAYS, *task.own_options} - _NEVER if not name.startswith("on_"))
    cwd = settings.cwd
    if settings.remote is None:
        with suppress(ValueError):  # on another drive
            cwd = os.path.relpath(cwd, folder)
    facts = {
        "prompt": task.prompt.text,
        "files": [(os.path.basename(a.path), a.content) for a in task.prompt.attachments],
        "output": None if task.output is None else shape_of(task.output).schema,
        "cwd": PurePath(cwd).as_posix() if settings.protocol == "acp" else None,
        "agent": settings.agent if isinstance(settings.agent, str) else None,
        "options": {name: given[name] for name in names if given.get(name) is not None},
    }
    text = json.dumps(facts, sort_keys=True, default=_lasting_form)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _lasting_form(value: Any) -> Any:
    """A form that is the same in the next process, as an address in a `repr` is not."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):
        return sorted(map(_lasting_form, value), key=str)
    if callable(value):
        return getattr(value, "name", None) or getattr(value, "__name__", type(value).__name__)
    return attrs.asdict(value, recurse=False) if attrs.has(type(value)) else str(value)
