"""The structured values of options, and the plain forms in which users may give them."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from attrs import AttrsInstance, converters, field, fields_dict, frozen

from .enums import HookEventType, ToolKind
from .values import Usage

_C = TypeVar("_C", bound=AttrsInstance)
_NAME = re.compile(r"[\w][\w.-]*")


def words(value: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    """A list of strings; a single one is not taken for its letters."""
    items = [value] if isinstance(value, (str, os.PathLike)) else value
    return tuple(os.fsdecode(item) for item in items)


def tool_names(value: str | Iterable[str]) -> tuple[str, ...]:
    names = words(value)
    parts = [part for name in names for part in _names_within(name)]
    if parts != list(names):  # joined names would match no tool, and so guard nothing
        raise ValueError(f"give each name by itself, as in {parts}.")
    return names


def _names_within(name: str) -> list[str]:
    if "," in name:
        return [found for part in name.split(",") for found in _names_within(part.strip())]
    kinds = name.split()
    return kinds if kinds and set(kinds) <= set(ToolKind) else [name]


def pairs(value: Mapping[str, str] | Iterable[Mapping[str, str]] | None) -> dict[str, str]:
    """Variables or headers, from a mapping or a list of `{"name": ..., "value": ...}`."""
    if not isinstance(value, Mapping):
        try:
            value = {pair["name"]: pair["value"] for pair in value or ()}
        except (TypeError, KeyError):
            raise TypeError("expected a dict of names and their values.") from None
    for name, text in value.items():
        if not isinstance(text, (str, os.PathLike)):
            raise TypeError(f"The value of {name!r} must be a str, not {type(text).__name__}.")
    return {name: os.fspath(text) for name, text in value.items()}


def snake_case(name: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _command(value: str | Iterable[str | os.PathLike[str]]) -> str | tuple[str, ...]:
    if not value:
        raise ValueError("a hook's command is empty.")
    return value if isinstance(value, str) else words(value)


def _program(value: str | os.PathLike[str] | None) -> str | None:
    if isinstance(value, (list, tuple)):
        raise TypeError("an MCP server's command is one program. Put the rest in args.")
    return None if value is None else os.fsdecode(value)


def _seconds(_instance: object, _attribute: object, value: float) -> None:
    if not isinstance(value, (int, float)) or not value > 0:
        raise ValueError(f"a hook's timeout is a number of seconds above 0, not {value!r}.")


def _plain_name(_instance: object, _attribute: object, name: str) -> None:
    if not _NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not a usable name: use letters, digits, '_', '-' and '.'.")


@frozen
class MCPServerConfig:
    """An MCP server: a `command` to start, or a `url` (`type` is then `http` or `sse`)."""

    name: str = field(validator=_plain_name)
    command: str | None = field(default=None, converter=_program)
    args: tuple[str, ...] = field(default=(), converter=words, repr=False)
    env: dict[str, str] = field(default=None, converter=pairs, repr=False)
    url: str | None = field(default=None, repr=False)
    headers: dict[str, str] = field(default=None, converter=pairs, repr=False)
    type: str = field()

    @type.default
    def _by_address(self) -> str:
        return "stdio" if self.url is None else "http"

    def __attrs_post_init__(self) -> None:
        types = ("stdio",) if self.url is None else ("http", "sse")
        if (self.command is None) == (self.url is None) or self.type not in types:
            raise ValueError(
                f"MCP server {self.name!r} needs either a command, "
                "or a url with the type 'http' or 'sse'."
            )


@frozen
class SubAgentConfig:
    """A sub-agent that the agent may hand work to. No `allowed_tools` means all of them."""

    agent_type: str = field(validator=_plain_name)
    when_to_use: str
    system_prompt: str
    allowed_tools: tuple[str, ...] = field(default=(), converter=words)
    model: str | None = None


@frozen
class CommandConfig:
    """A prompt for `/name arguments`. `{{args}}` or `$ARGUMENTS` stands for the arguments."""

    name: str
    content: str


@frozen
class HookConfig:
    """A shell command, or an argument list, to run for the tools whose name or kind matches."""

    command: str | tuple[str, ...] = field(converter=_command)
    matcher: str = field(default="*")
    timeout: float = field(default=60, validator=_seconds)

    @matcher.validator
    def _is_pattern(self, _attribute: object, matcher: str) -> None:
        try:
            self.matches("")
        except re.error as error:
            raise ValueError(f"The matcher {matcher!r} is no regular expression: {error}") from None

    def matches(self, name: str) -> bool:
        return self.matcher in ("", "*") or re.fullmatch(self.matcher, name) is not None


def _price(value: float | str) -> float:
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"a price is 0 or more, not {value}.")
    return float(value)


@frozen
class Prices:
    """US dollars per million tokens. Cached input costs as much as other input by default."""

    input: float = field(converter=_price)
    output: float = field(converter=_price)
    cache_read: float | None = field(default=None, converter=converters.optional(_price))

    def cost(self, usage: Usage) -> float | None:
        """In US dollars, if the token counts are known."""
        if usage.input_tokens is None or usage.output_tokens is None:
            return None
        cached = usage.cache_read_input_tokens or 0
        return (
            (usage.input_tokens - cached) * self.input
            + cached * (self.input if self.cache_read is None else self.cache_read)
            + usage.output_tokens * self.output
        ) / 1e6


def _build(cls: type[_C], value: Any, **named: str) -> _C:
    """An instance as it is, or one from a mapping whose keys may be in camelCase."""
    if isinstance(value, cls):
        return value
    if not isinstance(value, Mapping):
        raise TypeError(f"Expected a {cls.__name__} or a dict, not {type(value).__name__}.")
    fields, known = {snake_case(key): value[key] for key in value}, fields_dict(cls)
    if unknown := [key for key in value if snake_case(key) not in known]:
        raise TypeError(f"there is no key {unknown[0]!r}. The keys are {', '.join(known)}.")
    return cls(**{**named, **fields})


def _named(cls: type[_C], key: str, value: Any) -> tuple[_C, ...]:
    if isinstance(value, Mapping):
        return tuple(_build(cls, config, **{key: name}) for name, config in value.items())
    return tuple(_build(cls, config) for config in value)


def mcp_servers(value: Any) -> tuple[MCPServerConfig, ...]:
    return _named(MCPServerConfig, "name", value)


def sub_agents(value: Any) -> tuple[SubAgentConfig, ...]:
    return _named(SubAgentConfig, "agent_type", value)


def commands(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        value = {command.name: command.content for command in _named(CommandConfig, "name", value)}
    return {name.removeprefix("/"): content for name, content in pairs(value).items()}


def prices(value: Any) -> Prices:
    return _build(Prices, value)


def hooks(value: Mapping[str, Any]) -> dict[str, tuple[HookConfig, ...]]:
    for event in value:
        if not isinstance(HookEventType.of(event), HookEventType):
            raise ValueError(f"{event!r} is not a hook event. Use {', '.join(HookEventType)}.")
    return {str(event): tuple(_hooks_in(given)) for event, given in value.items()}


def _hooks_in(value: Any, matcher: str = "*") -> Iterable[HookConfig]:
    if isinstance(value, str):
        yield HookConfig(value, matcher)
    elif isinstance(value, (list, tuple)):
        # Read as two commands, ["bash", "check.sh"] would run the agent's text as a script.
        if sum(isinstance(item, str) for item in value) > 1:
            raise ValueError(
                "a list of strings could be one command line or several commands. "
                "Give each hook as a HookConfig, such as HookConfig(['bash', 'check.sh'])."
            )
        for item in value:
            yield from _hooks_in(item, matcher)
    elif isinstance(value, HookConfig):
        yield value
    elif isinstance(value, Mapping) and "hooks" in value:  # as agents' settings files nest them
        yield from _hooks_in(value["hooks"], value.get("matcher", matcher))
    elif isinstance(value, Mapping):
        fields = {key: item for key, item in value.items() if (key, item) != ("type", "command")}
        yield _build(HookConfig, fields, matcher=matcher)
    else:
        raise TypeError(f"A hook is a command, a HookConfig or a dict, not {type(value).__name__}.")
