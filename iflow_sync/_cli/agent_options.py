"""The flags that choose and configure the agent, which every command shares."""

from __future__ import annotations

import argparse
import os
import re
from typing import Any, NoReturn

from .._agents import DEMO, NAMES
from .._agents.choice import name_or_command
from .._agents.remote import SSH
from .._base.json import without_none
from .._data.enums import PermissionMode
from .._data.options import PROTOCOLS


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _prices(text: str) -> dict[str, str]:
    numbers = text.split(",")
    if len(numbers) not in (2, 3):
        raise argparse.ArgumentTypeError("expected two or three numbers, such as 3,15,0.3")
    return dict(zip(("input", "output", "cache_read"), numbers, strict=False))


def _variable(name: str) -> str:
    if not (value := os.environ.get(name)):
        # The name is not repeated, because it may be the key itself.
        raise argparse.ArgumentTypeError("expected the name of an environment variable that is set")
    return value


def _header(text: str) -> tuple[str, str]:
    header, _, name = text.partition("=")
    return header, _variable(name)


def _refuse_key(text: str) -> NoReturn:
    raise argparse.ArgumentTypeError("other users can read a command line; use --api-key-env")


def _flag(flag: str, metavar: str, help: str, **how: Any) -> tuple[str, dict[str, Any]]:
    return flag, {"dest": flag[2:].replace("-", "_"), "metavar": metavar, "help": help, **how}


_MODES = [mode.value for mode in PermissionMode if mode != PermissionMode.MANUAL]
_LIST: dict[str, Any] = {"type": _names, "action": "extend"}
_AGENTS = ", ".join((*NAMES, DEMO))

# Each `dest` is an option of `Client`.
_FLAGS = (
    _flag("--agent", "NAME", f"{_AGENTS}, or a quoted command line", type=name_or_command),
    _flag("--url", "URL", "a running agent"),
    _flag("--protocol", "NAME", f"what --url speaks: {', '.join(PROTOCOLS)}", choices=PROTOCOLS),
    _flag(
        "--header-env",
        "HEADER=VARIABLE",
        "send a header whose value is in that environment variable",
        dest="headers",
        type=_header,
        action="append",
    ),
    _flag("--ssh", "HOST", "start --agent on [USER@]HOST", dest="remote", type=SSH),
    _flag("--cwd", "FOLDER", "the agent's working folder (default: this one)"),
    _flag("--add-dir", "FOLDER", "another folder to work in", dest="add_dirs", action="append"),
    _flag("--model", "NAME", "the model"),
    _flag("--base-url", "URL", "the model's endpoint"),
    _flag(
        "--api-key-env",
        "VARIABLE",
        "the environment variable that holds the model's key",
        dest="api_key",
        type=_variable,
    ),
    _flag("--system-prompt", "TEXT", "replace the agent's system prompt"),
    _flag("--append-system-prompt", "TEXT", "add to the agent's system prompt"),
    _flag("--permission-mode", "MODE", ", ".join(_MODES), choices=_MODES),
    _flag("--auto-approve", "TOOLS", "allow these tools or kinds unasked: edit,execute", **_LIST),
    _flag("--allowed-tools", "TOOLS", "refuse all other tools", **_LIST),
    _flag("--disallowed-tools", "TOOLS", "refuse these tools", **_LIST),
    _flag("--max-turns", "N", "the most model calls in a turn", type=int),
    _flag("--max-tokens", "N", "the most tokens in a model's answer", type=int),
    _flag("--max-budget-usd", "DOLLARS", "the most that a conversation may cost", type=float),
    _flag("--prices", "IN,OUT[,CACHED]", "US dollars per million tokens", type=_prices),
    _flag("--timeout", "SECONDS", "the limit on a whole turn", type=float),
    _flag("--connect-timeout", "SECONDS", "the limit on starting the agent", type=float),
    _flag("--idle-timeout", "SECONDS", "the limit on the agent's silence", type=float),
    _flag("--log-level", "LEVEL", "log to stderr", choices=("debug", "info", "warning", "error")),
)
_FLAG_OF = {how["dest"]: flag for flag, how in _FLAGS} | {"session_id": "--resume"}
_MENTION = re.compile(rf"\b({'|'.join(_FLAG_OF)})=(?:\[?'([\w.-]+)'\]?)?(?![^\s.,:;])")


def add_agent_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the agent")
    for flag, how in _FLAGS:
        group.add_argument(flag, **how)
    group.add_argument("--api-key", dest="api_key", type=_refuse_key, help=argparse.SUPPRESS)


def client_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `Client` or `Pool` that the user's flags stand for."""
    values = {how["dest"]: getattr(arguments, how["dest"]) for _, how in _FLAGS}
    values["headers"] = values["headers"] and dict(values["headers"])
    return without_none(values)


def with_flags(advice: str) -> str:
    """Reword the library's advice for the shell: `agent='demo'` becomes `--agent demo`."""
    return _MENTION.sub(lambda match: f"{_FLAG_OF[match[1]]} {match[2] or ''}".strip(), advice)
