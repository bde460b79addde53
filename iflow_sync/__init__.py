"""A blocking client for coding agents."""

__version__ = "0.1.0"

import importlib
from typing import TYPE_CHECKING, Any

from ._client import Client, close_idle_agents, query
from ._enums import (
    HookEventType,
    MessageType,
    PermissionMode,
    Status,
    StopReason,
    ToolCallStatus,
    ToolKind,
)
from ._errors import (
    AgentConnectionError,
    AgentError,
    AgentNotFoundError,
    AgentTimeoutError,
    AuthError,
    ContextWindowError,
    IFlowError,
    IncompleteReplyError,
    OutputError,
    ProtocolError,
    RateLimitError,
    SessionNotFoundError,
    UnsupportedOptionError,
)
from ._messages import (
    AssistantMessage,
    ErrorMessage,
    Message,
    PermissionRequest,
    PlanMessage,
    StateMessage,
    TaskFinishMessage,
    ToolCallMessage,
    ToolResultMessage,
    UnknownMessage,
    UsageMessage,
    UserMessage,
)
from ._reply import Reply
from ._run import Run
from ._values import AgentInfo, Diff, HistoryEntry, PlanEntry, Question, SessionInfo, Usage

# These are imported on first use, so that a short script starts sooner.
if TYPE_CHECKING:
    from ._agents.remote import SSH, Docker
    from ._batch.job import Job
    from ._config import CommandConfig, HookConfig, MCPServerConfig, Prices, SubAgentConfig
    from ._pool import Pool
    from ._serialise import to_dict
    from ._tools import Tool, tool
else:
    _LAZY = {
        "._agents.remote": ("SSH", "Docker"),
        "._batch.job": ("Job",),
        "._config": ("CommandConfig", "HookConfig", "MCPServerConfig", "Prices", "SubAgentConfig"),
        "._pool": ("Pool",),
        "._serialise": ("to_dict",),
        "._tools": ("Tool", "tool"),
    }

    def __getattr__(name):
        for module, names in _LAZY.items():
            if name in names:
                return getattr(importlib.import_module(module, __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return [*globals(), *(name for names in _LAZY.values() for name in names)]


__all__ = [
    "SSH",
    "AgentConnectionError",
    "AgentError",
    "AgentInfo",
    "AgentNotFoundError",
    "AgentTimeoutError",
    "AssistantMessage",
    "AuthError",
    "Client",
    "CommandConfig",
    "ContextWindowError",
    "Diff",
    "Docker",
    "ErrorMessage",
    "HistoryEntry",
    "HookConfig",
    "HookEventType",
    "IFlowError",
    "IncompleteReplyError",
    "Job",
    "MCPServerConfig",
    "Message",
    "MessageType",
    "OutputError",
    "PermissionMode",
    "PermissionRequest",
    "PlanEntry",
    "PlanMessage",
    "Pool",
    "Prices",
    "ProtocolError",
    "Question",
    "RateLimitError",
    "Reply",
    "Run",
    "SessionInfo",
    "SessionNotFoundError",
    "StateMessage",
    "Status",
    "StopReason",
    "SubAgentConfig",
    "TaskFinishMessage",
    "Tool",
    "ToolCallMessage",
    "ToolCallStatus",
    "ToolKind",
    "ToolResultMessage",
    "UnknownMessage",
    "UnsupportedOptionError",
    "Usage",
    "UsageMessage",
    "UserMessage",
    "close_idle_agents",
    "query",
    "to_dict",
    "tool",
]


def load_ipython_extension(ipython: Any) -> None:
    """What `%load_ext iflow_sync` calls."""
    from . import notebook

    notebook.load_ipython_extension(ipython)
