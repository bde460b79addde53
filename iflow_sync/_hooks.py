"""Runs the user's hook commands. Each gets its data as JSON on stdin."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from . import _json
from ._config import HookConfig
from ._messages import PermissionRequest, ToolCallMessage, ToolResultMessage
from ._options import Options

_QUOTED_BYTES = 2000


def run_hooks(
    event: str,
    options: Options,
    session_id: str | None,
    tool: PermissionRequest | ToolCallMessage | ToolResultMessage | None = None,
    **facts: Any,
) -> str | None:
    """Run the event's matching hooks in order, until one fails. Say how it failed."""
    data = {"hook_event_name": event, "session_id": session_id, "cwd": options.cwd, **facts}
    if tool is not None:
        data.update(tool_name=tool.tool_name, tool_kind=tool.kind, tool_input=tool.input)
    for hook in options.hooks.get(event, ()):
        applies = tool is None or hook.matches(tool.tool_name) or hook.matches(tool.kind)
        if applies and (failure := _run(hook, _json.dumps(data), options)):
            options.log.warning("A %s hook %s", event, failure)
            return f"a {event} hook {failure}"
    return None


def _run(hook: HookConfig, data: bytes, options: Options) -> str | None:
    import subprocess
    import tempfile

    is_local = options.remote is None
    # Files, not pipes: a hook may leave its input unread, or its output open in a child.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as output:
        given.write(data)
        given.seek(0)
        try:
            process = subprocess.Popen(
                hook.command,
                shell=isinstance(hook.command, str),
                stdin=given,
                stdout=output,
                stderr=output,
                env=options.environment if is_local else None,
                cwd=options.cwd if is_local and os.path.isdir(options.cwd) else None,
            )
        except OSError as error:
            return f"could not be started: {error}"
        try:
            status = process.wait(hook.timeout)
        except subprocess.TimeoutExpired:
            return f"took more than {hook.timeout:g} s"
        finally:
            if process.returncode is None:
                _kill_tree(process.pid)
                process.wait()
        output.seek(0)
        said = output.read(_QUOTED_BYTES).decode(errors="replace").strip()
    return f"exited with status {status}: {said}" if status else None


def _kill_tree(pid: int) -> None:
    import psutil

    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                process.kill()
