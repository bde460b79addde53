"""The vocabularies. Members are strings, and a value that is new on the wire passes through."""

from __future__ import annotations

from enum import Enum


class Word(str, Enum):
    __str__ = str.__str__

    def __repr__(self) -> str:
        return str.__repr__(self)

    @classmethod
    def of(cls, value: str) -> str:
        """The member with this value, or the value itself."""
        member = cls._value2member_map_.get(value)
        return member if isinstance(member, cls) else value


class MessageType(Word):
    ASSISTANT = "assistant"
    TOOL_CALL = "tool_call"
    TOOL_RESULT = "tool_result"
    PERMISSION_REQUEST = "permission_request"
    PLAN = "plan"
    USAGE = "usage"
    USER = "user"
    STATE = "state"
    ERROR = "error"
    TASK_FINISH = "task_finish"
    UNKNOWN = "unknown"


class ToolCallStatus(Word):
    PENDING = "pending"
    IN_PROGRESS = "in_progress"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


class ToolKind(Word):
    READ = "read"
    SEARCH = "search"
    EDIT = "edit"
    DELETE = "delete"
    MOVE = "move"
    EXECUTE = "execute"
    FETCH = "fetch"
    THINK = "think"
    SWITCH_MODE = "switch_mode"
    OTHER = "other"


class StopReason(Word):
    END_TURN = "end_turn"
    MAX_TOKENS = "max_tokens"
    MAX_TURN_REQUESTS = "max_turn_requests"
    MAX_BUDGET = "max_budget"
    REFUSAL = "refusal"
    DENIED = "denied"
    CANCELLED = "cancelled"
    ERROR = "error"


class PermissionMode(Word):
    DEFAULT = "default"
    AUTO_EDIT = "auto_edit"
    MANUAL = "manual"
    PLAN = "plan"
    YOLO = "yolo"


class Status(Word):
    IDLE = "idle"
    RUNNING = "running"
    WAITING_FOR_PERMISSION = "waiting_for_permission"
    ERROR = "error"


class HookEventType(Word):
    PRE_TOOL_USE = "PreToolUse"
    POST_TOOL_USE = "PostToolUse"
    STOP = "Stop"
    SUBAGENT_STOP = "SubagentStop"
    SET_UP_ENVIRONMENT = "SetUpEnvironment"
