"""A blocking client for coding agents."""

__version__ = "0.1.0"

import importlib
from typing import TYPE_CHECKING, Any

from ._base.errors import (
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
from ._client import Client, close_idle_agents, query
from ._data.enums import (
    HookEventType,
    MessageType,
    PermissionMode,
    Status,
    StopReason,
    ToolCallStatus,
    ToolKind,
)
from ._data.messages import (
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
from ._data.reply import Reply
from ._data.values import AgentInfo, Diff, HistoryEntry, PlanEntry, Question, SessionInfo, Usage
from ._run import Run

# These are imported on first use, so that a short script starts sooner.
if TYPE_CHECKING:
    from ._agents.remote import SSH, Docker
    from ._batch.job import Job
    from ._data.config import CommandConfig, HookConfig, MCPServerConfig, Prices, SubAgentConfig
    from ._data.serialise import to_dict
    from ._pool import Pool
    from ._tools.definition import Tool, tool
else:
    _LAZY = {
        "._agents.remote": ("SSH", "Docker"),
        "._batch.job": ("Job",),
        "._data.config": (
            "CommandConfig",
            "HookConfig",
            "MCPServerConfig",
            "Prices",
            "SubAgentConfig",
        ),
        "._pool": ("Pool",),
        "._data.serialise": ("to_dict",),
        "._tools.definition": ("Tool", "tool"),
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
