"""Requests about the conversations that an agent has stored."""

from __future__ import annotations

from ..._base.deadline import Deadline
from ..._base.errors import AgentError, IFlowError, ProtocolError, SessionNotFoundError
from ..._base.json import Json
from ..._data.values import SessionInfo
from .link import Link
from .rpc import NOT_FOUND


def load(link: Link, params: Json, deadline: Deadline) -> Json:
    """Open a stored conversation. The agent replays it first, if it can."""
    profile, replays = link.profile, link.capabilities.get("loadSession")
    if not replays and not link.can("resume"):
        raise profile.refuse("session_id=.")
    advice = (
        f"{profile.name} has no conversation {params['sessionId']!r} for {params['cwd']}. "
        "Check session_id= and cwd=. Most agents store one only once it has had a prompt."
    )
    try:
        opened = link.call_for_object(
            "session/load" if replays else "session/resume", params, deadline
        )
    except AgentError as error:
        if error.code == NOT_FOUND or profile.means_unknown_session(error):
            raise SessionNotFoundError(advice, code=error.code, data=error.data) from None
        raise
    if not profile.was_found(opened):
        raise SessionNotFoundError(advice)
    return opened


def listing(link: Link, cwd: str, deadline: Deadline) -> list[SessionInfo]:
    if not link.can("list"):
        raise link.profile.refuse("list_sessions().")
    found, params = [], {"cwd": cwd}
    while True:
        page = link.call_for_object("session/list", params, deadline)
        found += [
            SessionInfo(info["sessionId"], *map(info.get, ("title", "cwd", "updatedAt")))
            for info in page.get("sessions") or ()
        ]
        if not page.get("nextCursor"):
            return found
        if not deadline.remaining():
            raise deadline.error("session/list")
        params["cursor"] = page["nextCursor"]


def delete(link: Link, session_id: str, deadline: Deadline) -> None:
    profile = link.profile
    if (method := profile.delete_method(link.capabilities)) is None:
        raise profile.refuse("delete_session().")
    try:
        if profile.was_deleted(
            link.call_for_object(method, profile.delete_params(session_id), deadline)
        ):
            return
    except AgentError as error:
        if error.code != NOT_FOUND:
            raise
    raise SessionNotFoundError(f"There is no conversation {session_id!r}.")


def copy(link: Link, session_id: str | None, deadline: Deadline) -> str | None:
    """Fork a conversation, and return the id under which the copy can be loaded.

    `None` stands for one that has had no prompt: it is not stored, and any new one is its copy.
    """
    profile = link.profile
    if (method := profile.fork_method(link.capabilities)) is None:
        raise profile.refuse("fork().")
    if session_id is None:
        return None
    params = {"sessionId": session_id, **profile.session_params([])}
    copy_id = profile.forked_id(link.call_for_object(method, params, deadline))
    if not isinstance(copy_id, str) or not copy_id:
        raise ProtocolError("The agent's copy of the session has no id.")
    link.agent.held.add(copy_id)
    free(link, copy_id)  # it is opened anew, with tools of its own
    return copy_id


def free(link: Link, session_id: str) -> bool:
    """Ask the agent to drop a conversation from its memory, if it can. This does not wait."""
    held = link.agent.held

    def on_response(response: Json | IFlowError) -> None:
        if isinstance(response, dict) and "result" in response:
            held.discard(session_id)

    if method := link.profile.close_method(link.capabilities):
        link.connection.request(method, {"sessionId": session_id}, on_response)
    return method is not None
