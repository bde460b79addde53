"""What a turn yields."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from attrs import Factory, field, frozen

from .._base.errors import IFlowError
from .enums import MessageType, ToolCallStatus, ToolKind
from .values import AgentInfo, Diff, PlanEntry, Usage

ToolContent = tuple[str | Diff | dict[str, Any], ...]


@frozen(weakref_slot=False)
class Message:
    """The base of all messages. `agent_info` is set on those of a sub-agent."""

    type: ClassVar[MessageType]
    agent_info: AgentInfo | None = field(default=None, kw_only=True, repr=False)

    @property
    def agent_id(self) -> str | None:
        return self.agent_info.agent_id if self.agent_info else None


@frozen(weakref_slot=False)
class AssistantMessage(Message):
    """A piece of the answer (`text`) or of the reasoning (`thought`); the other is empty."""

    type = MessageType.ASSISTANT
    text: str = ""
    thought: str = ""

    @property
    def chunk(self) -> AssistantMessage:
        return self


_set_text, _set_thought = (vars(AssistantMessage)[name].__set__ for name in ("text", "thought"))
_set_agent_info = vars(Message)["agent_info"].__set__


def answer_piece(text: str) -> AssistantMessage:
    """`AssistantMessage(text)` in two thirds of the time, for the path of every streamed chunk."""
    message = object.__new__(AssistantMessage)
    _set_text(message, text)
    _set_thought(message, "")
    _set_agent_info(message, None)
    return message


@frozen
class _ToolMessage(Message):
    id: str
    tool_name: str
    label: str = ""
    kind: str = ToolKind.OTHER
    status: str = ToolCallStatus.PENDING
    input: dict[str, Any] = Factory(dict)


@frozen
class ToolCallMessage(_ToolMessage):
    """The agent calls a tool."""

    type = MessageType.TOOL_CALL

    def finished(self, status: str, content: ToolContent = ()) -> ToolResultMessage:
        """The result message of this call."""
        call = self.id, self.tool_name, self.label, self.kind, status, self.input
        return ToolResultMessage(*call, content, agent_info=self.agent_info)


@frozen
class ToolResultMessage(_ToolMessage):
    """A tool call has ended. `content` holds text, diffs, and other blocks as they came."""

    type = MessageType.TOOL_RESULT
    content: ToolContent = ()

    @property
    def text(self) -> str:
        return "\n".join(part for part in self.content if isinstance(part, str))

    @property
    def diffs(self) -> tuple[Diff, ...]:
        return tuple(part for part in self.content if isinstance(part, Diff))


@frozen
class PermissionRequest(Message):
    """The agent asks whether it may run the tool call `id`."""

    type = MessageType.PERMISSION_REQUEST
    id: str
    tool_name: str
    kind: str = ToolKind.OTHER
    title: str = ""
    input: dict[str, Any] = Factory(dict)
    paths: tuple[str, ...] = ()
    diffs: tuple[Diff, ...] = ()
    _decide: Callable[[bool], bool] | None = field(default=None, eq=False, repr=False)
    _is_open: Callable[[], bool] | None = field(default=None, eq=False, repr=False)

    @property
    def diff(self) -> str | None:
        """The proposed changes as one unified diff."""
        return "\n".join(map(str, self.diffs)) or None

    def allow(self) -> bool:
        """Allow this one call. False if the request was already settled."""
        return self._decide is not None and self._decide(True)

    def deny(self) -> bool:
        """Refuse the call. False if the request was already settled."""
        return self._decide is not None and self._decide(False)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy is a record of the request; only the original can answer it.
        asked = self.id, self.tool_name, self.kind, self.title, self.input, self.paths, self.diffs
        return _recorded_request, (asked, self.agent_info)


def _recorded_request(asked: tuple[Any, ...], agent_info: AgentInfo | None) -> PermissionRequest:
    return PermissionRequest(*asked, agent_info=agent_info)


@frozen
class PlanMessage(Message):
    """The agent's whole plan as it now stands."""

    type = MessageType.PLAN
    entries: tuple[PlanEntry, ...]


@frozen
class UsageMessage(Message):
    """The totals of the turn, just before its end."""

    type = MessageType.USAGE
    usage: Usage


@frozen
class UserMessage(Message):
    """The agent's echo of something that the user said."""

    type = MessageType.USER
    text: str


@frozen(slots=False, getstate_setstate=True)
class StateMessage(Message):
    """The whole shared state after a change. Messages share its unchanged parts: do not edit it."""

    type = MessageType.STATE
    state: Any

    @classmethod
    def deferred(cls, build: Callable[[], Any]) -> StateMessage:
        """A message whose state costs nothing until it is read."""
        message = cls(build)
        vars(message)["_build"] = vars(message).pop("state")
        return message

    def __getattr__(self, name: str) -> Any:
        if name != "state":
            raise AttributeError(f"'StateMessage' object has no attribute {name!r}")
        return self._build()


@frozen
class ErrorMessage(Message):
    """The turn failed. The iterator raises the error next."""

    type = MessageType.ERROR
    error: IFlowError

    @property
    def code(self) -> int | str | None:
        return self.error.code

    @property
    def message(self) -> str:
        return str(self.error)


@frozen
class TaskFinishMessage(Message):
    """The last message of a turn."""

    type = MessageType.TASK_FINISH
    stop_reason: str


@frozen
class UnknownMessage(Message):
    """Something that has no class of its own, such as a new update or a status notice."""

    type = MessageType.UNKNOWN
    raw: Any
