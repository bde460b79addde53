"""The keyword arguments of `Client`, `query` and `Pool`, as editors and type checkers see them."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

if TYPE_CHECKING:
    from ._agents.remote import Remote
    from ._base.errors import IFlowError
    from ._data.config import CommandConfig, MCPServerConfig, Prices, SubAgentConfig
    from ._data.messages import Message, PermissionRequest, ToolCallMessage, ToolResultMessage
    from ._data.values import Question, Usage
    from ._tools.definition import Tool

_Path = str | os.PathLike[str]
_F = TypeVar("_F", bound=Callable[..., Any])


class Keywords(TypedDict, total=False):
    agent: str | Sequence[_Path] | None
    url: str | None
    protocol: str | None
    headers: Mapping[str, str] | None
    auto_start_process: bool | None
    process_start_port: int | None
    remote: Remote | None
    session_id: str | None
    cwd: _Path | None
    model: str | None
    api_key: str | None
    base_url: str | None
    auth_method_id: str | None
    env: Mapping[str, str] | None
    inherit_env: bool
    system_prompt: str | None
    append_system_prompt: str | None
    allowed_tools: Iterable[str] | None
    disallowed_tools: Iterable[str] | None
    add_dirs: Iterable[_Path] | None
    max_turns: int | None
    max_tokens: int | None
    max_budget_usd: float | None
    prices: Prices | Mapping[str, float] | None
    thinking_budget: int | None
    session_name: str | None
    permission_mode: str | None
    auto_approve: Iterable[str] | None
    permission_timeout: float | None
    tools: Iterable[Tool | Callable[..., Any]] | None
    mcp_servers: Iterable[MCPServerConfig | Mapping[str, Any]] | Mapping[str, Any] | None
    agents: Iterable[SubAgentConfig | Mapping[str, Any]] | Mapping[str, Any] | None
    commands: Iterable[CommandConfig | Mapping[str, str]] | Mapping[str, str] | None
    hooks: Mapping[str, Any] | None
    file_access: bool
    file_allowed_dirs: Iterable[_Path] | None
    file_read_only: bool
    file_max_size: int
    state: Any
    log_level: int | str | None
    keep_warm: float
    max_message_size: int
    max_buffer_size: int
    connect_timeout: float | None
    idle_timeout: float | None
    timeout: float | None
    on_message: Callable[[Message], object] | None
    on_tool_use: Callable[[ToolCallMessage], object] | None
    on_tool_result: Callable[[ToolResultMessage], object] | None
    on_permission_request: Callable[[PermissionRequest], object] | None
    on_question: Callable[[Question], str | Sequence[str] | None] | None
    on_usage: Callable[[Usage], object] | None
    on_error: Callable[[IFlowError], object] | None
    on_frame: Callable[[dict[str, Any]], object] | None


def check_names(given: Iterable[str]) -> None:
    for name in given:
        if name not in Keywords.__annotations__:
            import difflib

            close = difflib.get_close_matches(
                name.replace("approval", "permission"), Keywords.__annotations__, n=1
            )
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise TypeError(f"There is no option {name!r}.{hint}")


def lists_options(function: _F) -> _F:
    """Spell out `**options` in the signature, which is where a notebook looks for completions."""
    signature = inspect.signature(function)
    *own, rest = signature.parameters.values()
    options = [
        inspect.Parameter(name, rest.KEYWORD_ONLY, default=...)
        for name in Keywords.__annotations__
        if name not in signature.parameters
    ]
    vars(function)["__signature__"] = signature.replace(parameters=own + options)
    return function
