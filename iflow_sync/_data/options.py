"""A conversation's settings, checked once and then read by every layer."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Container, Mapping
from typing import TYPE_CHECKING, Any

from attrs import NOTHING, Factory, define, field, fields_dict

from .._base.environment import variables
from .._base.errors import UnsupportedOptionError
from .._base.log import logger_for
from .._base.secrets import Secrets, secret_values
from .enums import PermissionMode

if TYPE_CHECKING:
    from logging import Logger

    from .._agents.remote import Remote
    from .._tools.definition import ToolSpec
    from .config import HookConfig, MCPServerConfig, Prices, SubAgentConfig

PROTOCOLS = ("acp", "recursive", "agui", "chat")
MEBIBYTE = 1 << 20

# The client carries these out by itself, or they choose the other end, so nothing refuses them.
_UNIVERSAL = frozenset(
    """url protocol headers auto_approve permission_timeout commands hooks prices log_level
    keep_warm max_message_size max_buffer_size connect_timeout idle_timeout timeout""".split()  # noqa: SIM905
)
# Without these no program is found or runs; all but the first two are Windows'.
_ESSENTIAL = ("PATH", "HOME", "PATHEXT", "SYSTEMROOT", "COMSPEC", "USERPROFILE", "APPDATA", "TEMP")
_NONE_IS_NO_LIMIT = ("connect_timeout", "idle_timeout", "permission_timeout")


@define(kw_only=True, slots=False, eq=False, repr=False)
class Options:
    """Holds no user code, so that the threads that hold it cannot keep a `Client` alive."""

    agent: str | tuple[str, ...] | None = None
    url: str | None = None
    protocol: str = "acp"
    headers: dict[str, str] = Factory(dict)
    auto_start_process: bool | None = None
    process_start_port: int | None = None
    remote: Remote | None = None
    session_id: str | None = None
    cwd: str = ""
    model: str | None = None
    api_key: str | None = None
    base_url: str | None = None
    auth_method_id: str | None = None
    env: dict[str, str] = Factory(dict)
    inherit_env: bool = True
    system_prompt: str | None = None
    append_system_prompt: str | None = None
    allowed_tools: tuple[str, ...] | None = None
    disallowed_tools: tuple[str, ...] = ()
    add_dirs: tuple[str, ...] = ()
    max_turns: int | None = None
    max_tokens: int | None = None
    max_budget_usd: float | None = None
    prices: Prices | None = None
    thinking_budget: int | None = None
    session_name: str | None = None
    permission_mode: str = PermissionMode.DEFAULT
    auto_approve: tuple[str, ...] = ()
    permission_timeout: float | None = 300
    tools: tuple[ToolSpec, ...] = ()
    mcp_servers: tuple[MCPServerConfig, ...] = ()
    agents: tuple[SubAgentConfig, ...] = ()
    commands: dict[str, str] = Factory(dict)
    hooks: dict[str, tuple[HookConfig, ...]] = Factory(dict)
    file_access: bool = False
    file_allowed_dirs: tuple[str, ...] | None = None
    file_read_only: bool = False
    file_max_size: int = 10 * MEBIBYTE
    state: Any = None
    log_level: int | str | None = None
    keep_warm: float = 60
    max_message_size: int = 128 * MEBIBYTE
    max_buffer_size: int = 256 * MEBIBYTE
    connect_timeout: float | None = 60
    idle_timeout: float | None = 600
    timeout: float | None = None

    given: frozenset[str] = frozenset()
    """The options that the user set to something that has an effect."""
    callbacks: frozenset[str] = frozenset()
    """The names of the callbacks that the user gave."""
    secrets: Secrets | None = None
    pool: str | None = None
    """Marks the conversations of one `Pool`, which share agents only with each other."""
    is_given_up: Callable[[], bool] = field(default=lambda: False, init=False)
    """Whether the conversation has been closed, for the steps that come before its agent."""
    has_media: bool = False
    """A prompt has an image or a sound, which some agents must know when they start."""
    hands_over: bool = False
    """Requests that the gate leaves open come out of `messages()`, whatever the mode."""

    @property
    def log(self) -> Logger:
        return logger_for(self.log_level)

    @functools.cached_property
    def environment(self) -> dict[str, str]:
        """The variables that an agent or a hook starts from."""
        if self.remote is not None:
            return dict(self.env)
        if self.inherit_env:
            return variables() | self.env
        return {name: value for name in _ESSENTIAL if (value := os.getenv(name))} | self.env

    def refuse_all_but(self, supported: Container[str], other_end: str) -> None:
        """Raise for each option that the user gave and `other_end` would ignore."""
        refused = sorted(name for name in self.given - _UNIVERSAL if name not in supported)
        if refused:
            raise UnsupportedOptionError(
                f"{other_end} would ignore {', '.join(f'{name}=' for name in refused)}, and the "
                "client cannot enforce that. Leave it out, or choose an agent that supports it."
            )


def parse(keywords: Mapping[str, Any], callbacks: frozenset[str]) -> Options:
    """Check and normalise a user's options. `None` stands for the default."""
    values: dict[str, Any] = {
        name: value if value is None else _convert(name, value)
        for name, value in keywords.items()
        if value is not None or name in _NONE_IS_NO_LIMIT
    }
    given = frozenset(name for name, value in values.items() if _has_effect(name, value))
    if "remote" in values:  # what runs elsewhere is gone after close(), unless the user asks
        values.setdefault("keep_warm", 0)
    options = Options(**values, given=given, callbacks=callbacks)
    if options.protocol == "acp":
        options.permission_mode = permission_mode(options.permission_mode)
    if options.permission_mode == PermissionMode.MANUAL and "on_permission_request" in callbacks:
        raise UnsupportedOptionError(
            "permission_mode='manual' hands requests to messages(), so on_permission_request= "
            "would never be called. Leave one out."
        )
    if options.remote is None:
        _resolve_folders(options)
    elif not hasattr(options.remote, "working_folder"):
        raise TypeError("Bad remote=: expected SSH(...) or Docker(...).")
    elif refused := sorted(given & {"tools", "file_access"}):
        raise UnsupportedOptionError(
            f"{refused[0]}= is served on this machine, which an agent behind remote= cannot use. "
            "Leave it out, or give that agent mcp_servers= that it can reach."
        )
    else:
        for name in ("add_dirs", "file_allowed_dirs"):
            if any(path.startswith("~") for path in getattr(options, name) or ()):
                raise ValueError(
                    f"Bad {name}=: '~' is not expanded with remote=. "
                    "Give the absolute path there, or one that is relative to cwd=."
                )
    options.secrets = Secrets(options.api_key, *_embedded_secrets(options))
    return options


