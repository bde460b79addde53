"""Runs the user's hook commands. Each gets its data as JSON on stdin."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from .._base import json as _json
from .._base.deadline import SLICE, Deadline
from .._data.config import HookConfig
from .._data.enums import HookEventType
from .._data.messages import (
    Message,
    PermissionRequest,
    TaskFinishMessage,
    ToolCallMessage,
    ToolResultMessage,
)
from .._data.options import Options

_AboutTool = PermissionRequest | ToolCallMessage | ToolResultMessage
_QUOTED_BYTES = 2000


class TurnHooks:
    """The hooks of one turn, run by the thread that reads it."""

    def __init__(
        self,
        options: Options,
        session_id: Callable[[], str | None],
        denied: Sequence[PermissionRequest],
        is_running: Callable[[], bool],
    ) -> None:
        self._options = options
        self._session_id = session_id
        self._denied = denied
        self._is_running = is_running
        self._checked: dict[str, tuple[dict[str, Any], str | None]] = {}
        self._sub_agents: dict[str | None, str] = {}

    def before(self, tool: PermissionRequest | ToolCallMessage) -> str | None:
        """How PreToolUse failed, if it did. A call that is also asked about runs it once."""
        given, failure = self._checked.get(tool.id, (None, None))
        if given != tool.input:
            failure = self._run(HookEventType.PRE_TOOL_USE, tool, is_wanted=self._is_running)
            self._checked[tool.id] = tool.input, failure
        return failure

    def on_message(self, message: Message) -> None:
        if message.agent_info:
            self._sub_agents[message.agent_info.task_id] = message.agent_info.agent_id
        if isinstance(message, ToolCallMessage):
            if message.id not in self._checked:
                self.before(message)
        elif isinstance(message, ToolResultMessage):
            self._checked.pop(message.id, None)
            if all(request.id != message.id for request in self._denied):
                self._after(message)
        elif isinstance(message, TaskFinishMessage):
            self._run(HookEventType.STOP, stop_reason=message.stop_reason)

    def _after(self, result: ToolResultMessage) -> None:
        response = {"status": result.status, "text": result.text}
        self._run(HookEventType.POST_TOOL_USE, result, tool_response=response)
        # A sub-agent that used no tool shows only in the arguments of the call that started it.
        if result.id in self._sub_agents or "subagent_type" in result.input:
            self._run(HookEventType.SUBAGENT_STOP, agent_id=self._sub_agents.pop(result.id, None))

    def _run(self, event: str, tool: _AboutTool | None = None, **facts: Any) -> str | None:
        return run_hooks(event, self._options, self._session_id(), tool, **facts)


def run_hooks(
    event: str,
    options: Options,
    session_id: str | None,
    tool: _AboutTool | None = None,
    is_wanted: Callable[[], bool] = lambda: True,
    **facts: Any,
) -> str | None:
    """Run the event's matching hooks in order, until one fails. Say how it failed."""
    data = {"hook_event_name": event, "session_id": session_id, "cwd": options.cwd, **facts}
    if tool is not None:
        data.update(tool_name=tool.tool_name, tool_kind=tool.kind, tool_input=tool.input)
    for hook in options.hooks.get(event, ()):
        applies = tool is None or hook.matches(tool.tool_name) or hook.matches(tool.kind)
        if applies and (failure := _run(hook, _json.dumps(data), options, is_wanted)):
            options.log.warning("A %s hook %s", event, failure)
            return f"a {event} hook {failure}"
    return None


def _run(
    hook: HookConfig, data: bytes, options: Options, is_wanted: Callable[[], bool]
) -> str | None:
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
            limit = Deadline(hook.timeout, "")
            while (status := process.poll()) is None:
                if not is_wanted():
                    return "was stopped"
                if not limit.remaining():
                    return f"took more than {hook.timeout:g} s"
                with suppress(subprocess.TimeoutExpired):
                    process.wait(min(SLICE, limit.remaining()))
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
