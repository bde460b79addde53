"""Refuses tool names, hook matchers and MCP servers that would silently have no effect."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from .._data.enums import HookEventType, ToolKind
from .._transports.programs import can_start
from . import real_profiles
from .launcher import environment
from .profile import Launch, Profile, Site

if TYPE_CHECKING:
    from .._data.config import HookConfig

# One of a pattern's alternatives, with any groups inside it.
_ALTERNATIVE = re.compile(r"[\w.\[\\](?:\(.*?\)|[^|()])*")


def check_tool_names(profile: Profile) -> None:
    options = profile.options
    if not profile.tool_kinds:
        return
    known = {*ToolKind, *profile.tool_kinds, *(tool.name for tool in options.tools)}
    for name in (*options.disallowed_tools, *(options.allowed_tools or ())):
        # The user takes these for a guard.
        if name not in known and (_kind_elsewhere(name.__eq__) or not _may_be_mcp(profile, name)):
            raise _no_such_tool(profile, f"a tool list with {name!r}", name.__eq__)
    for name in options.auto_approve if profile.launched else ():
        # Another agent's name is harmless here, and a portable program lists several.
        if not (name in known or _kind_elsewhere(name.__eq__) or _may_be_mcp(profile, name)):
            raise _no_such_tool(profile, f"auto_approve= with {name!r}", name.__eq__)
    for event in (HookEventType.PRE_TOOL_USE, HookEventType.POST_TOOL_USE):
        for hook in options.hooks.get(event, ()):
            if not any(map(hook.matches, known)) and not _may_match_unlisted(profile, hook):
                raise _no_such_tool(profile, f"a {event} hook for {hook.matcher!r}", hook.matches)


def _may_be_mcp(profile: Profile, name: str) -> bool:
    has_servers = bool(profile.options.mcp_servers)
    return has_servers or name.startswith("mcp_") or profile.may_name_mcp_tool(name)


def _may_match_unlisted(profile: Profile, hook: HookConfig) -> bool:
    """The client is never told the names of MCP tools, nor those of a running agent's own."""
    is_foreign = _kind_elsewhere(hook.matches) is not None
    for start in _ALTERNATIVE.findall(hook.matcher):
        if start[0] in ".[\\":
            if profile.options.mcp_servers or not is_foreign:
                return True
        elif profile.may_name_mcp_tool(start) and not _kind_elsewhere(start.rstrip("$").__eq__):
            return True
    return not (profile.launched or is_foreign)


def _kind_elsewhere(matches: Callable[[str], bool]) -> str | None:
    """The kind of a tool that matches, on any agent."""
    tools = (tool for other in real_profiles() for tool in other.tool_kinds.items())
    return next((str(kind) for name, kind in tools if matches(name)), None)


def _no_such_tool(profile: Profile, what: str, matches: Callable[[str], bool]) -> Exception:
    kind = _kind_elsewhere(matches)
    advice = f"The kind {kind!r} works" if kind else f"The kinds {', '.join(ToolKind)} work"
    if profile.options.mcp_servers and not kind:
        [spelling] = profile.tool_names(profile.options.mcp_servers[0].name, "TOOL") or ["TOOL"]
        what += f" (it names MCP tools like {spelling})"
    return profile.refuse(f"{what}, as it is offered no such tool. {advice} on any agent.")


def check_mcp_commands(profile: Profile) -> None:
    """For an agent that starts on this machine. It would go on without such a server."""
    options = profile.options
    if profile.launched and not profile.program:  # the demo starts no servers
        return
    if not any(server.command is not None for server in options.mcp_servers):
        return
    agents_own = environment(profile.launch(Site()) if profile.launched else Launch([]), options)
    for server in options.mcp_servers:
        if server.command is None or (profile.expands_mcp_commands and "${" in server.command):
            continue
        variables = agents_own | server.env
        if "$" in server.env.get("PATH", "") or can_start(server.command, variables, options.cwd):
            continue
        # The command is not quoted, since a whole command line may hold a key.
        problem = (
            f"the MCP server {server.name!r}, as its command is no program on the agent's PATH or "
            "at that path from cwd=. Install it or give its full path, with any arguments in args."
        )
        if profile.launched:
            raise profile.refuse(problem)
        # A command line may start the agent elsewhere, such as in a container.
        options.log.warning("%s may be unable to start %s", profile.name, problem)