def timeout(value: float) -> float:
    return float(_convert("timeout", value))


def permission_mode(name: str) -> PermissionMode:
    try:
        return PermissionMode(name)
    except ValueError:
        raise ValueError(
            f"There is no permission_mode {name!r}. Use {', '.join(PermissionMode)}; "
            "to approve chosen tools, use auto_approve=."
        ) from None


def _has_effect(name: str, value: Any) -> bool:
    if name == "permission_mode":  # a server may have a mode that is also called "default"
        return True
    default = fields_dict(Options)[name].default
    return bool(value != ({} if getattr(default, "factory", NOTHING) is dict else default))


def _resolve_folders(options: Options) -> None:
    def folder(option: str, path: str) -> str:
        path = os.path.abspath(os.path.expanduser(path))
        is_local = options.url is None or options.auto_start_process
        if is_local and not os.path.isdir(path):
            raise NotADirectoryError(f"{option}= names {path}, which is not a folder.")
        return path

    options.cwd = folder("cwd", options.cwd)
    options.add_dirs = tuple(folder("add_dirs", path) for path in options.add_dirs)
    if (allowed := options.file_allowed_dirs) is not None:
        options.file_allowed_dirs = tuple(folder("file_allowed_dirs", path) for path in allowed)


def _embedded_secrets(options: Options) -> list[str]:
    found = secret_values(options.env) + secret_values(options.headers)
    for server in options.mcp_servers:
        found += secret_values(server.env) + secret_values(server.headers)
    for url in (options.url, options.base_url, *(server.url for server in options.mcp_servers)):
        if url and "?" in url:
            query = url.partition("?")[2].split("&")
            found += secret_values(dict(pair.partition("=")[::2] for pair in query))
    return found


def _convert(name: str, value: Any) -> Any:
    try:
        return _CONVERTERS[name](value) if name in _CONVERTERS else value
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"Bad {name}=: {error}") from None


def _instance(*types: type) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not isinstance(value, types) or (isinstance(value, bool) and bool not in types):
            raise TypeError(f"expected {types[0].__name__}, not {type(value).__name__}.")
        return value

    return check


def _number(*types: type, zero: bool = False) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not (_instance(*types)(value) > 0 or (zero and value == 0)):
            raise ValueError(f"expected {'0 or more' if zero else 'more than 0'}, not {value}.")
        return value

    return check


def _structured(reader: str) -> Callable[[Any], Any]:
    """A function of `config`, which a script that gives no such option need not import."""

    def read(value: Any) -> Any:
        from . import config

        return getattr(config, reader)(value)

    return read


def _agent(value: Any) -> str | tuple[str, ...]:
    if not value:
        raise ValueError("expected an agent's name or a command line.")
    return value if isinstance(value, str) else _structured("words")(value)


def _protocol(value: Any) -> Any:
    if value not in PROTOCOLS:
        raise ValueError(f"expected one of {', '.join(PROTOCOLS)}.")
    return value


def _log_level(value: Any) -> Any:
    logger_for(value)
    return value


_CONVERTER_GROUPS: dict[str, Callable[[Any], Any]] = {
    "url session_id model api_key base_url auth_method_id system_prompt "
    "append_system_prompt session_name permission_mode": _instance(str),
    "auto_start_process inherit_env file_access file_read_only": _instance(bool),
    "max_turns max_tokens file_max_size max_message_size max_buffer_size": _number(int),
    "process_start_port thinking_budget": _number(int, zero=True),
    "max_budget_usd permission_timeout connect_timeout idle_timeout timeout": _number(float, int),
    "keep_warm": _number(float, int, zero=True),
    "allowed_tools disallowed_tools auto_approve": _structured("tool_names"),
    "add_dirs file_allowed_dirs": _structured("words"),
    "headers env": _structured("pairs"),
    "cwd": os.fsdecode,
    "agent": _agent,
    "protocol": _protocol,
    "log_level": _log_level,
    "mcp_servers": _structured("mcp_servers"),
    "agents": _structured("sub_agents"),
    "commands": _structured("commands"),
    "hooks": _structured("hooks"),
    "prices": _structured("prices"),
}
_CONVERTERS = {name: check for names, check in _CONVERTER_GROUPS.items() for name in names.split()}
