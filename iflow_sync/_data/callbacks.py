"""The user's code. Only a `Client` and its runs hold it, and only their callers run it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from attrs import Factory, define

if TYPE_CHECKING:
    from .._tools.definition import Tool

_Callback = Callable[[Any], Any] | None


@define(repr=False)
class Callbacks:
    on_message: _Callback = None
    on_tool_use: _Callback = None
    on_tool_result: _Callback = None
    on_permission_request: _Callback = None
    on_question: _Callback = None
    on_usage: _Callback = None
    on_error: _Callback = None
    on_frame: _Callback = None
    tools: dict[str, Tool] = Factory(dict)


Job = Callable[[Callbacks], object]
"""Work that a background thread hands to the thread that reads the turn."""
