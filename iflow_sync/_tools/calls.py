"""One call of a Python tool: permission, arguments, and the run on the caller's thread."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._data.callbacks import Callbacks
from .._data.messages import PermissionRequest
from .._schemas.json_schema import Mismatch
from .._turns.consulting import ask_permission, consult
from .._turns.gate import Refusal, names
from .._turns.turn import Turn
from .definition import Tool
from .results import ToolResult, failure, result_of

_STOPPED = failure("The call was stopped before the tool gave a result.")


def call_tool(
    turn: Turn, call_id: str, name: str, arguments: Any, respond: Callable[[ToolResult], None]
) -> Callable[[], None]:
    """Start a call without blocking, and return what keeps the tool from starting after all.

    `respond` is called once, on any thread, and must not block.
    """
    options = turn.options
    specs = {spec.name: spec for spec in options.tools}
    arguments = {} if arguments is None else arguments
    if name not in specs:
        respond(failure(f"There is no tool {name!r}. There are: {', '.join(specs)}."))
        return lambda: None
    if not isinstance(arguments, dict):
        respond(failure(f"The arguments of {name} must be a JSON object."))
        return lambda: None
    is_withdrawn = False

    def run(user: Callbacks) -> ToolResult:
        return _STOPPED if is_withdrawn else _run(turn, user.tools[name], arguments)

    def on_decision(allowed: bool) -> None:
        if allowed:
            consult(turn, run, respond, _STOPPED)
        elif is_withdrawn or turn.stopping or turn.reply is not None:
            respond(_STOPPED)
        else:
            respond(denial(name))

    def withdraw() -> None:
        nonlocal is_withdrawn
        is_withdrawn = True
        deny()

    request = PermissionRequest(call_id, name, title=name, input=arguments)
    verdict: Refusal | bool | None = None if specs[name].needs_approval else True
    if names(options.disallowed_tools, request):
        verdict = Refusal("disallowed_tools= names it")
    deny = ask_permission(turn, request, on_decision, verdict)
    return withdraw


def denial(name: str) -> ToolResult:
    return failure(f"Permission to use {name} was denied. Go on without it.")


def _run(turn: Turn, tool: Tool, arguments: Any) -> ToolResult:
    try:
        try:
            checked = tool.checked(arguments)
        except Mismatch as mismatch:
            return failure(f"Invalid arguments for {tool.name}: {mismatch}")
        return result_of(tool.execute(checked))
    except Exception as error:
        result = failure(f"{type(error).__name__}: {error}")
        turn.options.log.warning("The tool %s failed: %r", tool.name, result.text[:500])
        return result
