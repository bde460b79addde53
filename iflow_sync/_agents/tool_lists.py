"""Turns the user's lists of tool names and kinds into one agent's tool names."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from .._data.enums import ToolKind
from .._data.options import Options
from . import real_profiles
from .profile import Profile


def named_tools(tools: Collection[str], kinds: Mapping[str, str]) -> list[str]:
    """The tools that a list of names and kinds stands for."""
    names = [tool for tool in tools if tool in kinds or tool not in kinds.values()]
    return list(dict.fromkeys([*names, *(name for name in kinds if kinds[name] in tools)]))


def hidden_tools(options: Options, kinds: Mapping[str, str]) -> list[str]:
    """The tools that `disallowed_tools` and `allowed_tools` take away."""
    allowed = kinds if options.allowed_tools is None else named_tools(options.allowed_tools, kinds)
    return named_tools(options.disallowed_tools, kinds) + [n for n in kinds if n not in allowed]


def check_tool_lists(profile: Profile) -> None:
    """Refuse a name that this agent has no tool for, since the user takes it for a guard."""
    options = profile.options
    listed = (*options.disallowed_tools, *(options.allowed_tools or ()))
    if not listed or not profile.tool_kinds:
        return
    known = {*ToolKind, *profile.tool_kinds, *(tool.name for tool in options.tools)}
    for name in listed:
        if name in known or name.startswith("mcp_"):
            continue
        kinds = (other.tool_kinds[name] for other in real_profiles() if name in other.tool_kinds)
        kind = next(kinds, None)
        if kind or not options.mcp_servers:
            advice = f"The kind {kind!r} works" if kind else f"The kinds {', '.join(ToolKind)} work"
            raise profile.refuse(
                f"a tool list with {name!r}, as it is offered no such tool. {advice} on any agent."
            )
