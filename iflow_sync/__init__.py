"""A blocking client for coding agents."""

__version__ = "0.1.0"

from typing import Any

from ._agents.remote import SSH, Docker
from ._batch.job import Job
from ._client import Client, close_idle_agents, query
from ._config import CommandConfig, HookConfig, MCPServerConfig, Prices, SubAgentConfig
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
from ._pool import Pool
from ._reply import Reply
from ._run import Run
from ._serialise import to_dict
from ._tools import Tool, tool
from ._values import AgentInfo, Diff, HistoryEntry, PlanEntry, Question, SessionInfo, Usage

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
