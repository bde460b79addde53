"""One call of a Python tool: permission, arguments, and the run on the caller's thread."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ._callbacks import Callbacks
from ._gate import Refusal, names
from ._json_schema import Mismatch
from ._messages import PermissionRequest
from ._tool_results import ToolResult, failure, result_of
from ._turn import Turn

_STOPPED = "The turn was stopped before the tool gave a result."


def call_tool(
    turn: Turn, call_id: str, name: str, arguments: Any, respond: Callable[[ToolResult], None]
) -> None:
    """Start a call, without blocking. `respond` is called once, on any thread, and must not block."""
    options = turn.options
    spec = next((spec for spec in options.tools if spec.name == name), None)
    arguments = {} if arguments is None else arguments
    if spec is None:
        known = ", ".join(spec.name for spec in options.tools)
        return respond(failure(f"There is no tool {name!r}. There are: {known}."))
    if not isinstance(arguments, dict):
        return respond(failure(f"The arguments of {name} must be a JSON object."))

    def on_decision(allowed: bool) -> None:
        if allowed:
            turn.consult(functools.partial(_run, turn, name, arguments), respond, failure(_STOPPED))
        elif turn.stopping or turn.reply is not None:
            respond(failure(_STOPPED))
        else:
            respond(failure(f"Permission to use {name} was denied. Go on without it."))

    request = PermissionRequest(call_id, name, title=name, input=arguments)
    verdict: Refusal | bool | None = None if spec.needs_approval else True
    if names(options.disallowed_tools, request):
        verdict = Refusal("disallowed_tools= names it")
    turn.ask_permission(request, on_decision, verdict)


def _run(turn: Turn, name: str, arguments: Any, user: Callbacks) -> ToolResult:
    tool = user.tools[name]
    try:
        try:
            checked = tool.checked(arguments)
        except Mismatch as mismatch:
            return failure(f"Invalid arguments for {name}: {mismatch}")
        return result_of(tool.execute(checked))
    except Exception as error:
        result = failure(f"{type(error).__name__}: {error}")
        turn.options.log.warning("The tool %s failed: %r", name, result.text[:500])
        return result
