"""Turns the user's lists of tool names and kinds into one agent's tool names."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from .._data.options import Options


def named_tools(tools: Collection[str], kinds: Mapping[str, str]) -> list[str]:
    """The tools that a list of names and kinds stands for."""
    names = [tool for tool in tools if tool in kinds or tool not in kinds.values()]
    return list(dict.fromkeys([*names, *(name for name in kinds if kinds[name] in tools)]))


def hidden_tools(options: Options, kinds: Mapping[str, str]) -> list[str]:
    """The tools that `disallowed_tools` and `allowed_tools` take away."""
    allowed = kinds if options.allowed_tools is None else named_tools(options.allowed_tools, kinds)
    return named_tools(options.disallowed_tools, kinds) + [n for n in kinds if n not in allowed]
