"""What makes two jobs the same job. A change here orphans the records of stored checkpoints."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from .._base.environment import variables
from .._data.options import Options
from .forms import Forms, type_form
from .task import Task

_NO_BEARING = frozenset(
    """timeout connect_timeout idle_timeout permission_timeout keep_warm log_level session_name
    max_message_size max_buffer_size auto_start_process process_start_port on_message on_tool_use
    on_tool_result on_usage on_error on_frame""".split()  # noqa: SIM905
)
_USER_CODE = ("tools", "on_permission_request", "on_question")
_FOLDER_LISTS = ("add_dirs", "file_allowed_dirs")
_CHOOSING_VARIABLES = ("IFLOW_SYNC_URL", "IFLOW_SYNC_AGENT")
_MODEL_VARIABLE = re.compile(r"(?i)_(model(_?name)?|base_?url)$")


class Fingerprints:
    """`folder` is the checkpoint's, so that it can move together with the workspace."""

    def __init__(
        self,
        options: Mapping[str, Any],
        settings: Options,
        output: Any,
        total: int | None,
        folder: str,
    ) -> None:
        self._folder = folder
        self._output = None if output is None else type_form(output)
        # Now, before a tool changes its own arguments. The batch's key may be rotated.
        names = options.keys() - {"api_key"}
        forms, inherited = Forms(is_exact=False), variables().items()
        self._shared = self._digests(names, options, settings, forms)
        self._agent = _digest(forms.of({k: v for k, v in inherited if k in _CHOOSING_VARIABLES}))
        self._model = _digest(forms.of({k: v for k, v in inherited if _MODEL_VARIABLE.search(k)}))
        self._so_far = _digest(total)

    def next(self, number: int, task: Task, settings: Options) -> str:
        """Call once for each job, in order."""
        forms = Forms(is_exact=True)
        own = self._digests(task.own_options, task.options, settings, forms)
        inherited = self._shared.keys() & task.options.keys() - task.own_options
        options = {name: self._shared[name] for name in inherited} | own
        if settings.url is None and settings.agent is None:
            options["inherited agent"] = self._agent
        if settings.url is None and settings.remote is None and settings.inherit_env:
            options["inherited model"] = self._model
        files = [(os.path.basename(a.path), a.content) for a in task.prompt.attachments]
        id = _digest([task.prompt.text, files, self._output, options])
        self._so_far = _digest([self._so_far, number, id])
        # What cannot be told apart by its content is known only by its place in the run.
        return self._so_far if forms.is_partial else id

    def _digests(
        self, names: Iterable[str], given: Mapping[str, Any], settings: Options, forms: Forms
    ) -> dict[str, str]:
        def value(name: str) -> Any:
            if name == "cwd":
                return self._place(settings.cwd, settings)
            if name in _FOLDER_LISTS:
                return [self._place(path, settings) for path in getattr(settings, name)]
            return given[name] if name in _USER_CODE else getattr(settings, name)

        counted = (n for n in names if n not in _NO_BEARING and given.get(n) is not None)
        return {name: _digest(forms.of_option(name, value(name))) for name in counted}

    def _place(self, path: str, settings: Options) -> str:
        if settings.remote is None:
            with suppress(ValueError):  # on another drive
                path = os.path.relpath(path, self._folder)
        return PurePath(path).as_posix()


def _digest(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]
