"""What this library's own server and client add to AG-UI.

`metadata` is free for any server to use, so whatever has another shape there is passed over.
"""

from __future__ import annotations

from contextlib import suppress

from attrs import evolve

from ..._base.errors import IFlowError, IncompleteReplyError
from ..._base.failures import classify
from ..._base.json import Json
from ..._data.enums import StopReason, ToolCallStatus, ToolKind
from ..._data.messages import PermissionRequest
from .. import chat_events
from ..http import MALFORMED

GATEWAY = "iflowSyncGateway"
"""In the metadata of `RUN_STARTED`: a `DELETE` cancels the thread's turn."""
JOINER = "IFlow-Sync-Joiner"
"""The header of a client that was given its thread's id, and so may lack the earlier messages."""


def _told(wire: Json) -> Json:
    metadata = wire.get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def is_gateway(started: Json) -> bool:
    return _told(started).get(GATEWAY) is True


def kind(call: Json) -> str:
    told = _told(call).get("kind")
    return ToolKind(told) if told in list(ToolKind) else ToolKind.OTHER


def status(result: Json) -> str:
    told = _told(result).get("status")
    if told in (ToolCallStatus.FAILED, ToolCallStatus.CANCELLED):
        return ToolCallStatus(told)
    return ToolCallStatus.FAILED if "error" in result else ToolCallStatus.COMPLETED


def described(request: PermissionRequest, interrupt: Json) -> PermissionRequest:
    """The request with all that is told of it. Its call may have been streamed with less."""
    with suppress(*MALFORMED):
        if "call_id" in (told := _told(interrupt)):
            whole = chat_events.permission_request(told, request.agent_info)
            return evolve(whole, id=request.id)
    return request


def denied(last: Json, own: list[PermissionRequest]) -> list[PermissionRequest]:
    with suppress(*MALFORMED):
        return chat_events.other_denials(_told(last), own)
    return []


def cut_reason(failed: Json) -> str | None:
    """The stop reason, if a `RUN_ERROR` is an answer that was refused or cut short."""
    told = _told(failed).get("stop_reason")
    is_cut = failed.get("code") == IncompleteReplyError.__name__ and told != StopReason.END_TURN
    return StopReason(told) if is_cut and told in list(StopReason) else None


def error(failed: Json) -> IFlowError:
    message, code = failed["message"], failed.get("code")
    body = {**_told(failed), "error": code, "code": code, "message": message}
    return chat_events.named_error(body) or classify(message, code=code)
